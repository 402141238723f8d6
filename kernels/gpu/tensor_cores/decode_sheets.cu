// From an operand to its sheets. A thread block makes one, with zeros past the edges of its group.

#include <cstdint>

#include "mxq/kernels/gpu/decode.cuh"
#include "mxq/kernels/gpu/integer_codec.cuh"
#include "mxq/kernels/gpu/tensor_cores/sheets.cuh"

namespace mxq::gpu::tensor_cores {
namespace {

// A thread makes one run of each of eight lines.
constexpr int kThreadLines = kLaneValues;
constexpr int kThreads = kSheetLines / kThreadLines * kLineRuns;

struct SheetPlace {
  int group;
  int first_line;
  int first_depth;
  bool is_needed = true;
};

// Whether the pass has a band of `a` in this group.
MXQ_DEVICE bool IsInPass(const Pass& pass, int group) {
  const auto first_band = [&product = pass.product](int index) {
    return product.first_bands != nullptr ? product.first_bands[index]
                                          : index * product.BandsPerGroup();
  };
  return max(first_band(group), pass.a.first) <
         min(first_band(group + 1), pass.a.first + pass.a.count);
}

template <bool kOfB>
MXQ_DEVICE SheetPlace PlaceOf(const Pass& pass, int panel, int sheet) {
  const Product& product = pass.product;
  if (product.a.colwise) {
    const int group =
        FindGroup(product.group_count, sheet, [&](int i) { return FirstSheetOf(pass, i); });
    return {group, panel * kSheetLines, (sheet - FirstSheetOf(pass, group)) * kSheetDepth};
  }
  if (kOfB) {
    const int group = panel / PanelsOfB(product);
    return {group, panel % PanelsOfB(product) * kSheetLines, sheet * kSheetDepth,
            IsInPass(pass, group)};
  }
  const BandPlace band = product.PlaceOf(panel);
  return {band.group, band.first_line, sheet * kSheetDepth};
}

template <bool kOfB, bool kRunDown>
__global__ void __launch_bounds__(kThreads) DecodeKernel(const Pass pass) {
  const ProductOperand& operand = kOfB ? pass.product.b : pass.product.a;
  const Panels& panels = kOfB ? pass.b : pass.a;
  const int panel = panels.first + blockIdx.x / pass.panel_sheets;
  const int index = blockIdx.x % pass.panel_sheets;
  AwaitEarlierKernels();
  const SheetPlace place = PlaceOf<kOfB>(pass, panel, index);
  const Factor factor = operand.FactorOf(operand.GroupAt(place.group));
  if (!place.is_needed || place.first_line >= factor.lines || place.first_depth >= factor.depth)
    return;

  Sheet& sheet = SheetsIn(pass, panels, panel)[index];
  const int run = threadIdx.x % kLineRuns;
  const int depth = place.first_depth + run * kLaneValues;
  const int first = threadIdx.x / kLineRuns * kThreadLines;
  const int first_line = place.first_line + first;
  const auto count_of = [&](int i) {
    return first_line + i < factor.lines ? factor.depth - depth : 0;
  };
  const auto row_of = [&](int i) { return factor.data + (first_line + i) * factor.row_stride; };
  const auto store = [&](int i, const SheetRun& values) {
    sheet.at(kOfB ? SlotOfBLine(first + i) : first + i, run) = values;
  };

  if (!kOfB && !kRunDown && operand.unquantized) {
#pragma unroll
    for (int i = 0; i < kThreadLines; ++i) {
      store(i, SheetRun::Load<false>(reinterpret_cast<const uint16_t*>(row_of(i)) + depth,
                                     count_of(i)));
    }
    return;
  }
  if (kOfB && !kRunDown && operand.is_fp4()) {
#pragma unroll
    for (int i = 0; i < kThreadLines; ++i)
      store(i, DecodeFp4Run<Dtype::kBf16, kLaneValues>(operand, factor, first_line + i, depth));
    return;
  }
  Codes codes[kThreadLines];
  uint32_t scales[kThreadLines];
#pragma unroll
  for (int i = 0; i < kThreadLines; ++i) {
    codes[i] = kRunDown
                   ? Codes::Load<false>(factor.data + (depth + i) * factor.row_stride + first_line,
                                        depth + i < factor.depth ? factor.lines - first_line : 0)
                   : Codes::Load<false>(row_of(i) + depth, count_of(i));
  }
  // In every layout, eight lines from a multiple of eight have their scales evenly spaced.
  const uint8_t* first_scale = factor.scales + factor.grid.Offset(first_line, depth / kBlockSize);
#pragma unroll
  for (int i = 0; i < kThreadLines; ++i) {
    scales[i] = count_of(i) > 0 ? first_scale[i * factor.grid.LineOffset(1)] : 0;
  }
  if (kRunDown) Transpose(codes);
#pragma unroll
  for (int i = 0; i < kThreadLines; ++i) {
    store(i, Decoder<Dtype::kBf16>::Decode<IntegerCodec>(operand.format, codes[i],
                                                         [&](int) { return scales[i]; }));
  }
}

template <bool kOfB>
Error Launch(const Pass& pass, Stream stream) {
  const bool runs_down = (kOfB ? pass.product.b : pass.product.a).lines_run_down();
  return Enqueue(runs_down ? DecodeKernel<kOfB, true> : DecodeKernel<kOfB, false>,
                 int64_t{(kOfB ? pass.b : pass.a).count} * pass.panel_sheets, kThreads, stream,
                 pass);
}

}  // namespace

Error DecodePanels(const Pass& pass, bool of_b, Stream stream) {
  return of_b ? Launch<true>(pass, stream) : Launch<false>(pass, stream);
}

}  // namespace mxq::gpu::tensor_cores
