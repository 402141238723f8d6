#include "mxq/checkpoint/store/listing.h"

#include "mxq/base/json.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/store/tree.h"

namespace mxq::checkpoint {
namespace {

// A listing is of the older version unless it has links.
constexpr int kPlainListingVersion = 2;
constexpr int kListingVersion = 3;

const char* KeyOf(Covering covering) {
  return covering == Covering::kManifest ? "compressed" : "checksums";
}

absl::Status CheckStaysInside(const std::string& name) {
  if (StaysInside(name)) return absl::OkStatus();
  return InvalidArgument("%s is not a file inside the folder", Quoted(name));
}

absl::Status AddLinks(const Json& json, Listing& listing) {
  MXQ_ASSIGN_OR_RETURN(const auto links, StringsOf(json));
  for (const auto& [name, holder] : links) {
    MXQ_RETURN_IF_ERROR(CheckStaysInside(name));
    const auto held = listing.find(holder);
    if (held == listing.end() || !held->second.holder.empty() || listing.contains(name)) {
      return InvalidArgument("%s cannot be a link to %s", Quoted(name), Quoted(holder));
    }
    listing[name] = {held->second.checksum, held->second.covering, holder};
  }
  return absl::OkStatus();
}

}  // namespace

bool CanBeListed(const Path& name) { return Json::parse(Dump(name.native())) == name.native(); }

std::string EncodeListing(const Listing& listing) {
  Json json = {{"version", kPlainListingVersion}, {"checksums", Json::object()}};
  for (const auto& [name, listed] : listing) {
    if (listed.holder.empty()) {
      json[KeyOf(listed.covering)][name.native()] = listed.checksum;
    } else {
      json["links"][name.native()] = listed.holder.native();
      json["version"] = kListingVersion;
    }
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
      MXQ_RETURN_IF_ERROR(CheckStaysInside(name));
      listing[name] = {checksum, covering};
    }
  }
  MXQ_RETURN_IF_ERROR(AddLinks(Member(json, "links"), listing));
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
