#include "mxq/checkpoint/compress/folder.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/model/index.h"
#include "mxq/checkpoint/store/paths.h"
#include "mxq/checkpoint/store/storage.h"
#include "mxq/checkpoint/tasks/checksum_task.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

constexpr char kShardExtension[] = ".safetensors";

// `name` is an entry of the file `list`, and so is relative to that file's folder.
absl::Status Lacks(const Tree& tree, const Path& list, const Path& name) {
  return absl::DataLossError(absl::StrFormat(
      "%s lacks %s, which its %s lists", Quoted(Under(tree.root, list.parent_path()).native()),
      Quoted(name.native()), Quoted(list.filename().native())));
}

bool HasInEitherForm(const Tree& tree, const Path& name) {
  return tree.Has(name) || tree.Has(CompressedName(name));
}

// Loaders go by "X.safetensors.index.json" only if there is no "X.safetensors". Likewise for a
// variant, "X.safetensors.index.V.json" and "X.V.safetensors".
bool IsIndexInUse(const Tree& tree, const Path& name) {
  static const RE2 kIndex(R"((?s)(.*)\.safetensors\.index(\.\w+)?\.json)");
  std::string stem;
  std::string variant;
  return RE2::FullMatch(name.native(), kIndex, &stem, &variant) && !IsAppleDouble(name) &&
         !HasInEitherForm(tree, stem + variant + kShardExtension);
}

// A save that was cut short has no index yet, but its shards' names say how many there should be.
absl::Status CheckNumberedShards(const Tree& tree, const std::vector<Path>& names) {
  static const RE2 kNumbered(R"((?s)(.*)-\d{5}-of-(\d{5})\.safetensors(?:\.mxq)?)");
  std::map<std::pair<std::string, int>, int> found;
  for (const Path& name : names) {
    std::pair<std::string, int> set;
    if (IsAppleDouble(name)) continue;
    if (RE2::FullMatch(name.native(), kNumbered, &set.first, &set.second)) ++found[set];
  }
  for (const auto& [set, count] : found) {
    const auto& [stem, total] = set;
    const bool is_described =
        tree.Has(stem + ".safetensors.index.json") || HasInEitherForm(tree, stem + kShardExtension);
    if (is_described || count >= total) continue;
    return absl::DataLossError(
        absl::StrFormat("%s has only %d of the %d shards of %s, and no index",
                        Quoted(tree.root.native()), count, total, Quoted(stem)));
  }
  return absl::OkStatus();
}

// Files go into an existing folder one by one, and their listing goes last.
bool HasStagedListing(const Path& folder) {
  const auto names_in = [](const Path& path) {
    return StorageOf(path).List(path).value_or(std::vector<Path>());
  };
  return std::ranges::any_of(names_in(folder), [&](const Path& name) {
    return IsLeftover(name) &&
           std::ranges::count(names_in(folder / name / kStagedName), kCompressedListingName) > 0;
  });
}

}  // namespace

Path CompressedName(const Path& name) {
  return name.empty() ? name : Path(name) += kCompressedExtension;
}

Path RestoredName(const Path& name, const CompressedManifest& manifest) {
  Path restored = WithoutCompressedExtension(name);
  if (restored == name || manifest.is_opaque) return restored;
  return restored.extension() == kShardExtension ? restored : restored += kShardExtension;
}

Path WithoutCompressedExtension(const Path& name) {
  return name.extension() == kCompressedExtension ? Path(name).replace_extension() : name;
}

absl::Status CheckShards(const Tree& tree, const std::vector<Path>& names) {
  for (const Path& index : names) {
    if (!IsIndexInUse(tree, index)) continue;
    MXQ_ASSIGN_OR_RETURN(const WeightMap weight_map, ParseFile(tree.root / index, ParseIndex));
    for (const auto& [tensor, shard] : weight_map) {
      if (!HasInEitherForm(tree, index.parent_path() / shard)) return Lacks(tree, index, shard);
    }
  }
  return CheckNumberedShards(tree, names);
}

absl::StatusOr<ListedTree> ListedTree::Open(Tree tree) {
  std::vector<Path> folders = {""};
  folders.insert(folders.end(), tree.folders.begin(), tree.folders.end());
  ListedTree result;
  result.tree_ = std::move(tree);
  std::set<Path> compressed;  // Folders that have a listing, or are in one that has.
  if (result.tree_.is_folder && !result.tree_.Has(kCompressedListingName)) {
    MXQ_RETURN_IF_ERROR(result.ReadListingAbove());
    if (!result.listing_.empty()) compressed.emplace();
  }
  for (const Path& folder : folders) {
    if (compressed.contains(folder.parent_path())) compressed.insert(folder);
    const Path own = folder / kCompressedListingName;
    // One that is itself listed was copied like any other file.
    if (!result.tree_.Has(own) || result.listing_.contains(own)) continue;
    compressed.insert(folder);
    MXQ_RETURN_IF_ERROR(result.ReadListing(own));
  }
  std::vector<Path> loose;
  for (const Path& name : result.tree_.files) {
    if (result.listing_.contains(name)) continue;
    if (!compressed.contains(name.parent_path())) {
      loose.push_back(name);
      continue;
    }
    result.warnings_.push_back(Quoted(name.native()) +
                               " was added after the folder was compressed");
  }
  // A copy of a model that was cut short lacks the listing too, whose name sorts after the shards'.
  MXQ_RETURN_IF_ERROR(CheckShards(result.tree_, loose));
  return result;
}

