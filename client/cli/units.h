// Numbers for people.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "absl/strings/str_format.h"

namespace mxq::cli {

// "256.6 MiB".
inline std::string SizeText(int64_t bytes) {
  if (bytes < 1024) return absl::StrFormat("%d B", bytes);
  double size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; size >= 1024; size /= 1024) ++prefix;
  return absl::StrFormat("%.1f %ciB", size, *prefix);
}

inline std::string RateText(int64_t bytes, double seconds) {
  return SizeText(seconds > 0 ? static_cast<int64_t>(static_cast<double>(bytes) / seconds) : 0) +
         "/s";
}

// "45 s", "3 min 20 s" or "2 h 5 min".
inline std::string DurationText(double seconds) {
  const auto whole = static_cast<int64_t>(std::ceil(seconds));
  if (whole < 60) return absl::StrFormat("%d s", whole);
  if (whole < 3600) return absl::StrFormat("%d min %d s", whole / 60, whole % 60);
  return absl::StrFormat("%d h %d min", whole / 3600, whole / 60 % 60);
}

// "1 tensor" or "2 tensors".
inline std::string CountText(uint64_t count, const char* noun) {
  return absl::StrFormat("%d %s%s", count, noun, count == 1 ? "" : "s");
}

}  // namespace mxq::cli
