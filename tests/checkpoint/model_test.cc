#include <map>
#include <string>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "mxq/client/checkpoint/convert/ignore_list.h"
#include "mxq/client/checkpoint/convert/model_support.h"
#include "mxq/client/checkpoint/convert/tensor_planner.h"
#include "mxq/client/checkpoint/model/config.h"
#include "mxq/client/checkpoint/model/index.h"
#include "mxq/tests/checkpoint/scratch.h"

namespace mxq::checkpoint {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Key;
using testing::Pair;

TensorHeader Weight(const std::string& layer, std::vector<int64_t> shape = {64, 64}) {
  return {layer + ".weight", StoredType::kBf16, std::move(shape)};
}

ModelTensors ModelOf(const std::vector<TensorHeader>& headers) {
  ModelTensors tensors;
  for (const TensorHeader& header : headers) tensors[header.name].stored = {header};
  return tensors;
}

struct Selection {
  std::map<std::string, std::string> skipped;  // Each tensor's reason.
  IgnoreList ignore;
};

Selection Select(const std::vector<TensorHeader>& headers, const ModelConfig& config = {}) {
  const ModelTensors tensors = ModelOf(headers);
  const TensorPlanner planner(tensors, config, {});
  Selection selection = {.ignore = ListSkipped(planner.linears())};
  for (const auto& [name, tensor] : tensors) {
    const Task task = planner.PlanTensor(tensor, ScaleRule::kRceil, Dialect::kFp8).value();
    if (task.action == Action::kCopied) selection.skipped[name] = task.reason;
  }
  return selection;
}

TEST(SkipRulesTest, SkipsAndListsEachKindOfLayer) {
  const std::pair<std::string, std::vector<std::string>> kinds[] = {
      {"embedding",
       {"model.embed_tokens", "bert.embeddings.word_embeddings", "tok_embeddings",
        "transformer.wte", "wpe", "shared",
        "encoder.block.0.SelfAttention.relative_attention_bias"}},
      {"head",
       {"lm_head", "language_model.lm_head", "lm_head.dense", "output", "transformer.output_layer",
        "proj_out", "cls.predictions.decoder"}},
      {"router", {"layers.0.router", "layers.0.router.proj", "mlp.gate", "mlp.shared_expert_gate"}},
      {"vision",
       {"visual.blocks.0.attn.qkv", "model.vision_tower.fc1", "vision_model.fc1",
        "multi_modal_projector.linear_1", "model.embed_vision.projection"}},
      {"multi-token prediction", {"mtp.fc", "model.layers.61.eh_proj"}},
      {"norm", {"self_attn.q_norm", "convnext.0.norm.shift"}},
      {"sensitive projection", {"attn.in_proj_a", "attn.in_proj_b", "indexer.weights_proj"}},
  };
  for (const auto& [reason, layers] : kinds) {
    for (const std::string& layer : layers) {
      const Selection selection = Select({Weight(layer)});
      EXPECT_THAT(selection.skipped, ElementsAre(Pair(layer + ".weight", reason)));
      EXPECT_TRUE(selection.ignore.modules.contains(layer)) << layer;
    }
  }
}

TEST(SkipRulesTest, QuantizesLayersWhoseNamesOnlyResembleThose) {
  for (const char* layer :
       {"mlp.gate_proj", "mlp.shared_expert.up_proj", "encoder.layer.0.output.dense",
        "attention.output", "decoder.block.0.DenseReluDense.wo", "attn.in_proj_ba", "unheard.of"}) {
    EXPECT_THAT(Select({Weight(layer)}).skipped, IsEmpty());
  }
}

TEST(SkipRulesTest, JudgesShapesAndTypes) {
  const Selection selection = Select({Weight("odd", {64, 48}),
                                      Weight("conv", {64, 64, 32}),
                                      Weight("tokens", {1000, 64}),
                                      Weight("layers.0.up", {1000, 64}),
                                      {"wide.weight", StoredType::kF64, {64, 64}},
                                      {"table", StoredType::kBf16, {64, 64}}},
                                     {.table_rows = {1000}});
  EXPECT_THAT(selection.skipped, ElementsAre(Key("conv.weight"), Key("odd.weight"), Key("table"),
                                             Key("tokens.weight"), Key("wide.weight")));
  EXPECT_THAT(selection.ignore.modules, ElementsAre("lm_head", "odd", "tokens", "wide"));
}

TEST(SkipRulesTest, SkipsFusedSetsWhole) {
  const Selection selection =
      Select({Weight("0.attn.q_proj"), Weight("0.attn.k_proj", {64, 48}), Weight("0.attn.o_proj"),
              Weight("1.attn.q_proj"), Weight("0.mlp.experts.0.up_proj"),
              Weight("0.mlp.experts.1.down_proj", {64, 48}), Weight("1.mlp.experts.0.up_proj")});
  EXPECT_THAT(selection.ignore.modules,
              ElementsAre("0.attn.k_proj", "0.attn.q_proj", "0.mlp.experts",
                          "0.mlp.experts.0.up_proj", "0.mlp.experts.1.down_proj", "lm_head"));
}

TEST(IgnoreListTest, FindsEachNameThatIsPartOfAQuantizedOne) {
  const IgnoreList ignore = Select({Weight("0.mlp.gate"), Weight("0.mlp.gate_proj"), Weight("head"),
                                    Weight("0.multihead.out"), Weight("output"),
                                    Weight("0.output.dense"), Weight("1.mlp.gate")})
                                .ignore;
  EXPECT_THAT(ignore.inside_quantized, ElementsAre(Key("0.mlp.gate"), Key("head"), Key("output")));
  EXPECT_FALSE(ignore.inside_quantized.at("0.mlp.gate").between_dots);
  EXPECT_TRUE(ignore.inside_quantized.at("output").between_dots);
}

TEST(ModelSupportTest, TellsAConv1dFromALinearOfItsName) {
  EXPECT_THAT(MessageOf(CheckConvertible(ModelOf({Weight("h.0.attn.c_attn", {64, 192})}))),
              HasSubstr("Conv1D"));
  EXPECT_EQ(CheckConvertible(ModelOf({Weight("h.0.attn.c_attn", {192, 64})})), absl::OkStatus());
}

TEST(ModelSupportTest, WarnsOfWhatTransformersWillNotLoadAsItIs) {
  const ModelTensors tensors =
      ModelOf({Weight("mlp.experts.0.w1"), {"fc.weight", StoredType::kF16, {8, 32}}});
  const ModelConfig config = {.model_type = "mixtral"};
  const TensorPlanner planner(tensors, config, {});
  EXPECT_THAT(Caveats(planner.linears(), tensors, config, Dialect::kCompressedTensors),
              ElementsAre(HasSubstr("only with --dialect fp8"), HasSubstr("dtype=bfloat16")));
  EXPECT_THAT(Caveats(planner.linears(), tensors, config, Dialect::kFp8), IsEmpty());
}

TEST(ModelConfigTest, ChangesOnlyTheQuantizationConfig) {
  const std::pair<std::string, std::string> cases[] = {
      {"{}", "{\n  \"quantization_config\": 7}"},
      {"{\r\n  \"z\": [NaN, -Infinity, 1e-05],\r\n  \"a\": \"NaN}\"\r\n}\r\n",
       "{\n  \"z\": [NaN, -Infinity, 1e-05],\n  \"a\": \"NaN}\",\n  \"quantization_config\": "
       "7\n}\n"},
      {R"({"quantization_config": {"a": [{"}": 1}]}, "b": 2})",
       R"({"quantization_config": 7, "b": 2})"},
      {R"({"quantization_config": null, "x": {"quantization_config": null}})",
       R"({"quantization_config": 7, "x": {"quantization_config": null}})"},
      {R"({"quantization_config": null, "quantization\u005fconfig": null})",
       R"({"quantization_config": null, "quantization\u005fconfig": 7})"},
  };
  for (const auto& [before, after] : cases) {
    EXPECT_EQ(WithQuantizationConfig(ParseModelConfig(before).value(), "7"), after);
  }
}

