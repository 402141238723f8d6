#include "mxq/client/python/native/plans.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "mxq/checkpoint/safetensors/tensor.h"
#include "mxq/client/python/native/errors.h"
#include "mxq/kernels/format/scale.h"
#include "mxq/kernels/plan/names.h"

namespace mxq::python {
namespace {

using Sizes = std::vector<int64_t>;

template <typename Enum>
Enum Choose(nb::handle value) {
  if (std::string name; nb::try_cast(value, name)) return OrRaise(Parse<Enum>(name));
  Raise(UnknownValue<Enum>(nb::repr(value).c_str()));
}

Encoding NewEncoding(Sizes shape, Sizes group_rows, nb::handle element, nb::handle direction,
                     nb::handle scale_layout, bool transpose_colwise,
                     std::tuple<int64_t, bool, bool> device_groups) {
  const auto [count, are_ends, is_wide] = device_groups;
  return {.shape = std::move(shape),
          .group_rows = std::move(group_rows),
          .element = Choose<Element>(element),
          .direction = Choose<Direction>(direction),
          .scale_layout = Choose<ScaleLayout>(scale_layout),
          .transpose_colwise = transpose_colwise,
          .device_groups = {count, are_ends, is_wide ? IndexType::kI64 : IndexType::kI32}};
}

// The encoding has the shape of the values.
OwnedPlan PlanQuantize(Encoding encoding, nb::handle dtype, nb::handle rule, nb::handle activation,
                       bool backward, bool dbias, bool row_weights, bool report_errors,
                       nb::handle block) {
  const Fusion fusion = {Choose<Activation>(activation), backward, dbias, row_weights};
  encoding.shape = OrRaise(ShapeAfter(fusion, encoding.shape));
  return {OrRaise(
      Plan::Create(QuantizeSpec{std::move(encoding), Choose<Dtype>(dtype), Choose<ScaleRule>(rule),
                                fusion, report_errors, Choose<ScaleBlock>(block)}))};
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
  module.def(
      "is_gated", [](nb::handle name) { return IsGated(Choose<Activation>(name)); },
      "activation"_a);
  module.def("read_findings", ReadFindings, "statistics"_a);

  nb::class_<Encoding>(module, "Encoding")
      .def(nb::new_(&NewEncoding), "shape"_a, "group_rows"_a, "element"_a.none(),
           "direction"_a.none(), "scale_layout"_a.none(), "transpose_colwise"_a, "device_groups"_a);
  nb::class_<OwnedPlan>(module, "Plan")
      .def_static("quantize", PlanQuantize, "encoding"_a, "dtype"_a.none(), "rule"_a.none(),
                  "activation"_a.none(), "backward"_a, "dbias"_a, "row_weights"_a,
                  "report_errors"_a, "block"_a.none())
      .def_static("dequantize", PlanDequantize, "encoding"_a, "dtype"_a.none())
      .def_static("matmul", PlanMatmul, "a"_a, "b"_a, "dtype"_a.none(), "a_unquantized"_a)
      .def("inputs", [](const OwnedPlan& plan) { return Describe(plan.any().inputs()); })
      .def("outputs", [](const OwnedPlan& plan) { return Describe(plan.any().outputs()); })
      .def("workspace_bytes", [](const OwnedPlan& plan) { return plan.any().workspace_bytes(); })
      .def("group_offsets", GroupOffsets, "part"_a);
}

}  // namespace mxq::python
