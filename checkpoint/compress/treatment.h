// What a user's options mean for each tensor.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "mxq/base/enum_names.h"
#include "mxq/checkpoint/compress/manifest.h"

namespace mxq::checkpoint {

// Each allows the loss that the one before it does, and more.
enum class Preset : uint8_t { kExact, kMoments, kCompact };

// What the user has said of one tensor.
struct Wish {
  std::string path;  // What the rules go by. It is the name, or the start of one made unique.
  bool lossy = false;
  std::optional<std::string> reason_to_keep;
};

struct Treatment {
  std::optional<ChunkEncoding> rounding;
  std::string reason_to_keep;  // Without that. It is empty if nobody asked for any loss.
};

// By its header, and whether it has a base.
Treatment TreatmentOf(const CompressedTensor& tensor, bool is_moment, const Wish& wish,
                      Preset preset);

}  // namespace mxq::checkpoint

MXQ_ENUM_NAMES(mxq::checkpoint::Preset, "preset", "exact", "moments", "compact");