absl::Status ListedTree::ReadListing(const Path& name) {
  std::erase(tree_.files, name);
  MXQ_ASSIGN_OR_RETURN(const Listing entries, ParseFile(tree_.root / name, ParseListing));
  return AddListed(entries, name);
}

// One step of a compressed run is a folder within it.
absl::Status ListedTree::ReadListingAbove() {
  MXQ_ASSIGN_OR_RETURN(const Path root, StorageOf(tree_.root).Resolve(tree_.root));
  for (Path above = root; above.has_relative_path();) {
    above = above.parent_path();
    const Path list = above / kCompressedListingName;
    if (!Exists(list).value_or(false)) continue;  // It may be closed to this user.
    MXQ_ASSIGN_OR_RETURN(const Listing entries, ParseFile(list, ParseListing));
    Listing own;
    for (auto [entry, listed] : entries) {
      const Path name = (above / entry).lexically_relative(root);
      if (!StaysInside(name)) continue;
      if (!listed.holder.empty()) listed.holder = (above / listed.holder).lexically_relative(root);
      own[name] = listed;
    }
    return AddListed(own, kCompressedListingName);
  }
  return absl::OkStatus();
}

absl::Status ListedTree::AddListed(const Listing& entries, const Path& name) {
  const Path folder = name.parent_path();
  std::vector<Path> links;
  for (auto [entry, listed] : entries) {
    // Version 1 took in what a killed mxq had left, which is no part of the checkpoint.
    if (std::any_of(entry.begin(), entry.end(), IsLeftover)) continue;
    // A file that has been put in a link's place stands for itself.
    if (tree_.Has(folder / entry)) {
      listed.holder.clear();
    } else {
      if (listed.holder.empty()) return Lacks(tree_, name, entry);
      MXQ_ASSIGN_OR_RETURN(const bool is_held, Exists(tree_.root / folder / listed.holder));
      if (!is_held) return Lacks(tree_, name, listed.holder);
      listed.holder = folder / listed.holder;
      links.push_back(folder / entry);
    }
    listing_[folder / entry] = listed;
  }
  const auto first_link = tree_.files.insert(tree_.files.end(), links.begin(), links.end());
  std::inplace_merge(tree_.files.begin(), first_link, tree_.files.end());
  return absl::OkStatus();
}

const Path& ListedTree::HolderOf(const Path& name) const {
  const auto listed = listing_.find(name);
  return listed == listing_.end() || listed->second.holder.empty() ? name : listed->second.holder;
}

absl::StatusOr<ListedTree::Member> ListedTree::OpenMember(const Path& name) {
  const auto listed = listing_.find(name);
  const bool is_listed = listed != listing_.end();
  const bool is_named_so =
      IsSafetensors(name) || (name.extension() == kCompressedExtension && !IsAppleDouble(name));
  if (is_listed ? listed->second.covering != Covering::kManifest : !is_named_so) return Member();
  const Path path = Under(tree_.root, HolderOf(name));
  MXQ_ASSIGN_OR_RETURN(auto file, OpenTensorFile(path));
  CompressedFile* const compressed = std::get_if<CompressedFile>(&file);
  if (is_listed) {
    MXQ_RETURN_IF_ERROR(CheckMatches(compressed != nullptr ? compressed->manifest.checksum : "none",
                                     listed->second, path, kCompressedListingName));
  }
  if (compressed == nullptr) return std::get<Safetensors>(std::move(file));

  const std::string warning = absl::StrFormat(
      "there are compressed files that no %s lists, so the loss of a file, or damage to one that "
      "is not compressed, would go unnoticed",
      kCompressedListingName);
  if (!is_listed && tree_.is_folder && std::ranges::count(warnings_, warning) == 0) {
    if (HasStagedListing(tree_.root)) {
      return InvalidArgument("%s is incomplete: the mxq that was writing it did not finish",
                             Quoted(tree_.root.string()));
    }
    warnings_.push_back(warning);
  }
  return std::move(*compressed);
}

absl::StatusOr<Task> ListedTree::ReadingTask(const Path& name,
                                             const std::optional<Path>& copy) const {
  const Path path = tree_.root / HolderOf(name);
  const auto listed = listing_.find(name);
  if (listed != listing_.end()) {
    return VerifyingTask(path, listed->second, kCompressedListingName, copy);
  }
  return ChecksumTask(path, Covering::kPieces, copy);
}

}  // namespace mxq::checkpoint
