// Launch, for a grouped product.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "mxq/base/status.h"
#include "mxq/kernels/gpu/kernels.h"
#include "mxq/kernels/gpu/launch.h"
#include "mxq/kernels/gpu/launch_groups.h"
#include "mxq/kernels/gpu/matmul_routes.h"
#include "mxq/kernels/gpu/tensor_cores/launchers.h"
#include "mxq/kernels/plan/tails.h"

namespace mxq::gpu {
namespace {

absl::Status Launched(Error error) { return ToStatus(error, "cannot launch a kernel"); }

class Multiplication {
 public:
  Multiplication(const MatmulPlan& plan, const MatmulBuffers& buffers, Stream stream)
      : plan_(plan), buffers_(buffers), stream_(stream), product_(plan.Bind(buffers)) {}

  absl::Status Run() {
    if (plan_.product_bytes() == 0) return Place(kBandRows);
    if constexpr (kHasTensorCores) {
      int blocks = 0;
      const std::optional<SheetsRoute> route = has_scratch() ? RouteBySheets(plan_) : std::nullopt;
      if (route) MXQ_RETURN_IF_ERROR(Launched(tensor_cores::FindSheetBlocks(blocks)));
      if (route && blocks > 0) return RunBySheets(*route, blocks);
      int widest_band = 0;
      MXQ_RETURN_IF_ERROR(Launched(tensor_cores::FindWidestBand(widest_band)));
      if (widest_band > 0) return RunOnChip(RouteOnChip(plan_, widest_band));
    }
    MXQ_RETURN_IF_ERROR(Place(kBandRows));
    return Launched(MultiplyTiles(product_, MostBands(plan_, kBandRows), stream_));
  }

 private:
  bool has_scratch() const { return buffers_.scratch != nullptr; }

  // Gives the product its bands, and has any groups that differ in size described on the device.
  absl::Status Place(int band_lines) {
    product_.band_lines = band_lines;
    if (product_.a.groups == nullptr && !plan_.has_device_groups()) return absl::OkStatus();
    const bool colwise = product_.a.colwise;
    const Plan& a = plan_.a().parts();
    PlacingArguments arguments = {
        .table = TableIn(buffers_.workspace, a),
        .cut = {product_.a.layout, colwise ? tensor_cores::kSheetDepth : band_lines},
        .rows = product_.a.rows,
        .numbers = NumbersOf(a, buffers_.groups),
        .tails = TailsOf(plan_, buffers_),
        .statistics = buffers_.statistics};
    MXQ_RETURN_IF_ERROR(Launched(PlaceGroups(arguments, plan_.a().groups().data(), stream_)));
    product_.a.groups = arguments.table.groups;
    (colwise ? first_sheets_ : product_.first_bands) = arguments.table.first_units;
    if (!colwise) return absl::OkStatus();

    product_.b.groups = product_.a.groups;
    if (product_.b.layout == product_.a.layout) return absl::OkStatus();
    arguments.table =
        TableIn(static_cast<std::byte*>(buffers_.workspace) + plan_.workspace_bytes() / 2, a);
    arguments.cut.layout = product_.b.layout;
    arguments.statistics = nullptr;
    product_.b.groups = arguments.table.groups;
    return Launched(PlaceGroups(arguments, plan_.b().groups().data(), stream_));
  }

  absl::Status RunOnChip(const OnChipRoute& route) {
    MXQ_RETURN_IF_ERROR(Place(route.band_lines));
    return Launched(tensor_cores::MultiplyOnChip({.product = product_,
                                                  .bands = MostBands(plan_, route.band_lines),
                                                  .splits = has_scratch() ? route.splits : 1,
                                                  .shares = static_cast<float*>(buffers_.scratch),
                                                  .product_values = plan_.product_values()},
                                                 stream_));
  }

  absl::Status RunBySheets(const SheetsRoute& route, int blocks) {
    MXQ_RETURN_IF_ERROR(Place(tensor_cores::kSheetLines));
    auto* const sheets = static_cast<std::byte*>(buffers_.scratch);
    tensor_cores::Pass pass = {product_, route.panel_sheets, first_sheets_};
    for (int a = 0; a < route.a.panels; a += route.a.batch) {
      pass.a = {a, std::min(route.a.batch, route.a.panels - a), sheets};
      MXQ_RETURN_IF_ERROR(Launched(DecodePanels(pass, /*of_b=*/false, stream_)));
      for (int b = 0; b < route.b.panels; b += route.b.batch) {
        pass.b = {b, std::min(route.b.batch, route.b.panels - b),
                  sheets + route.a.batch * route.panel_bytes()};
        MXQ_RETURN_IF_ERROR(Launched(DecodePanels(pass, /*of_b=*/true, stream_)));
        MXQ_RETURN_IF_ERROR(Launched(MultiplyPanels(pass, blocks, stream_)));
      }
    }
    return absl::OkStatus();
  }

  const MatmulPlan& plan_;
  const MatmulBuffers& buffers_;
  const Stream stream_;
  Product product_;
  const int32_t* first_sheets_ = nullptr;
};

}  // namespace

int64_t ScratchBytes(const MatmulPlan& plan) {
  if (!kHasTensorCores || plan.product_bytes() == 0) return 0;
  const std::optional<SheetsRoute> by_sheets = RouteBySheets(plan);
  return std::max({by_sheets ? by_sheets->scratch_bytes() : 0,
                   RouteOnChip(plan, tensor_cores::kNarrow).scratch_bytes,
                   RouteOnChip(plan, tensor_cores::kWide).scratch_bytes});
}

// No matmul kernel has a choice of codecs.
absl::Status Launch(const MatmulPlan& plan, const MatmulBuffers& buffers, Stream stream,
                    const Codecs& /*codecs*/) {
  MXQ_RETURN_IF_ERROR(CheckBuffers(plan, buffers));
  return Multiplication(plan, buffers, stream).Run();
}

}  // namespace mxq::gpu
