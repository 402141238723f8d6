#include <string>
#include <utility>

#include "gmock/gmock.h"
#include "mxq/checkpoint/model/config.h"
#include "mxq/checkpoint/model/family_table.h"
#include "mxq/checkpoint/model/index.h"
#include "mxq/tests/checkpoint/scratch.h"

namespace mxq::checkpoint {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

TEST(FamilyTest, TakesANameApartAndPutsItTogether) {
  const Family family = {.wrappers = {"language_model", "model"}};
  const ModuleName name = family.Parse("model.language_model.block.12.model.expert_3.wi_0.weight");
  EXPECT_EQ(name.wrapping, "model.language_model.");
  EXPECT_EQ(name.key, "block.#.model.expert_#.wi_0");
  EXPECT_EQ(name.Fill(name.key), "block.12.model.expert_3.wi_0");
  EXPECT_EQ(name.Fill("layers.#.mlp"), "layers.12.mlp");
  EXPECT_EQ(family.Parse("model.model.weight").key, "model");
}

TEST(FamilyTableTest, EachBuiltInFamilyAgreesWithItself) {
  const FamilyTable table = FamilyTable::Load().value();
  ASSERT_GT(table.families.size(), 300);
  for (const auto& [type, family] : table.families) {
    for (const std::string& key : family.linears) EXPECT_TRUE(family.IsRepeated(key)) << type;
    for (const auto& [key, layout] : family.experts) {
      for (const std::string& part : layout.into) EXPECT_TRUE(family.Knows(part)) << type;
    }
  }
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
    EXPECT_EQ(WithQuantizationConfig(ParseModelConfig(before)->text, "7"), after);
  }
}

TEST(ModelConfigTest, RemovesTheQuantizationConfigWhereverItStands) {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"quantization_config": {"a": ":"}})", "{}"},
      {R"({ "quantization_config" : {} , "b": NaN})", R"({ "b": NaN})"},
      {R"({"text_config": {"a": 1, "quantization_config": {}}, "quantization_config": {}, "b": 2})",
       R"({"text_config": {"a": 1}, "b": 2})"},
  };
  for (const auto& [before, after] : cases) EXPECT_EQ(WithoutQuantizationConfig(before), after);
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
