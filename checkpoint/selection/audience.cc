#include "mxq/checkpoint/selection/audience.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

using Engines = std::set<InferenceEngine>;
using Ways = std::map<Format, Way>;

// By default an engine joins if what must stay for it is no more than this share of the rest.
constexpr double kPriceOfAnEngine = 0.1;

std::string Listed(const Engines& engines, const char* separator) {
  return absl::StrJoin(engines, separator,
                       [](std::string* out, InferenceEngine each) { *out += NameOf(each); });
}

std::string Listed(const std::set<Format>& formats) {
  return absl::StrJoin(formats, " with ",
                       [](std::string* out, Format each) { *out += NameOf(each); });
}

bool HasFormats(Dialect dialect, const std::set<Format>& formats) {
  return dialect == Dialect::kCompressedTensors ||
         (formats.size() == 1 && FindScheme(dialect, *formats.begin()) != nullptr);
}

bool IsOfExperts(const std::string& key) { return absl::StrContains(key, ".experts.#."); }

// One output, and the engines that would load it.
struct Candidate {
  // The first that takes it only unquantized, or not in this format.
  std::optional<InferenceEngine> FindAgainst(const std::string& key, Format format) const {
    for (const auto& [engine, by_format] : ways) {
      if (by_format.at(format).stays.contains(key)) return engine;
    }
    return std::nullopt;
  }

  Dialect dialect;
  bool splits_experts;
  std::map<InferenceEngine, Ways> ways;
  double values = 0;  // That it would quantize.
};

class Chooser {
 public:
  Chooser(const FamilyTable& table, const Family& family, std::set<Format> formats,
          bool has_fused_experts, std::span<const Linear> linears)
      : table_(table),
        family_(family),
        formats_(std::move(formats)),
        has_fused_experts_(has_fused_experts) {
    for (const Linear& linear : linears) {
      expected_ += static_cast<double>(linear.expected);
      if (linear.quantized())
        possible_[{linear.name.key, linear.format}] += static_cast<double>(linear.expected);
      is_respelled_ |= linear.respelled;
    }
  }

  bool IsEnough(double values) const { return 2 * values >= expected_ && values > 0; }

  // The same, as it would be if the user had skipped all that must stay.
  Chooser Lenient() const {
    Chooser lenient = *this;
    lenient.expected_ = 0;
    return lenient;
  }

  // Of the outputs that serve `required` at little or no more loss than any, that for most engines.
  std::optional<Candidate> Best(const Engines& required, const Wishes& wishes) const {
    std::vector<Candidate> all = Candidates(required, wishes);
    const auto says_it = [](const Candidate& c) {
      return c.dialect == Dialect::kCompressedTensors;
    };
    if (wishes.weights_only && std::ranges::any_of(all, says_it)) {
      std::erase_if(all, std::not_fn(says_it));
    }
    if (all.empty()) return std::nullopt;
    const double most = std::ranges::max(all, {}, &Candidate::values).values;
    const double least = wishes.engines.empty() ? most * (1 - kPriceOfAnEngine) : most;
    std::erase_if(all, [&](const Candidate& each) { return each.values < least; });
    return std::ranges::max(all, {},
                            [](auto& each) { return std::pair(each.ways.size(), each.values); });
  }

  std::string Alternatives(bool weights_only) const {
    std::vector<std::string> flags;
    for (const auto& [engine, support] : family_.engines) {
      std::set<std::string> dialects;
      for (const Candidate& each : Candidates({engine}, {.weights_only = weights_only})) {
        dialects.insert(NameOf(each.dialect));
      }
      if (dialects.empty()) continue;
      flags.push_back(
          absl::StrFormat("--for %s (in %s)", NameOf(engine), absl::StrJoin(dialects, " or ")));
    }
    return absl::StrJoin(flags, ", or ");
  }

  // A pattern for --skip that matches what `candidate` does not take, such as "mlp.experts".
  std::string Untaken(const Candidate& candidate) const {
    std::set<std::string> modules;
    for (const auto& [kind, values] : possible_) {
      const auto& [key, format] = kind;
      const std::string in_layer = key.substr(key.find(".#.") + 3);
      if (candidate.FindAgainst(key, format))
        modules.insert(in_layer.substr(0, in_layer.find('#')));
    }
    return absl::StrJoin(modules, "|");
  }

