#include "mxq/checkpoint/store/listing.h"

#include "mxq/base/json.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/store/tree.h"

namespace mxq::checkpoint {
namespace {

constexpr int kListingVersion = 2;

const char* KeyOf(Covering covering) {
  return covering == Covering::kManifest ? "compressed" : "checksums";
}

}  // namespace

bool CanBeListed(const Path& name) { return Json::parse(Dump(name.native())) == name.native(); }

std::string EncodeListing(const Listing& listing) {
  Json json = {{"version", kListingVersion}, {"checksums", Json::object()}};
  for (const auto& [name, listed] : listing) {
    json[KeyOf(listed.covering)][name.native()] = listed.checksum;
  }
  return Dump(json, /*indent=*/2) + "\n";
}

absl::StatusOr<Listing> ParseListing(const std::string& text) {
  MXQ_ASSIGN_OR_RETURN(const Json json, ParseObject(text));
  MXQ_RETURN_IF_ERROR(CheckVersion(json, kListingVersion));
  if (!Member(json, "checksums").is_object()) {
    return InvalidArgument("\"checksums\" must be an object");
  }
  Listing listing;
  for (const Covering covering : {Covering::kPieces, Covering::kManifest}) {
    MXQ_ASSIGN_OR_RETURN(const auto checksums, StringsOf(Member(json, KeyOf(covering))));
    for (const auto& [name, checksum] : checksums) {
      if (!StaysInside(name)) {
        return InvalidArgument("%s is not a file inside the folder", Quoted(name));
      }
      listing[name] = {checksum, covering};
    }
  }
  if (Member(json, "version") == 1) {
    for (auto& [name, listed] : listing) {
      listed.covering = IsSafetensors(name) ? Covering::kManifest : Covering::kWhole;
    }
  }
  return listing;
}

absl::StatusOr<Listing> ReadConvertedListing(const Path& folder) {
  MXQ_ASSIGN_OR_RETURN(const bool exists, Exists(folder / kConvertedListingName));
  return exists ? ParseFile(folder / kConvertedListingName, ParseListing) : Listing();
}

absl::Status CheckMatches(const std::string& found, const ListedFile& listed, const Path& file,
                          const Path& listing) {
  if (found == listed.checksum) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrFormat("%s is damaged or was replaced: it does not match its checksum in %s",
                      Quoted(file.native()), listing.native()));
}

}  // namespace mxq::checkpoint
