// The kernels' launchers. Their arguments are plain data, so no .cu file sees a Plan or Abseil.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/activation.h"
#include "mxq/kernels/format/group.h"
#include "mxq/kernels/format/product.h"
#include "mxq/kernels/format/scale.h"
#include "mxq/kernels/format/statistics.h"
#include "mxq/kernels/gpu/runtime.h"

namespace mxq::gpu {

// The consecutive values of a row that one thread handles.
inline constexpr int kLaneValues = 8;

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
  int32_t row_gap;  // The values between the end of a row and the start of the next.
};

// How a plan that is not plain divides into bands.
struct Bands {
  int64_t count;
  ScaleLayout layout;
  const Group* group_of_band;  // Null if the matrix is one group.
};

// One direction's results. Null if that direction is not wanted.
struct QuantizedParts {
  uint8_t* data;
  uint8_t* scales;
  DirectionStatistics* statistics;  // May be null without a report.
};

enum class FusedStep : uint8_t { kNone, kActivation, kBackward };

struct QuantizeArguments {
  Matrix matrix;
  Bands bands;
  ScaleFormula formula;
  ActivationFormula activation;
  FusedStep step;
  bool report_errors;
  Input values;
  Input activation_input;
  QuantizedParts rowwise;
  QuantizedParts colwise;
  float* band_sums;  // Null without dbias.
};

struct DequantizeArguments {
  Matrix matrix;
  Bands bands;
  bool colwise;
  Input data;
  const uint8_t* scales;
  void* values;
};

// Where the groups are described in device memory. Both are null if there is one group.
struct GroupTables {
  Group* groups;
  Group* group_of_band;  // May be null on its own.
};

struct DbiasArguments {
  int64_t rows;
  int64_t cols;
  ScaleLayout layout;
  int64_t group_count;
  const Group* groups;  // Null if there is one.
  const float* band_sums;
  float* dbias;
};

struct MatmulArguments {
  Product product;
  int most_a_lines;  // In a group.
  int mean_a_lines;  // In the groups that have any.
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

// For all other plans. These need at least one value.
Error QuantizeTiles(const QuantizeArguments& arguments, Stream stream);
Error DequantizeTiles(const DequantizeArguments& arguments, Stream stream);

// These need a product with at least one value. The second needs kHasTensorCores, and e4m3 or e5m2.
Error MultiplyTiles(const Product& product, Stream stream);
namespace tensor_cores {
Error Multiply(const MatmulArguments& arguments, Stream stream);
}  // namespace tensor_cores

// Fills `tables` from `groups` in host memory, which need not outlive the call.
Error DescribeGroups(const Group* groups, int64_t count, ScaleLayout layout,
                     const GroupTables& tables, Stream stream);

Error SumBands(const DbiasArguments& arguments, Stream stream);

Error CompareCodecs(const ComparisonArguments& arguments, Stream stream);

}  // namespace mxq::gpu
