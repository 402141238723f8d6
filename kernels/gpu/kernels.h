// The kernels' launchers. Their arguments are plain data, so no .cu file sees a Plan or Abseil.
#pragma once

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/format/activation.h"
#include "mxq/kernels/format/fp4_scale.h"
#include "mxq/kernels/format/group.h"
#include "mxq/kernels/format/product.h"
#include "mxq/kernels/format/scale.h"
#include "mxq/kernels/format/scale_places.h"
#include "mxq/kernels/format/statistics.h"
#include "mxq/kernels/format/tail.h"
#include "mxq/kernels/gpu/runtime.h"
#include "mxq/kernels/gpu/work.h"

namespace mxq::gpu {

struct Matrix {
  int64_t rows;
  int64_t cols;
  int64_t rowwise_blocks;
  ElementFormat format;
  Dtype dtype;
  bool hardware_codec;
  // Each row of values starts at a multiple of 16 bytes, and each row of codes at one of 8.
  bool aligned;
};

// Values or codes to read.
struct Input {
  const void* first;
  int64_t row_stride;  // It fits 32 bits, unless the plan is plain.
};

// How a plan that is not plain is shared out.
struct Work {
  Cut cut;
  GroupTable table;
  int64_t most_units;
  StripShape strips;  // Where a unit is a row of those.
};

// One direction's results. Null if that direction is not wanted.
struct QuantizedParts {
  uint8_t* data;
  uint8_t* scales;
  DirectionStatistics* statistics;  // May be null without a report.
};

enum class FusedStep : uint8_t {
  kNone,
  kActivation,
  kBackward,
  kGated,
  kGatedBackward,
  kPairedBackward,  // The same, where a tile of each half comes from one read of their inputs.
  kOss,
  kOssBackward
};

struct QuantizeArguments {
  Matrix matrix;
  Work work;
  ScaleFormula formula;
  ActivationFormula activation;
  FusedStep step;
  bool report_errors;
  bool may_clip;  // Under this formula.
  bool square_blocks;
  bool transposes;  // The colwise data.
  Input values;
  Input activation_input;
  const float* row_weights;  // May be null.
  QuantizedParts rowwise;
  QuantizedParts colwise;
  float* band_sums;      // Null without dbias.
  float* gradient_sums;  // Null without a gradient of the row weights.
  // The rest is for other formats than MXFP8.
  ScalePlaces places;
  Fp4Scaler scaler;
  FloatScaler float_scaler;
  const float* tensor_scales;   // Null unless the format has them.
  const float* column_weights;  // May be null.
  uint32_t* maxima;  // If set, the kernel only raises these fp32 bits, one for each group.
};

struct DequantizeArguments {
  Matrix matrix;
  Work work;  // For MXFP8, in units of kBlockSize rows.
  bool colwise;
  bool transposed;
  Input data;
  const uint8_t* scales;
  void* values;
  // The rest is for other formats than MXFP8.
  ScalePlaces places;
  ScaleType scale_type;
  const float* tensor_scales;  // Null unless the format has them.
};

// One value for each group.
struct MaximaArguments {
  uint32_t* maxima;
  int count;
};

struct PlacingArguments {
  GroupTable table;  // To fill.
  Cut cut;
  int32_t rows;
  GroupNumbers numbers;    // For device groups.
  Tails tails;             // To clear.
  Statistics* statistics;  // May be null.
};

// The last step of dbias, or of the gradient of row weights.
struct SumArguments {
  int64_t rows;
  int64_t cols;
  ScaleLayout layout;
  GroupTable table;
  const float* terms;
  float* sums;
};

// Starts as all zero.
struct Comparison {
  uint64_t integer_checksum;  // Of all that the integer codec gave.
  bool has_instructions;
  bool differs;
};

struct ComparisonArguments {
  ElementFormat format;
  Comparison* comparison;
};

// For plain plans, which are a list of blocks. These need at least one value.
Error QuantizeBlocks(const QuantizeArguments& arguments, Stream stream);
Error DequantizeBlocks(const DequantizeArguments& arguments, Stream stream);

// For all other plans in MXFP8. These need at least one value.
Error QuantizeTiles(const QuantizeArguments& arguments, Stream stream);
Error QuantizeGatedTiles(const QuantizeArguments& arguments, Stream stream);
Error DequantizeTiles(const DequantizeArguments& arguments, Stream stream);

// FP4 with free blocks, and any other. These need at least one value.
Error QuantizeFp4Strips(const QuantizeArguments& arguments, Stream stream);
Error QuantizeFp4Tiles(const QuantizeArguments& arguments, Stream stream);

// Before and after either of those has looked for maxima.
Error ClearMaxima(const MaximaArguments& arguments, Stream stream);
Error MakeTensorScales(const MaximaArguments& arguments, Stream stream);

// A unit is as tall as a block. It needs at least one scale.
Error QuantizeFloatScaled(const QuantizeArguments& arguments, Stream stream);

// Every format but MXFP8, in slots of 16 bytes of values. It needs at least one value.
Error DequantizeStrips(const DequantizeArguments& arguments, Stream stream);

// Calls `function` with whether the lines of `a`, and those of `b`, run down, as constants.
template <typename Function>
auto DispatchOrders(const Product& product, const Function& function) {
  if (product.a.lines_run_down()) return function(std::true_type(), std::true_type());
  return product.b.lines_run_down() ? function(std::false_type(), std::true_type())
                                    : function(std::false_type(), std::false_type());
}

// For `bands` bands of kBandRows. It needs a product with at least one value.
Error MultiplyTiles(const Product& product, int64_t bands, Stream stream);

// Fills the table: from device groups, or else from `groups`, which need not outlive the call.
Error PlaceGroups(const PlacingArguments& arguments, const Group* groups, Stream stream);

Error SumBands(const SumArguments& arguments, Stream stream);
Error SumGradientRuns(const SumArguments& arguments, Stream stream);

Error CompareCodecs(const ComparisonArguments& arguments, Stream stream);

}  // namespace mxq::gpu