 private:
  std::vector<Candidate> Candidates(const Engines& required, const Wishes& wishes) const {
    std::vector<Candidate> all;
    for (const Scheme& scheme : kSchemes) {
      const Dialect dialect = scheme.dialect;
      if (scheme.format != *formats_.begin() || wishes.dialect.value_or(dialect) != dialect ||
          !HasFormats(dialect, formats_)) {
        continue;
      }
      for (const bool splits : {true, false}) {
        std::vector<Candidate> subsets = {{dialect, splits}};
        for (const auto& [engine, support] : family_.engines) {
          const Ways ways = FindWays(engine, dialect, splits, wishes.weights_only);
          for (size_t i = 0, count = subsets.size(); !ways.empty() && i < count; ++i) {
            subsets.emplace_back(subsets[i]).ways[engine] = ways;
          }
        }
        std::ranges::move(subsets, std::back_inserter(all));
      }
    }
    for (Candidate& each : all) {
      for (const auto& [kind, values] : possible_)
        each.values += each.FindAgainst(kind.first, kind.second) ? 0 : values;
    }
    std::erase_if(all, [&](const Candidate& each) {
      const auto serves = [&](InferenceEngine engine) { return each.ways.contains(engine); };
      return !std::ranges::all_of(required, serves) || !IsEnough(each.values);
    });
    return all;
  }

  // None, unless it has one for each format.
  Ways FindWays(InferenceEngine engine, Dialect dialect, bool splits, bool weights_only) const {
    Ways ways;
    for (const Format format : formats_) {
      const std::vector<Way>& all = family_.engines.at(engine).ways;
      const auto way = std::ranges::find_if(all, [&](const Way& each) {
        return each.dialect == dialect && each.formats.contains(format) &&
               (each.splits_experts == splits || !has_fused_experts_);
      });
      if (way == all.end()) return {};
      ways[format] = *way;
      const auto facts = table_.engines.find(engine);
      if (!weights_only || dialect != Dialect::kCompressedTensors || facts == table_.engines.end())
        continue;
      if (!facts->second.of(format).takes_weights_only) return {};
      for (const std::string& key : family_.linears) {
        if (IsOfExperts(key) && !facts->second.of(format).takes_weights_only_experts)
          ways[format].stays.insert(key);
      }
    }
    return is_respelled_ && engine != InferenceEngine::kTransformers ? Ways() : ways;
  }

  const FamilyTable& table_;
  const Family& family_;
  const std::set<Format> formats_;
  const bool has_fused_experts_;
  bool is_respelled_ = false;
  double expected_ = 0;
  // The values that could be quantized, by key and format.
  std::map<std::pair<std::string, Format>, double> possible_;
};

// Those that are to be quantized, but that the engines hold in one module with one that stays. Such
// sets overlap, so each that is found may bring more.
std::vector<Linear*> FindBound(const Family& family, const Engines& engines,
                               std::span<Linear> linears) {
  const auto modules_of = [&](const Linear& linear) {
    std::vector<std::string> modules;
    for (const InferenceEngine engine : engines) {
      for (const std::string& name : linear.NamesIn(family.engines.at(engine))) {
        modules.push_back(absl::StrCat(NameOf(engine), ":", name));
      }
    }
    return modules;
  };
  std::vector<Linear*> staying;
  for (Linear& linear : linears) {
    if (!linear.quantized() && family.IsRepeated(linear.name.key)) staying.push_back(&linear);
  }
  if (staying.empty()) return {};
  std::unordered_map<std::string, std::vector<Linear*>> quantized;
  for (Linear& linear : linears) {
    if (!linear.quantized()) continue;
    for (const std::string& module : modules_of(linear)) quantized[module].push_back(&linear);
  }
  std::set<Linear*> bound;
  while (!staying.empty()) {
    const Linear* const linear = staying.back();
    staying.pop_back();
    for (const std::string& module : modules_of(*linear)) {
      for (Linear* other : std::exchange(quantized[module], {})) {
        if (bound.insert(other).second) staying.push_back(other);
      }
    }
  }
  return {bound.begin(), bound.end()};
}

absl::Status TooFewQuantized(std::span<const Linear> linears) {
  std::map<std::string, double> by_reason;
  for (const Linear& linear : linears) {
    if (!linear.quantized()) by_reason[linear.skipped] += static_cast<double>(linear.expected);
  }
  const auto weight_of = [&](const Linear& linear) {
    return linear.expected > 0 && !linear.quantized() ? by_reason[linear.skipped] : 0;
  };
  const auto example = std::ranges::max_element(linears, {}, weight_of);
  if (example == linears.end() || weight_of(*example) == 0) {
    return InvalidArgument(
        "no Linear weight of the main model's repeated layers is left to quantize");
  }
  return absl::UnimplementedError(absl::StrFormat(
      "most weights of the repeated layers would stay unquantized, such as %s (%s); %s`mxq "
      "compress` shrinks any model for storage",
      Quoted(example->tensor), example->skipped,
      std::ranges::any_of(linears, &Linear::quantized) ? "--skip would allow that, and " : ""));
}

std::optional<Candidate> Choose(const Chooser& chooser, const Wishes& wishes) {
  if (!wishes.engines.empty()) return chooser.Best(wishes.engines, wishes);
  for (const InferenceEngine first : {InferenceEngine::kVllm, InferenceEngine::kTransformers}) {
    if (auto best = chooser.Best({first}, wishes)) return best;
  }
  return wishes.dialect ? chooser.Best({InferenceEngine::kSglang}, wishes) : std::nullopt;
}

