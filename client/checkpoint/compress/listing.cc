#include "mxq/client/checkpoint/compress/listing.h"

#include <algorithm>

#include "mxq/client/checkpoint/checksum.h"
#include "mxq/client/checkpoint/json.h"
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
  if (std::erase(tree.files, kListingName) == 0) return Listing();
  MXQ_ASSIGN_OR_RETURN(Listing listing, ParseFile(tree.root / kListingName, ParseListing));
  for (const auto& [name, checksum] : listing) {
    if (std::ranges::binary_search(tree.files, name)) continue;
    return absl::DataLossError(absl::StrFormat("%s lacks %s, which its %s lists",
                                               Quoted(tree.root.native()), Quoted(name.native()),
                                               kListingName));
  }
  for (const Path& name : tree.files) {
    if (listing.contains(name)) continue;
    warnings.push_back(Quoted(name.native()) + " was added after the folder was compressed");
  }
  return listing;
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
