#include "mxq/client/cli/group_rows.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "mxq/base/status.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq::cli {

absl::StatusOr<std::vector<int64_t>> ParseGroupRows(const std::string& text) {
  constexpr size_t kMaxShown = 40;
  std::vector<int64_t> group_rows;
  for (const auto word : absl::StrSplit(text, absl::ByAnyChar(",[] \t\r\n"), absl::SkipEmpty())) {
    int64_t rows = 0;
    if (!absl::SimpleAtoi(word, &rows) || rows < 0) {
      return InvalidArgument("%s is not a number of rows",
                             Quoted(std::string(word.substr(0, kMaxShown))));
    }
    if (std::ssize(group_rows) == kMaxGroups) {
      return InvalidArgument("there are too many groups; the limit is %d", kMaxGroups);
    }
    group_rows.push_back(rows);
  }
  if (group_rows.empty()) return InvalidArgument("expected at least one number of rows");
  return group_rows;
}

absl::StatusOr<std::vector<int64_t>> ParseGroupEnds(const std::string& text) {
  MXQ_ASSIGN_OR_RETURN(std::vector<int64_t> rows, ParseGroupRows(text));
  if (const auto early = std::ranges::is_sorted_until(rows); early != rows.end()) {
    return InvalidArgument("a group ends at row %d, before it starts at %d", early[0], early[-1]);
  }
  std::adjacent_difference(rows.begin(), rows.end(), rows.begin());
  return rows;
}

}  // namespace mxq::cli