TEST(ModelConfigTest, LooksInsideTheTextConfig) {
  const ModelConfig config =
      ParseModelConfig(R"({"text_config": {"vocab_size": 9, "quantization_config": {}}})").value();
  EXPECT_THAT(config.table_rows, ElementsAre(9));
  EXPECT_EQ(config.quantization_key, "quantization_config");
}

TEST(ModelConfigTest, SaysWhereTheSyntaxIsWrong) {
  EXPECT_THAT(MessageOf(ParseModelConfig("{\n\"a\": Infinity,}").status()),
              HasSubstr("line 2, column 15"));
}

TEST(ModelIndexTest, KeepsShardsInsideTheFolder) {
  const auto parse = [](const std::string& shard) {
    return ParseIndex(R"({"weight_map": {"x": ")" + shard + "\"}}");
  };
  for (const char* shard :
       {"../x.safetensors", "/x.safetensors", "a/../../x", "", ".", "a/", "a/.", R"(a\u0000)"}) {
    EXPECT_THAT(MessageOf(parse(shard).status()), HasSubstr("inside the model's folder")) << shard;
  }
  EXPECT_THAT(parse("./a/x..safetensors").value(), ElementsAre(Pair("x", "a/x..safetensors")));
}

}  // namespace
}  // namespace mxq::checkpoint
