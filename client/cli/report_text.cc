#include "mxq/client/cli/report_text.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "absl/strings/str_join.h"
#include "mxq/base/status.h"
#include "mxq/client/cli/units.h"

namespace mxq::cli {
namespace {

using checkpoint::Fact;
using checkpoint::Outcome;
using checkpoint::Report;

constexpr size_t kNamesShown = 3;

std::string Line(const std::string& label, const std::string& text) {
  return absl::StrFormat("%-12s %s\n", label, text);
}

// `"a", "b", "c" and 4 more`.
template <typename Name>
std::string FirstFew(const std::vector<Name>& names) {
  const size_t shown = std::min(names.size(), kNamesShown);
  std::string text =
      absl::StrJoin(names.begin(), names.begin() + shown, ", ",
                    [](std::string* out, const std::string& name) { *out += Quoted(name); });
  if (shown < names.size()) absl::StrAppendFormat(&text, " and %d more", names.size() - shown);
  return text;
}

std::string InBrackets(const std::string& reason) {
  return reason.empty() ? "" : " (" + reason + ")";
}

double PercentOf(const Outcome& outcome, Direction direction) {
  const Statistics& s = outcome.statistics;
  return 100 * (direction == Direction::kColwise ? s.colwise : s.rowwise).RelativeRmsError();
}

std::string TensorLine(const Outcome& outcome) {
  const std::string error =
      outcome.measured ? absl::StrFormat("%6.2f%% ", PercentOf(outcome, *outcome.counted)) : "";
  return Line(NameOf(outcome.action), error + Quoted(outcome.FullName()) + " " +
                                          outcome.tensor.TypeAndShape() +
                                          InBrackets(outcome.reason));
}

std::string FateLines(const Report& report) {
  std::map<std::pair<checkpoint::Action, std::string>, std::vector<std::string>> fates;
  for (const Outcome* outcome : report.tensors) {
    fates[{outcome->action, outcome->reason}].push_back(outcome->FullName());
  }
  std::string text;
  for (const auto& [fate, names] : fates) {
    const bool named = names.size() <= kNamesShown || fate.first == checkpoint::Action::kLossy;
    text += Line(NameOf(fate.first), CountText(names.size(), "tensor") + InBrackets(fate.second) +
                                         (named ? ": " + FirstFew(names) : ""));
  }
  for (const auto& [fate, names] : report.files) {
    if (!names.empty()) {
      text += Line(NameOf(fate), CountText(names.size(), "file") + ": " + FirstFew(names));
    }
  }
  return text;
}

// A product's bytes are no share of its operands', and its time does not follow them.
bool IsProduct(const Report& report) {
  return report.tensors.size() == 1 && report.tensors[0]->action == checkpoint::Action::kMultiplied;
}

std::string ShareText(int64_t part, int64_t whole) {
  if (whole == 0) return "";
  return absl::StrFormat(" (%.1f%%)", 100 * static_cast<double>(part) / static_cast<double>(whole));
}

std::string SizeLine(const Report& report) {
  const auto [input, output] = report.file_bytes.value_or(
      checkpoint::Sizes{report.total.input_bytes, report.total.output_bytes});
  if (report.facts.contains(Fact::kKind)) {  // Of an inspection.
    return Line("size", SizeText(input) + ", for " + SizeText(output) + ShareText(input, output));
  }
  const std::string share = IsProduct(report) ? "" : ShareText(output, input);
  return Line("size", SizeText(input) + " -> " + SizeText(output) + share);
}

std::string ErrorLines(const Report& report, Direction direction) {
  const Statistics& statistics = report.total.statistics;
  const DirectionStatistics& total =
      direction == Direction::kRowwise ? statistics.rowwise : statistics.colwise;
  const auto percent = [&](const Outcome* outcome) { return PercentOf(*outcome, direction); };
  std::string text =
      Line("error", absl::StrFormat("%.2f%% relative RMS, %s; %d clipped, %d flushed to zero",
                                    percent(&report.total), NameOf(direction), total.clipped_values,
                                    total.flushed_values));
  std::vector<const Outcome*> worst = report.tensors;
  std::erase_if(worst, [&](const Outcome* outcome) { return percent(outcome) == 0; });
  std::ranges::stable_sort(worst, std::greater(), percent);
  for (size_t i = 0; i < std::min(worst.size(), kNamesShown); ++i) {
    text += Line(i == 0 ? "  worst" : "",
                 absl::StrFormat("%.2f%% %s", percent(worst[i]), Quoted(worst[i]->FullName())));
  }
  return text;
}

// Paths and the model's type are the user's text.
std::string FactLine(Fact fact, const std::string& value) {
  if (fact == Fact::kFingerprint) return "";
  if (fact == Fact::kOutput) return Line("wrote", Quoted(value));
  const bool is_users = fact == Fact::kPath || fact == Fact::kBase || fact == Fact::kModelType ||
                        fact == Fact::kCalibration;
  return Line(NameOf(fact), is_users ? Quoted(value) : value);
}

// These may come from a table or a report that the user has brought.
std::string EngineLines(const std::vector<checkpoint::LoadingEngine>& engines) {
  std::string text;
  for (const auto& [name, version, gpus] : engines) {
    const std::string quoted = Quoted(absl::StrFormat("%s %s, on %s", name, version, gpus));
    text += Line(text.empty() ? "loads in" : "", quoted.substr(1, quoted.size() - 2));
  }
  return text.empty() ? Line("loads in", "no engine that mxq has seen") : text;
}

}  // namespace

std::string ReportText(const Report& report, Detail detail) {
  std::string text;
  if (detail == Detail::kEveryTensor) {
    for (const Outcome* outcome : report.tensors) text += TensorLine(*outcome);
    text += "\n";
  }
  for (const auto& [key, value] : report.facts) text += FactLine(key, value);
  if (report.engines) text += EngineLines(*report.engines);
  text += FateLines(report) + SizeLine(report);
  if (report.bits)
    text += Line("bits", absl::StrFormat("%.2f a quantized weight, with its scales", *report.bits));
  if (report.total.measured) {
    if (HasRowwise(*report.total.counted)) text += ErrorLines(report, Direction::kRowwise);
    if (HasColwise(*report.total.counted)) text += ErrorLines(report, Direction::kColwise);
  }
  for (const auto& [yardstick, error] : report.errors) {
    const bool is_update = yardstick == checkpoint::Yardstick::kUpdate;
    text += Line("error", absl::StrFormat("%.2f%% of %s", 100 * error.RelativeRmsError(),
                                          is_update ? "the update" : "the Adam step"));
  }
  if (!report.seconds) return text;
  if (IsProduct(report)) return text + Line("time", absl::StrFormat("%.2f s", *report.seconds));
  return text + Line("throughput", absl::StrFormat("%s of input, in %.2f s",
                                                   RateText(report.timed_bytes, *report.seconds),
                                                   *report.seconds));
}

}  // namespace mxq::cli