absl::Status NoEngine(const Chooser& chooser, const Wishes& wishes,
                      const std::set<Format>& formats) {
  std::string message = wishes.engines.empty() ? "no engine that is served by default loads"
                        : wishes.engines.size() == 1
                            ? Listed(wishes.engines, "") + " does not load"
                            : Listed(wishes.engines, " and ") + " load no one output of";
  if (wishes.engines.empty() && wishes.dialect) message = "no engine loads";
  absl::StrAppend(&message, " this model");
  if (formats != std::set{Format::kMxfp8}) absl::StrAppend(&message, " as ", Listed(formats));
  if (wishes.dialect) absl::StrAppend(&message, " in the dialect ", NameOf(*wishes.dialect));
  if (wishes.weights_only) absl::StrAppend(&message, " with --weights-only");

  const std::string alternatives = chooser.Alternatives(wishes.weights_only);
  if (!alternatives.empty()) absl::StrAppend(&message, "; what would work is ", alternatives);
  if (const std::optional<Candidate> partial = Choose(chooser.Lenient(), wishes)) {
    absl::StrAppend(&message, "; most weights would have to stay, which --skip ",
                    Quoted(chooser.Untaken(*partial)), " allows");
  } else if (alternatives.empty()) {
    absl::StrAppend(&message, "; `mxq compress` shrinks any model for storage");
  }
  return absl::UnimplementedError(message);
}

double ValuesQuantized(std::span<const Linear> linears) {
  double values = 0;
  for (const Linear& each : linears)
    values += each.quantized() ? static_cast<double>(each.expected) : 0;
  return values;
}

}  // namespace

absl::StatusOr<Audience> ChooseAudience(const FamilyTable& table, const Family& family,
                                        const Wishes& wishes, const std::set<Format>& formats,
                                        bool has_fused_experts, std::span<Linear> linears) {
  if (wishes.dialect && !HasFormats(*wishes.dialect, formats)) {
    return InvalidArgument("%s is not offered in the dialect %s", Listed(formats),
                           NameOf(*wishes.dialect));
  }
  const Chooser chooser(table, family, formats, has_fused_experts, linears);
  if (!chooser.IsEnough(ValuesQuantized(linears))) return TooFewQuantized(linears);
  const std::optional<Candidate> best = Choose(chooser, wishes);
  if (!best) return NoEngine(chooser, wishes, formats);

  Audience audience = {.dialect = best->dialect, .splits_experts = best->splits_experts};
  for (const auto& [engine, ways] : best->ways) {
    audience.engines.insert(engine);
    for (const auto& [format, way] : ways) {
      audience.decodes |= way.decodes;
      audience.untaken[format].insert(way.stays.begin(), way.stays.end());
    }
  }
  for (Linear& linear : linears) {
    if (!linear.quantized()) continue;
    if (const auto engine = best->FindAgainst(linear.name.key, linear.format))
      linear.skipped = absl::StrCat(NameOf(*engine), " takes it only unquantized");
  }
  const bool user_skips = std::ranges::any_of(linears, [&](const Linear& linear) {
    return linear.expected == 0 && family.linears.contains(linear.name.key);
  });
  const auto bound =
      FindBound(family, wishes.engines.empty() ? audience.engines : wishes.engines, linears);
  for (Linear* linear : bound) linear->skipped = "fused with a weight that stays";
  if (user_skips && !bound.empty()) {
    audience.warnings.push_back(absl::StrFormat(
        "more weights stay unquantized than the flags ask: %d, such as %s, which is %s",
        bound.size(), Quoted(bound.front()->module), bound.front()->skipped));
  }
  if (!wishes.engines.empty()) {
    std::erase_if(audience.engines, [&](InferenceEngine engine) {
      return !FindBound(family, {engine}, linears).empty();
    });
  }
  const auto is_whole = [&](const Linear& linear) {
    return linear.quantized() || !family.linears.contains(linear.name.key) ||
           best->FindAgainst(linear.name.key, linear.format);
  };
  if (best->dialect == Dialect::kGptOss && !std::ranges::all_of(linears, is_whole)) {
    return absl::UnimplementedError(
        absl::StrFormat("the dialect gpt-oss quantizes all experts or none, and %s would stay",
                        Quoted(std::ranges::find_if_not(linears, is_whole)->tensor)));
  }
  const bool is_enough = user_skips ? std::ranges::any_of(linears, &Linear::quantized)
                                    : chooser.IsEnough(ValuesQuantized(linears));
  if (!is_enough) return TooFewQuantized(linears);
  return audience;
}

}  // namespace mxq::checkpoint
