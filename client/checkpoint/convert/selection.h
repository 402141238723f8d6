// Which layers of a model are quantized, judged by names, shapes and the config.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "mxq/client/checkpoint/convert/linear.h"
#include "mxq/client/checkpoint/model/config.h"
#include "mxq/client/checkpoint/patterns.h"

namespace mxq::checkpoint {

// The user's say. Neither quantizes what a rule skips.
struct Choices {
  Patterns skip;
  Patterns only;
};

// Sets `skipped` in each that stays. Gives warnings of where the choices did less, or more, than
// they say.
std::vector<std::string> Select(std::span<Linear> linears, const ModelConfig& config,
                                Choices choices);

}  // namespace mxq::checkpoint
