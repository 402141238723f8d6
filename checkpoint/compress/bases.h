// The earlier checkpoints or models that compressed files are differences from.
//
// A base is known by the checksums of what it decodes to, and not by its own bytes, so it may be
// compressed, restored or compressed again meanwhile.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/compress/compressed_file.h"
#include "mxq/checkpoint/store/inputs.h"

namespace mxq::checkpoint {

// The most files in a chain, from one that stands alone to the last. Restoring reads them all.
inline constexpr int kLongestChain = 64;

// One file of a base, with its own bases attached.
class BaseFile : public std::enable_shared_from_this<BaseFile> {
 public:
  using Contents = std::variant<Safetensors, CompressedFile>;

  BaseFile(Contents contents, int chain_length);

  int chain_length() const { return chain_length_; }

  // The tensor of that name and shape, if it has that type, or is bf16 where fp32 is wanted.
  // `chunk_bytes` is the size of the reads.
  std::optional<BaseTensor> Find(const TensorHeader& wanted, int64_t chunk_bytes) const;

  const std::map<std::string, const StoredTensor*>& tensors() const { return tensors_; }

 private:
  const Contents contents_;
  const int chain_length_;
  std::map<std::string, const StoredTensor*> tensors_;
  std::map<std::string, const CompressedTensor*> compressed_;
};

// Opens each file once, however many chains it is in. It reads only headers.
class Bases {
 public:
  // `elsewhere` is the user's word on where a base is. It stands for the one in a chain that is not
  // where it was, or if all are, for the first.
  explicit Bases(std::optional<Path> elsewhere = std::nullopt) : elsewhere_(std::move(elsewhere)) {}

  // Sets the base of each tensor that takes one.
  absl::Status AttachTo(CompressedFile& file);

  // Unless it is compressed, an opaque file is not read as safetensors.
  absl::StatusOr<std::shared_ptr<const BaseFile>> Open(const Path& path, bool is_opaque);

  // All files that have been opened.
  const Inputs& inputs() const { return inputs_; }
  const std::map<Path, int64_t>& sizes() const { return sizes_; }

 private:
  // How a file was reached.
  struct Trail {
    int files = 1;  // Including that one.
    bool is_elsewhere = false;
  };

  absl::StatusOr<std::shared_ptr<const BaseFile>> Open(const Path& path, bool is_opaque,
                                                       Trail trail);
  // These give the length of the file's chain.
  absl::StatusOr<int> Attach(CompressedFile& file, Trail trail);
  absl::StatusOr<int> AttachAt(const Path& place, CompressedFile& file, Trail trail);

  const std::optional<Path> elsewhere_;
  bool one_was_missing_ = false;
  std::map<std::pair<Path, bool>, std::shared_ptr<const BaseFile>> opened_;
  Inputs inputs_;
  std::map<Path, int64_t> sizes_;
};

// The file of the base `place` that is called `name`, or that with ".mxq", if there is one. A base
// that is a file stands for any name.
absl::StatusOr<std::optional<Path>> FindBaseFile(const Path& place, const Path& name);

}  // namespace mxq::checkpoint
