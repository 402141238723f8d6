#include "mxq/kernels/plan/info.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "mxq/kernels/plan/build_info.h"
#include "mxq/kernels/plan/names.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq {
namespace {

template <typename Enum>
void AddFeatures(const char* option, std::vector<std::string>& features) {
  for (const char* name : EnumNames<Enum>::kNames) {
    features.push_back(absl::StrCat(option, ":", name));
  }
}

}  // namespace

const char* Version() { return MXQ_VERSION; }

ServerInfo DescribeBuild(std::vector<DeviceInfo> devices) {
  ServerInfo info = {
      .version = Version(),
      .devices = std::move(devices),
      .limits = {.max_rank = kMaxRank,
                 .max_values = kMaxValues,
                 .max_groups = kMaxGroups,
                 .max_tiled_rows = kMaxTiledRows,
                 .max_tiled_cols = kMaxTiledCols},
      .features = {"operation:quantize", "operation:dequantize", "operation:matmul",
                   "encoding:transpose_colwise", "encoding:device_groups", "fusion:row_weights",
                   "matmul:mixed", "matmul:a_unquantized", "search:column_weights"}};
  AddFeatures<Format>("format", info.features);
  AddFeatures<Dtype>("dtype", info.features);
  AddFeatures<Element>("element", info.features);
  AddFeatures<ScaleRule>("rule", info.features);
  AddFeatures<Direction>("direction", info.features);
  AddFeatures<ScaleLayout>("scale_layout", info.features);
  AddFeatures<Activation>("activation", info.features);
  AddFeatures<ScaleBlock>("block", info.features);
  return info;
}

}  // namespace mxq
