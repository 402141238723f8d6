#include "mxq/client/checkpoint/compress/listing.h"

#include <algorithm>
#include <set>

#include "mxq/client/checkpoint/checksum.h"
#include "mxq/client/checkpoint/json.h"
#include "mxq/client/checkpoint/model/index.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

constexpr int kListingVersion = 1;

absl::StatusOr<Listing> ParseListing(const std::string& text) {
  MXQ_ASSIGN_OR_RETURN(const Json json, ParseObject(text));
  MXQ_RETURN_IF_ERROR(CheckVersion(json, kListingVersion));
  const Json& checksums = Member(json, "checksums");
  if (!checksums.is_object()) return InvalidArgument("\"checksums\" must be an object");
  MXQ_ASSIGN_OR_RETURN(const auto strings, StringsOf(checksums));
  return Listing(strings.begin(), strings.end());
}

bool Has(const Tree& tree, const Path& name) {
  return std::ranges::binary_search(tree.files, name);
}

// `name` is an entry of the file `list`, and so is relative to that file's folder.
absl::Status CheckPresent(const Tree& tree, const Path& list, const Path& name) {
  if (Has(tree, list.parent_path() / name)) return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat("%s lacks %s, which its %s lists",
                                             Quoted(Under(tree.root, list.parent_path()).native()),
                                             Quoted(name.native()), list.filename().native()));
}

// A copy of a model that was cut short lacks the listing too, whose name sorts after the shards'.
absl::Status CheckShards(const Tree& tree, const Path& index) {
  MXQ_ASSIGN_OR_RETURN(const WeightMap weight_map, ParseFile(tree.root / index, ParseIndex));
  for (const auto& [tensor, shard] : weight_map) {
    MXQ_RETURN_IF_ERROR(CheckPresent(tree, index, shard));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> EncodeListing(const Listing& listing) {
  Json checksums = Json::object();
  for (const auto& [name, checksum] : listing) {
    if (Json::parse(Dump(name.native())) != name.native()) {
      return InvalidArgument("the file's name %s is not UTF-8", Quoted(name.native()));
    }
    checksums[name.native()] = checksum;
  }
  return Dump({{"version", kListingVersion}, {"checksums", checksums}}, /*indent=*/2) + "\n";
}

absl::StatusOr<Listing> TakeListing(Tree& tree, std::vector<std::string>& warnings) {
  Listing listing;
  std::vector<Path> folders = {""};
  folders.insert(folders.end(), tree.folders.begin(), tree.folders.end());
  std::set<Path> compressed;  // Folders that have a listing, or are in one that has.
  for (const Path& folder : folders) {
    if (compressed.contains(folder.parent_path())) compressed.insert(folder);
    const Path own = folder / kListingName;
    // One that is itself listed was copied like any other file.
    if (!Has(tree, own) || listing.contains(own)) continue;
    std::erase(tree.files, own);
    compressed.insert(folder);
    MXQ_ASSIGN_OR_RETURN(const Listing entries, ParseFile(tree.root / own, ParseListing));
    for (const auto& [name, checksum] : entries) {
      MXQ_RETURN_IF_ERROR(CheckPresent(tree, own, name));
      listing[folder / name] = checksum;
    }
  }
  for (const Path& name : tree.files) {
    if (listing.contains(name)) continue;
    if (compressed.contains(name.parent_path())) {
      warnings.push_back(Quoted(name.native()) + " was added after the folder was compressed");
    } else if (name.filename() == kIndexName) {
      MXQ_RETURN_IF_ERROR(CheckShards(tree, name));
    }
  }
  return listing;
}

void WarnIfUnlisted(const Listing& listing, const Path& name, std::vector<std::string>& warnings) {
  if (name.empty() || listing.contains(name)) return;
  const std::string warning = absl::StrFormat(
      "there are compressed files that no %s lists, so the loss of a file, or damage to one that "
      "is not compressed, would go unnoticed",
      kListingName);
  if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
}

absl::Status CheckListed(const Listing& listing, const Tree& tree, const Path& name,
                         const std::string& checksum) {
  const auto listed = listing.find(name);
  if (listed == listing.end() || listed->second == checksum) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrFormat("%s is damaged or was replaced: it does not match its checksum in %s",
                      Quoted((tree.root / name).native()), kListingName));
}

absl::StatusOr<Task> ChecksumTask(const Path& from, const std::optional<Path>& to,
                                  const std::function<absl::Status(const std::string&)>& done) {
  const Step step = [=](Worker& worker) -> absl::StatusOr<Statistics> {
    MXQ_ASSIGN_OR_RETURN(const File file, File::Open(from));
    RunningChecksum checksum;
    const ChunkVisitor add = [&](int64_t at, std::span<const std::byte> bytes) {
      checksum.Add(bytes);
      return worker.Reach(static_cast<double>(at) / static_cast<double>(file.size()));
    };
    MXQ_RETURN_IF_ERROR(to ? CopyFile(file, *to, add) : ForEachChunk(file, add));
    MXQ_RETURN_IF_ERROR(done(checksum.text()));
    return Statistics();
  };
  MXQ_ASSIGN_OR_RETURN(const File file, File::Open(from));
  Task task = {{.input_bytes = file.size()}};
  task.cut = [step](Task&) { return Steps{step}; };
  task.is_file = true;
  return task;
}

}  // namespace mxq::checkpoint
