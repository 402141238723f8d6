// What is known of the models of one model_type, and of the engines that load them.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "mxq/checkpoint/model/dialect.h"

namespace mxq::checkpoint {

// In the order in which they are served by default.
enum class InferenceEngine : uint8_t { kVllm, kTransformers, kSglang };

// "model.layers.3.mlp.up_proj" in pieces: "model.", "layers.#.mlp.up_proj" and {"3"}.
struct ModuleName {
  // `pattern`, with these numbers for its "#"s.
  std::string Fill(std::string_view pattern) const;

  std::string wrapping;  // The words that come and go with the model's class.
  std::string key;       // What the family knows it by.
  std::vector<std::string> numbers;
};

// How a tensor that holds all of a layer's experts comes apart into matrices.
struct ExpertLayout {
  enum class Axis : uint8_t { kLast, kMiddle, kEither };

  std::vector<std::string> into;  // The keys of one expert's matrices, in order.
  Axis k = Axis::kLast;           // Where the axis that blocks run along is in [E, ·, ·].
  bool alternate = false;         // Whether their rows do. Otherwise one follows the other.
  bool down = false;              // Whether the hidden size is their N. Otherwise it is their K.
  bool is_weight = false;         // Whether its name ends in ".weight".
  bool usual = false;             // Whether the family's checkpoints have it so, and not apart.
};

// An output that an engine was seen to load.
struct Way {
  std::set<Format> formats = {Format::kMxfp8};
  Dialect dialect = Dialect::kCompressedTensors;
  bool splits_experts = true;
  bool decodes = false;         // The engine must be told to decode the weights as it loads them.
  std::set<std::string> stays;  // The Linear layers that it takes only unquantized.
};

struct Support {
  std::vector<Way> ways;
  // By key: what the engine calls a module, if that is not the key. Keys that share one are fused.
  std::map<std::string, std::vector<std::string>> names;
  // Its names for all that is outside the main model's repeated layers, and could be quantized.
  std::vector<std::string> outside;
};

struct Family {
  // Of a tensor or a module.
  ModuleName Parse(std::string_view name) const;

  // Whether the key is of something in one of the main model's repeated layers.
  bool IsRepeated(const std::string& key) const;

  bool Knows(const std::string& key) const;

  std::set<std::string> wrappers;
  std::set<std::string> stacks;  // The lists of those layers.
  std::set<std::string> linears;
  // Their other matrices, with reasons: those that are best left, and those that no engine takes.
  std::map<std::string, std::string> stays;
  std::map<std::string, std::string> unfit;
  std::map<std::string, ExpertLayout> experts;
  // From the keys of transformers' own modules, as it can also save them, to the usual ones.
  std::map<std::string, std::string> spellings;
  std::map<InferenceEngine, Support> engines;
  std::string text_type;                    // Of the language model, where a config chooses one.
  std::set<std::string> former_text_types;  // What older configs call that type.
  std::string guess;                        // If this is not all known: what was assumed.
};

}  // namespace mxq::checkpoint

MXQ_ENUM_NAMES(mxq::checkpoint::InferenceEngine, "engine", "vllm", "transformers", "sglang");

MXQ_ENUM_NAMES(mxq::checkpoint::ExpertLayout::Axis, "axis", "last", "middle", "either");
