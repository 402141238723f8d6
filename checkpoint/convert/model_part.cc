#include "mxq/checkpoint/convert/model_part.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "mxq/base/status.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

struct Shard {
  Path name;
  int64_t bytes = 0;
};

// Equal ones stay in the order of their names, so that every machine sees the same list.
std::vector<Shard> LargestFirst(const std::map<Path, FilePlan>& plans) {
  std::vector<Shard> shards;
  for (const auto& [name, plan] : plans) {
    Shard& shard = shards.emplace_back(Shard{.name = name});
    for (const Task& task : plan.tasks) shard.bytes += task.input_bytes;
  }
  std::ranges::stable_sort(shards, std::greater(), &Shard::bytes);
  return shards;
}

}  // namespace

absl::StatusOr<ModelPart> ModelPart::Parse(const std::string& text) {
  ModelPart part;
  if (RE2::FullMatch(text, R"((\d+)/(\d+))", &part.index, &part.count) && part.index < part.count) {
    return part;
  }
  return InvalidArgument("expected I/N with I from 0 to N-1, such as 0/4, not %s", Quoted(text));
}

std::string ModelPart::Text() const { return absl::StrFormat("%d/%d", index, count); }

std::set<Path> ModelPart::Choose(const std::map<Path, FilePlan>& shards) const {
  std::vector<int64_t> loads(std::min<size_t>(count, shards.size()));
  std::set<Path> chosen;
  for (const Shard& shard : LargestFirst(shards)) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += shard.bytes;
    if (lightest - loads.begin() == index) chosen.insert(shard.name);
  }
  return chosen;
}

}  // namespace mxq::checkpoint
