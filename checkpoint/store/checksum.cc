#include "mxq/checkpoint/store/checksum.h"

#include "absl/strings/str_format.h"
#include "xxhash.h"

namespace mxq::checkpoint {
namespace {

std::string TextOf(XXH64_hash_t hash) { return absl::StrFormat("%016x", hash); }

}  // namespace

std::string ChecksumOf(std::span<const std::byte> bytes) {
  return TextOf(XXH3_64bits(bytes.data(), bytes.size()));
}

std::string ChecksumOf(std::string_view text) { return ChecksumOf(std::as_bytes(std::span(text))); }

RunningChecksum::RunningChecksum() : state_(XXH3_createState(), XXH3_freeState) {
  XXH3_64bits_reset(state_.get());
}

void RunningChecksum::Add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

std::string RunningChecksum::text() const { return TextOf(XXH3_64bits_digest(state_.get())); }

}  // namespace mxq::checkpoint
