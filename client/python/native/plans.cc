#include "mxq/client/python/native/plans.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <climits>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "mxq/checkpoint/safetensors/tensor.h"
#include "mxq/client/python/native/errors.h"
#include "mxq/kernels/format/scale.h"
#include "mxq/kernels/plan/names.h"
#include "mxq/kernels/plan/options.h"

namespace mxq::python {
namespace {

using Sizes = std::vector<int64_t>;

template <typename Enum>
Enum Choose(nb::handle value) {
  if (std::string name; nb::try_cast(value, name)) return OrRaise(Parse<Enum>(name));
  Raise(UnknownValue<Enum>(nb::repr(value).c_str()));
}

Encoding NewEncoding(Sizes shape, Sizes group_rows, nb::handle format, nb::handle element,
                     nb::handle direction, nb::handle scale_layout, bool transpose_colwise,
                     std::tuple<int64_t, bool, bool> device_groups) {
  const auto [count, are_ends, is_wide] = device_groups;
  Encoding encoding = {
      .shape = std::move(shape),
      .group_rows = std::move(group_rows),
      .element = element.is_none() ? Element::kE4M3 : Choose<Element>(element),
      .direction = Choose<Direction>(direction),
      .scale_layout = Choose<ScaleLayout>(scale_layout),
      .format = Choose<Format>(format),
      .transpose_colwise = transpose_colwise,
      .device_groups = {count, are_ends, is_wide ? IndexType::kI64 : IndexType::kI32}};
  if (!element.is_none()) OrRaise(CheckNamedElement(encoding));
  return encoding;
}

// The encoding has the shape of the values.
OwnedPlan PlanQuantize(Encoding encoding, nb::handle dtype, nb::handle rule, nb::handle activation,
                       bool backward, bool dbias, bool row_weights, bool report_errors,
                       nb::handle block, bool given_scales, bool column_weights) {
  const Fusion fusion = {Choose<Activation>(activation), backward, dbias, row_weights};
  encoding.shape = OrRaise(ShapeAfter(fusion, encoding.shape));
  return {OrRaise(Plan::Create(
      QuantizeSpec{std::move(encoding), Choose<Dtype>(dtype),
                   rule.is_none() ? ScaleRule::kOfFormat : Choose<ScaleRule>(rule), fusion,
                   report_errors, Choose<ScaleBlock>(block),
                   given_scales ? TensorScales::kGiven : TensorScales::kFound, column_weights}))};
}

OwnedPlan PlanDequantize(const Encoding& encoding, nb::handle dtype) {
  return {OrRaise(Plan::Create(DequantizeSpec{encoding, Choose<Dtype>(dtype)}))};
}

OwnedPlan PlanMatmul(const Encoding& a, const Encoding& b, nb::handle dtype, bool a_unquantized) {
  return {OrRaise(MatmulPlan::Create({a, b, Choose<Dtype>(dtype), a_unquantized}))};
}

// Each one's name, its type as safetensors has it, its shape, and whether its rows may have a
// stride.
auto Describe(std::span<const Operand> operands) {
  std::vector<std::tuple<const char*, const char*, Sizes, bool>> described;
  for (const auto& [name, tensor, part, slot] : operands) {
    described.emplace_back(name, NameOf(checkpoint::StoredTypeOf(tensor->type(part))),
                           tensor->shape(part), IsMatrix(part));
  }
  return described;
}

Sizes GroupOffsets(const OwnedPlan& owned, nb::handle part) {
  return std::get<Plan>(owned.plan).GroupOffsets(Choose<Part>(part));
}

std::vector<std::string> GatedActivations() {
  std::vector<std::string> names;
  for (const char* name : EnumNames<Activation>::kNames) {
    if (IsGated(*Parse<Activation>(name))) names.emplace_back(name);
  }
  return names;
}

// Its rows, its columns or else zero for a whole row, and the values in a byte of data.
std::tuple<int64_t, int64_t, int> BlockOf(nb::handle name) {
  const BlockFormat& format = BlockFormatOf(Choose<Format>(name));
  return {format.block.rows, format.block.cols % kWholeRow, CHAR_BIT / format.element_bits};
}

Findings ReadFindings(const nb::bytes& bytes) {
  Statistics statistics;
  if (bytes.size() != sizeof(statistics)) Raise(InvalidArgument("these are no statistics"));
  std::memcpy(&statistics, bytes.data(), sizeof(statistics));
  return FindingsOf(statistics);
}

}  // namespace

Findings FindingsOf(const Statistics& statistics) {
  const auto of = [](const DirectionStatistics& way) {
    return std::tuple(way.nonfinite_blocks, way.RelativeRmsError(), way.max_abs_error,
                      way.clipped_values, way.flushed_values);
  };
  return {of(statistics.rowwise), of(statistics.colwise)};
}

void BindPlans(nb::module_& module) {
  module.attr("BLOCK_SIZE") = kBlockSize;
  module.attr("MAX_GROUPS") = kMaxGroups;
  module.attr("MAX_ROW_STRIDE") = kMaxRowStride;
  module.attr("NAN_SCALE") = kNanScale;
  module.attr("STATISTICS_BYTES") = sizeof(Statistics);
  module.def(
      "padding_of", [](nb::handle layout) { return PaddingOf(Choose<ScaleLayout>(layout)); },
      "scale_layout"_a.none());
  module.attr("GATED_ACTIVATIONS") = GatedActivations();
  module.def("block_of", BlockOf, "format"_a.none());
  module.def(
      "check_tensor_scale", [](float scale) { OrRaise(CheckTensorScale(scale)); }, "scale"_a);
  module.def("read_findings", ReadFindings, "statistics"_a);

  nb::class_<Encoding>(module, "Encoding")
      .def(nb::new_(&NewEncoding), "shape"_a, "group_rows"_a, "format"_a.none(), "element"_a.none(),
           "direction"_a.none(), "scale_layout"_a.none(), "transpose_colwise"_a, "device_groups"_a);
  nb::class_<OwnedPlan>(module, "Plan")
      .def_static("quantize", PlanQuantize, "encoding"_a, "dtype"_a.none(), "rule"_a.none(),
                  "activation"_a.none(), "backward"_a, "dbias"_a, "row_weights"_a,
                  "report_errors"_a, "block"_a.none(), "given_scales"_a, "column_weights"_a)
      .def_static("dequantize", PlanDequantize, "encoding"_a, "dtype"_a.none())
      .def_static("matmul", PlanMatmul, "a"_a, "b"_a, "dtype"_a.none(), "a_unquantized"_a)
      .def("inputs", [](const OwnedPlan& plan) { return Describe(plan.any().inputs()); })
      .def("outputs", [](const OwnedPlan& plan) { return Describe(plan.any().outputs()); })
      .def("workspace_bytes", [](const OwnedPlan& plan) { return plan.any().workspace_bytes(); })
      .def("group_offsets", GroupOffsets, "part"_a);
}

}  // namespace mxq::python
