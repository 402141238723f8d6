#include <algorithm>
#include <functional>
#include <map>

#include "absl/strings/str_join.h"
#include "mxq/client/cli/report.h"
#include "mxq/client/cli/units.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::cli {
namespace {

using checkpoint::Task;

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

std::string TensorLines(const std::vector<const Task*>& tasks) {
  std::map<std::string, uint64_t> computed;
  std::map<std::string, std::vector<std::string>> copied;
  for (const Task* task : tasks) {
    if (task->plan) {
      ++computed[ActionOf(*task)];
    } else {
      copied[task->copy_reason].push_back(task->name);
    }
  }
  std::string text;
  for (const auto& [action, count] : computed) text += Line(action, CountText(count, "tensor"));
  for (const auto& [reason, names] : copied) {
    const std::string count = CountText(names.size(), "tensor");
    text += Line("copied", names.size() > kNamesShown
                               ? absl::StrFormat("%s (%s)", count, reason)
                               : absl::StrFormat("%s (%s): %s", count, reason, FirstFew(names)));
  }
  return text;
}

std::string FileLines(const checkpoint::SideFiles& files) {
  std::string text;
  if (!files.copied.empty()) text += Line("copied", CountText(files.copied.size(), "other file"));
  if (!files.omitted.empty()) text += Line("omitted", FirstFew(files.omitted));
  return text;
}

std::string SizeLine(const Report& report) {
  std::string text = SizeText(report.input_bytes) + " -> " + SizeText(report.output_bytes);
  if (report.input_bytes > 0) {
    absl::StrAppendFormat(
        &text, " (%.1f%%)",
        100 * static_cast<double>(report.output_bytes) / static_cast<double>(report.input_bytes));
  }
  return Line("size", text);
}

std::string ErrorLines(const Report& report, Direction direction) {
  const auto of = direction == Direction::kRowwise ? &Statistics::rowwise : &Statistics::colwise;
  const auto percent = [&](const Statistics& s) { return 100 * (s.*of).RelativeRmsError(); };
  const DirectionStatistics& total = report.statistics.*of;
  std::string text =
      Line("error", absl::StrFormat("%.2f%% relative RMS, %s; %d clipped, %d flushed to zero",
                                    percent(report.statistics), NameOf(direction),
                                    total.clipped_values, total.flushed_values));
  std::vector<const Task*> worst = report.tasks;
  std::erase_if(worst, [](const Task* task) { return !task->plan; });
  std::ranges::stable_sort(worst, std::greater(),
                           [&](const Task* task) { return percent(task->statistics); });
  for (size_t i = 0; i < std::min(worst.size(), kNamesShown); ++i) {
    text +=
        Line(i == 0 ? "  worst" : "",
             absl::StrFormat("%.2f%% %s", percent(worst[i]->statistics), Quoted(worst[i]->name)));
  }
  return text;
}

}  // namespace

std::string ReportText(const Report& report) {
  std::string text = Line("wrote", Quoted(report.output)) + TensorLines(report.tasks);
  if (report.side_files) text += FileLines(*report.side_files);
  text += SizeLine(report);
  if (const QuantizeSpec* spec = report.quantize_spec(); spec != nullptr && spec->report_errors) {
    if (HasRowwise(spec->encoding.direction)) text += ErrorLines(report, Direction::kRowwise);
    if (HasColwise(spec->encoding.direction)) text += ErrorLines(report, Direction::kColwise);
  }
  return text + Line("throughput",
                     absl::StrFormat("%s of input, in %.2f s",
                                     RateText(report.input_bytes, report.seconds), report.seconds));
}

}  // namespace mxq::cli
