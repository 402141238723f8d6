#include "mxq/checkpoint/compress/bases.h"

#include <algorithm>

#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/folder.h"
#include "mxq/checkpoint/compress/opaque.h"
#include "mxq/checkpoint/compress/words.h"
#include "mxq/checkpoint/store/routes.h"

namespace mxq::checkpoint {
namespace {

using Reader = decltype(BaseTensor::read);

// Training in mixed precision starts from a bf16 model, and saves fp32.
Reader Widening(Reader read_bf16) {
  return [read_bf16 = std::move(read_bf16)](Worker& worker, int64_t at, std::span<std::byte> into) {
    MXQ_RETURN_IF_ERROR(read_bf16(worker, at / 2, into.first(into.size() / 2)));
    const Words<const uint16_t> narrow(into);
    const Words<uint32_t> wide(into);
    for (size_t i = wide.size(); i-- > 0;) wide.Set(i, uint32_t{narrow[i]} << 16);
    return absl::OkStatus();
  };
}

const SharedFile& FileOf(const BaseFile::Contents& contents) {
  return std::visit([](const auto& each) -> const SharedFile& { return each.file; }, contents);
}

absl::StatusOr<BaseFile::Contents> OpenContents(const Path& path, bool is_opaque) {
  if (!is_opaque) return OpenTensorFile(path);
  MXQ_ASSIGN_OR_RETURN(const SharedFile file, File::Open(path));
  MXQ_ASSIGN_OR_RETURN(const bool is_compressed, StartsAsCompressed(*file));
  if (is_compressed) return OpenTensorFile(path);
  return AsOpaque(file, file->size());
}

absl::Status WrongBase(const Path& place, const CompressedFile& file, const std::string& lacked) {
  return absl::DataLossError(absl::StrFormat("%s is the wrong base for %s: it has no %s",
                                             Quoted(place.native()),
                                             Quoted(file.file->path().native()), lacked));
}

absl::Status TooLong(const Path& path) {
  return absl::DataLossError(
      absl::StrFormat("%s is in a circle of bases, or in a chain of more than %d",
                      Quoted(path.native()), kLongestChain));
}

}  // namespace

BaseFile::BaseFile(Contents contents, int chain_length)
    : contents_(std::move(contents)), chain_length_(chain_length) {
  if (const auto* plain = std::get_if<Safetensors>(&contents_)) {
    for (const auto& [name, tensor] : plain->tensors) tensors_[name] = &tensor;
    return;
  }
  for (const CompressedTensor& tensor : std::get<CompressedFile>(contents_).manifest.tensors) {
    tensors_[tensor.original.name] = &tensor.original;
    compressed_[tensor.original.name] = &tensor;
  }
}

std::optional<BaseTensor> BaseFile::Find(const TensorHeader& wanted, int64_t chunk_bytes) const {
  const auto found = tensors_.find(wanted.name);
  if (found == tensors_.end()) return std::nullopt;
  const StoredTensor* const tensor = found->second;
  const bool widens = tensor->type == StoredType::kBf16 && wanted.type == StoredType::kF32;
  if (tensor->shape != wanted.shape || (tensor->type != wanted.type && !widens))
    return std::nullopt;

  // Each reader keeps this object alive.
  Reader read = [self = shared_from_this(), tensor](Worker&, int64_t at, auto into) {
    return tensor->Read(at, into);
  };
  if (const auto* file = std::get_if<CompressedFile>(&contents_)) {
    // Reads that straddled chunks would double at each link of a chain.
    if (chain_length_ > 1 && file->manifest.chunk_bytes != chunk_bytes) return std::nullopt;
    read = [self = shared_from_this(), file, held = compressed_.at(wanted.name)](
               Worker& worker, int64_t at, auto into) {
      return file->Read(worker, *held, at, into);
    };
  }
  return BaseTensor{FileOf(contents_)->path(), widens ? Widening(read) : read};
}

absl::Status Bases::AttachTo(CompressedFile& file) {
  absl::Status status = Attach(file, {}).status();
  if (!elsewhere_ || one_was_missing_) return status;
  return AttachAt(*elsewhere_, file, {.is_elsewhere = true}).status();
}

absl::StatusOr<std::shared_ptr<const BaseFile>> Bases::Open(const Path& path, bool is_opaque) {
  return Open(path, is_opaque, {});
}

absl::StatusOr<std::shared_ptr<const BaseFile>> Bases::Open(const Path& path, bool is_opaque,
                                                            Trail trail) {
  if (trail.files > kLongestChain) return TooLong(path);
  MXQ_ASSIGN_OR_RETURN(const Path resolved, Resolve(path));
  std::shared_ptr<const BaseFile>& opened = opened_[{resolved, is_opaque}];
  if (opened) return opened;
  MXQ_ASSIGN_OR_RETURN(BaseFile::Contents contents, OpenContents(path, is_opaque));
  inputs_.Add(*FileOf(contents));
  sizes_[resolved] = FileOf(contents)->size();
  auto* const compressed = std::get_if<CompressedFile>(&contents);
  MXQ_ASSIGN_OR_RETURN(const int length, compressed != nullptr ? Attach(*compressed, trail) : 1);
  return opened = std::make_shared<BaseFile>(std::move(contents), length);
}

absl::StatusOr<int> Bases::Attach(CompressedFile& file, Trail trail) {
  if (file.manifest.base_route.empty()) return 1;
  const Path& path = file.file->path();
  MXQ_ASSIGN_OR_RETURN(const std::vector<Path> places, FollowRoute(path, file.manifest.base_route));
  for (const Path& place : places) {
    MXQ_ASSIGN_OR_RETURN(const std::optional<FileId> id, IdOf(place));
    if (id && id != file.file->entry().id) return AttachAt(place, file, trail);
  }
  if (elsewhere_ && !trail.is_elsewhere) {
    one_was_missing_ = trail.is_elsewhere = true;
    return AttachAt(*elsewhere_, file, trail);
  }
  return absl::DataLossError(absl::StrFormat(
      "the base of %s is missing: it was at %s; if it has moved, name its place as the base",
      Quoted(path.native()), Quoted(places.front().native())));
}

absl::StatusOr<int> Bases::AttachAt(const Path& place, CompressedFile& file, Trail trail) {
  ++trail.files;
  int length = 1;
  std::map<Path, std::shared_ptr<const BaseFile>> named;
  for (CompressedTensor& tensor : file.manifest.tensors) {
    if (!tensor.TakesBase()) continue;
    std::shared_ptr<const BaseFile>& base = named[tensor.base_file];
    if (!base) {
      MXQ_ASSIGN_OR_RETURN(const std::optional<Path> path, FindBaseFile(place, tensor.base_file));
      if (!path) return WrongBase(place, file, "file " + Quoted(tensor.base_file.native()));
      MXQ_ASSIGN_OR_RETURN(base, Open(*path, file.manifest.is_opaque, trail));
      length = std::max(length, base->chain_length() + 1);
    }
    tensor.base = base->Find(tensor.original, file.manifest.chunk_bytes);
    if (tensor.base) continue;
    return WrongBase(place, file,
                     file.manifest.is_opaque
                         ? "file of the same size"
                         : absl::StrFormat("tensor %s of %s", Quoted(tensor.original.name),
                                           tensor.original.TypeAndShape()));
  }
  if (length > kLongestChain) return TooLong(file.file->path());
  return length;
}

absl::StatusOr<std::optional<Path>> FindBaseFile(const Path& place, const Path& name) {
  MXQ_ASSIGN_OR_RETURN(const Entry entry, WithContext(EntryAt(place), "the base"));
  if (entry.type != EntryType::kFolder) return place;
  if (name.empty()) {
    return absl::DataLossError(Quoted(place.native()) + " is a folder, but the base was a file");
  }
  for (const Path& path : {place / name, place / CompressedName(name)}) {
    MXQ_ASSIGN_OR_RETURN(const bool exists, Exists(path));
    if (exists) return path;
  }
  return std::nullopt;
}

}  // namespace mxq::checkpoint
