// The names in a compressed folder, and what vouches for each of its files.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/compress/compressed_file.h"
#include "mxq/checkpoint/store/listing.h"
#include "mxq/checkpoint/store/tree.h"

namespace mxq::checkpoint {

// A file's name in a folder once it is compressed, and back. A lone file's stays empty.
Path CompressedName(const Path& name);
Path RestoredName(const Path& name, const CompressedManifest& manifest);

Path WithoutCompressedExtension(const Path& name);

// An error if a safetensors index among `names`, files of `tree`, lists a shard that the tree has
// neither plain nor compressed; or if there is no index, and numbered shards are too few.
absl::Status CheckShards(const Tree& tree, const std::vector<Path>& names);

// A file, or a folder that may be or hold compressed folders.
class ListedTree {
 public:
  // Reads the listings, takes them from the tree's files, and adds their links. Each listed file
  // must be there, as must the shards of an index that is not listed.
  static absl::StatusOr<ListedTree> Open(Tree tree);

  // The file that has the bytes of `name`: itself, unless it is listed as a link.
  const Path& HolderOf(const Path& name) const;

  // A file that is compressed or holds tensors, opened and checked against its listing. Any other
  // gives monostate.
  using Member = std::variant<std::monostate, Safetensors, CompressedFile>;
  absl::StatusOr<Member> OpenMember(const Path& name);

  // Reads a file that is not compressed, and copies it to `copy` if that is given. It is an error
  // if the file is listed with another checksum.
  absl::StatusOr<Task> ReadingTask(const Path& name, const std::optional<Path>& copy) const;

  const Tree& tree() const { return tree_; }
  const Listing& listing() const { return listing_; }

  // Of files that were added to a compressed folder, and of compressed files in no listing.
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  absl::Status ReadListing(const Path& name);
  absl::Status ReadListingAbove();
  absl::Status AddListed(const Listing& entries, const Path& name);

  Tree tree_;
  Listing listing_;
  std::vector<std::string> warnings_;
};

}  // namespace mxq::checkpoint
