// The checksums of a folder's files. They show that one is lost or damaged, and that mxq wrote it.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/file.h"

namespace mxq::checkpoint {

inline constexpr char kCompressedListingName[] = "mxq-compressed.json";
inline constexpr char kConvertedListingName[] = "mxq-checksums.json";

// What a file's checksum is of.
enum class Covering : uint8_t {
  kPieces,    // Its pieces' checksums, so that all cores can work on it.
  kWhole,     // Its bytes in one run, as in version 1.
  kManifest,  // A compressed file's manifest, which has the checksums of the rest.
};

struct ListedFile {
  std::string checksum;
  Covering covering = Covering::kPieces;
  Path holder;  // If set, the folder has that file in place of this, which was a link to the same.
};

// By path within the folder.
using Listing = std::map<Path, ListedFile>;

// JSON holds only UTF-8, and a file's name may be any bytes.
bool CanBeListed(const Path& name);

std::string EncodeListing(const Listing& listing);
absl::StatusOr<Listing> ParseListing(const std::string& text);

// That of a converted folder. It is empty if the folder has none.
absl::StatusOr<Listing> ReadConvertedListing(const Path& folder);

// An error unless `file` was found to have the checksum that the file `listing` gives it.
absl::Status CheckMatches(const std::string& found, const ListedFile& listed, const Path& file,
                          const Path& listing);

}  // namespace mxq::checkpoint
