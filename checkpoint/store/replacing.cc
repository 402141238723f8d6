#include "mxq/checkpoint/store/replacing.h"

#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/store/checksum.h"
#include "mxq/checkpoint/store/listing.h"

namespace mxq::checkpoint {
namespace {

absl::StatusOr<std::string> MarkOfFiles(const Tree& tree) {
  RunningChecksum checksum;
  for (const Path& name : tree.files) {
    MXQ_ASSIGN_OR_RETURN(const Entry entry, EntryAt(Under(tree.root, name)));
    const std::string facts = absl::StrCat(Quoted(name.native()), entry.size, " ",
                                           entry.modified.tv_sec, ".", entry.modified.tv_nsec);
    checksum.Add(std::as_bytes(std::span(facts)));
  }
  return checksum.text();
}

absl::StatusOr<bool> HasItsMark(const Tree& tree) {
  const std::string mark = StorageOf(tree.root).MarkOf(tree.root);
  if (mark.empty()) return false;
  MXQ_ASSIGN_OR_RETURN(const std::string expected, MarkOfFiles(tree));
  return mark == expected;
}

// A file that mxq is not known to have written, if there is one.
absl::StatusOr<std::optional<Path>> FindStranger(const Tree& tree) {
  MXQ_ASSIGN_OR_RETURN(const bool is_restored, HasItsMark(tree));
  if (is_restored) return std::nullopt;
  Listing ours;
  for (const char* name : {kCompressedListingName, kConvertedListingName}) {
    if (!tree.Has(name) || !ours.empty()) continue;
    MXQ_ASSIGN_OR_RETURN(ours, ParseFile(tree.root / name, ParseListing));
    ours.try_emplace(name);
  }
  for (const Path& name : tree.files) {
    if (!ours.contains(name)) return name;
  }
  // Another model that is copied over a converted one takes the very same names.
  const Path config = "config.json";
  if (tree.Has(kCompressedListingName) || !tree.Has(config)) return std::nullopt;
  MXQ_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(tree.root / config));
  return absl::StrContains(text, "quantization_config") ? std::nullopt : std::optional(config);
}

}  // namespace

absl::StatusOr<bool> FindReplacedFile(const Output& output, const Inputs& inputs) {
  const Path& path = output.path;
  MXQ_RETURN_IF_ERROR(inputs.CheckNoneIs({path}));
  MXQ_ASSIGN_OR_RETURN(const EntryType type, TypeOf(path));
  if (path.has_filename() && type == EntryType::kAbsent) return false;
  if (type != EntryType::kFile) {
    return absl::AlreadyExistsError(
        absl::StrFormat("the output %s is a folder, link or device; expected a file's name",
                        Quoted(path.native())));
  }
  MXQ_ASSIGN_OR_RETURN(const int64_t bytes, FileSize(path));
  if (bytes == 0 || output.force) return true;
  return absl::AlreadyExistsError(Quoted(path.native()) +
                                  " already exists; name another file, or replace it with " +
                                  output.force_option);
}

absl::StatusOr<std::vector<Path>> FindReplacedEntries(const Output& output, const Inputs& inputs) {
  MXQ_ASSIGN_OR_RETURN(std::vector<Path> entries, ListContents(output.path));
  if (entries.empty()) return entries;
  const std::string folder = Quoted(output.path.native());
  if (!output.force) {
    return absl::AlreadyExistsError(absl::StrFormat(
        "the output folder %s is not empty: it holds %s; name another folder, or if mxq wrote this "
        "one, replace it with --force",
        folder, Quoted(entries.front().native())));
  }
  MXQ_ASSIGN_OR_RETURN(const Tree tree, ListTree(output.path));
  std::vector<Path> files = tree.files;
  for (Path& file : files) file = tree.root / file;
  MXQ_RETURN_IF_ERROR(inputs.CheckNoneIs(files));
  MXQ_ASSIGN_OR_RETURN(const std::optional<Path> stranger, FindStranger(tree));
  if (!stranger) return entries;
  return absl::AlreadyExistsError(absl::StrFormat(
      "the output folder %s is not empty, and --force replaces only one that is as mxq wrote it; "
      "if you do not need its files, such as %s, delete it",
      folder, Quoted(stranger->native())));
}

absl::StatusOr<std::string> MarkFor(const Path& folder) {
  MXQ_ASSIGN_OR_RETURN(const Tree tree, ListTree(folder));
  return MarkOfFiles(tree);
}

}  // namespace mxq::checkpoint
