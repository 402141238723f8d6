#include "mxq/checkpoint/model/family_table.h"

#include <algorithm>

#include "mxq/base/json.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/store/file.h"

namespace mxq::checkpoint {

extern const char kBuiltInFamilies[];  // The text of families.json.

namespace {

constexpr int kTableVersion = 1;

// What is empty is left out of the file. A member of another type throws.
template <typename T>
void Read(const Json& json, const char* key, T& target) {
  if (const Json& member = Member(json, key); !member.is_null()) member.get_to(target);
}

absl::StatusOr<Support> ParseSupport(const Json& json) {
  Support support;
  Read(json, "outside", support.outside);
  for (const auto& module : Member(json, "modules").items()) {
    for (const Json& key : module.value()) support.names[key].push_back(module.key());
  }
  for (const Json& each : Member(json, "ways")) {
    Way& way = support.ways.emplace_back();
    MXQ_ASSIGN_OR_RETURN(way.dialect, EnumMember<Dialect>(each, "dialect"));
    if (each.contains("formats")) way.formats.clear();
    for (const Json& name : Member(each, "formats")) {
      MXQ_ASSIGN_OR_RETURN(const Format format, Parse<Format>(name.get<std::string>()));
      way.formats.insert(format);
    }
    way.splits_experts = Member(each, "experts") != "fused";
    Read(each, "decode", way.decodes);
    Read(each, "stays", way.stays);
  }
  return support;
}

absl::StatusOr<ExpertLayout> ParseLayout(const Json& json) {
  ExpertLayout layout;
  MXQ_ASSIGN_OR_RETURN(layout.k, EnumMember<ExpertLayout::Axis>(json, "k"));
  Read(json, "into", layout.into);
  Read(json, "alternate", layout.alternate);
  Read(json, "down", layout.down);
  Read(json, "weight", layout.is_weight);
  Read(json, "usual", layout.usual);
  if (layout.into.size() == 1 || layout.into.size() == 2) return layout;
  return InvalidArgument("\"into\" must be a list of one or two keys");
}

absl::StatusOr<Family> ParseFamily(const Json& json) {
  Family family;
  Read(json, "wrappers", family.wrappers);
  Read(json, "stacks", family.stacks);
  Read(json, "linears", family.linears);
  Read(json, "stays", family.stays);
  Read(json, "unfit", family.unfit);
  Read(json, "spellings", family.spellings);
  Read(json, "text", family.text_type);
  Read(json, "former_text", family.former_text_types);
  for (const auto& each : Member(json, "experts").items()) {
    MXQ_ASSIGN_OR_RETURN(family.experts[each.key()], ParseLayout(each.value()));
  }
  for (const auto& each : Member(json, "engines").items()) {
    MXQ_ASSIGN_OR_RETURN(const auto engine, Parse<InferenceEngine>(each.key()));
    MXQ_ASSIGN_OR_RETURN(family.engines[engine], ParseSupport(each.value()));
  }
  return family;
}

EngineFacts::OfFormat ParseFacts(const Json& json) {
  EngineFacts::OfFormat facts;
  Read(json, "gpus", facts.gpus);
  Read(json, "weights_only", facts.takes_weights_only);
  Read(json, "weights_only_experts", facts.takes_weights_only_experts);
  return facts;
}

absl::StatusOr<FamilyTable> ParseTable(const Json& json) {
  MXQ_RETURN_IF_ERROR(CheckVersion(json, kTableVersion));
  FamilyTable table;
  for (const auto& each : Member(json, "engines").items()) {
    MXQ_ASSIGN_OR_RETURN(const auto engine, Parse<InferenceEngine>(each.key()));
    EngineFacts& facts = table.engines[engine];
    Read(each.value(), "version", facts.version);
    facts.usual = ParseFacts(each.value());
    for (const auto& other : Member(each.value(), "formats").items()) {
      MXQ_ASSIGN_OR_RETURN(const Format format, Parse<Format>(other.key()));
      facts.formats[format] = ParseFacts(other.value());
    }
  }
  for (const auto& each : Member(json, "families").items()) {
    MXQ_ASSIGN_OR_RETURN(table.families[each.key()],
                         WithContext(ParseFamily(each.value()), Quoted(each.key())));
  }
  return table;
}

// An engine must have been seen to load each of the two in a dialect and a format.
Family WithLanguageModel(const Family& whole, Family text) {
  text.wrappers.insert(whole.wrappers.begin(), whole.wrappers.end());
  std::erase_if(text.engines,
                [&](const auto& each) { return !whole.engines.contains(each.first); });
  for (auto& [engine, support] : text.engines) {
    const Support& around = whole.engines.at(engine);
    support.outside.insert(support.outside.end(), around.outside.begin(), around.outside.end());
    for (Way& way : support.ways) {
      std::erase_if(way.formats, [&](Format format) {
        return std::ranges::none_of(around.ways, [&](const Way& other) {
          return other.dialect == way.dialect && other.formats.contains(format);
        });
      });
    }
  }
  return text;
}

}  // namespace

absl::StatusOr<FamilyTable> FamilyTable::Parse(const std::string& text) {
  MXQ_ASSIGN_OR_RETURN(const Json json, ParseObject(text));
  try {
    return ParseTable(json);
  } catch (const Json::exception& error) {
    return InvalidArgument("it is no table of families: %s", Quoted(error.what()));
  }
}

absl::StatusOr<FamilyTable> FamilyTable::Load(const std::optional<Path>& more) {
  static const auto* const built_in = new absl::StatusOr(Parse(kBuiltInFamilies));
  MXQ_ASSIGN_OR_RETURN(FamilyTable table, *built_in);
  if (!more) return table;
  MXQ_ASSIGN_OR_RETURN(FamilyTable added, ParseFile(*more, Parse));
  added.families.merge(table.families);
  added.engines.merge(table.engines);
  return added;
}

std::string TableOfExperts(const std::string& model_type, const Family& family) {
  Json entry = {{"wrappers", family.wrappers}};
  for (const auto& [key, layout] : family.experts) {
    entry["experts"][key] = {{"into", layout.into},           {"k", NameOf(layout.k)},
                             {"alternate", layout.alternate}, {"down", layout.down},
                             {"weight", layout.is_weight},    {"usual", layout.usual}};
  }
  return Dump({{"version", kTableVersion}, {"families", Json::object({{model_type, entry}})}});
}

absl::StatusOr<Family> FamilyTable::Find(const ModelConfig& config) const {
  const auto whole = families.find(config.model_type);
  if (whole == families.end()) {
    return absl::NotFoundError("mxq does not know the model_type " + Quoted(config.model_type));
  }
  const std::string& surveyed = whole->second.text_type;
  const std::string& chosen = config.text_model_type;
  if (surveyed.empty() || chosen.empty() || chosen == surveyed || chosen == config.model_type) {
    return whole->second;
  }
  const auto text = families.find(chosen);
  if (text != families.end()) return WithLanguageModel(whole->second, text->second);
  // A language model that is no family of its own is fixed, whatever the config calls it.
  if (!families.contains(surveyed) || whole->second.former_text_types.contains(chosen)) {
    return whole->second;
  }
  return absl::NotFoundError("mxq does not know the language model's model_type " + Quoted(chosen));
}

}  // namespace mxq::checkpoint
