#include "mxq/checkpoint/convert/origin.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/store/checksum.h"

namespace mxq::checkpoint {
namespace {

// Every part of a conversion samples every shard, perhaps over a network, so the places are few.
constexpr int64_t kSamples = 32;
constexpr int64_t kSampleBytes = 4096;

// Bytes from evenly spaced places.
absl::StatusOr<std::string> SampleOf(const File& file) {
  const int64_t stride = std::max(kSampleBytes, file.size() / kSamples);
  std::string sample;
  for (int64_t end = file.size(); end > 0; end -= stride) {
    const int64_t length = std::min(end, kSampleBytes);
    MXQ_ASSIGN_OR_RETURN(const std::string bytes, file.ReadText(end - length, length));
    sample += bytes;
  }
  return sample;
}

}  // namespace

absl::StatusOr<std::string> Origin::Fingerprint() const {
  std::string text = recipe;
  for (const auto& [path, stamp] : sources.stamps()) {
    // Stamps alone do not tell two fine-tunes apart where times are coarse or fixed, as in an
    // image.
    MXQ_ASSIGN_OR_RETURN(const SharedFile file, File::Open(path));
    MXQ_ASSIGN_OR_RETURN(const std::string sample, SampleOf(*file));
    absl::StrAppend(&text, stamp, ChecksumOf(sample));
  }
  return ChecksumOf(text);
}

}  // namespace mxq::checkpoint
