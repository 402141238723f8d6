#include "mxq/checkpoint/quantized/matmul_file.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/checkpoint/quantized/dequantize_file.h"
#include "mxq/checkpoint/safetensors/file_kind.h"
#include "mxq/checkpoint/tasks/transfer.h"
#include "mxq/kernels/plan/operand.h"

namespace mxq::checkpoint {
namespace {

constexpr char kProductName[] = "product";
constexpr char kProductKey[] = "mxq.product";

struct OperandFile {
  std::string file;  // Quoted, for errors.
  QuantizedParts tensor;

  bool unquantized() const { return tensor.parts.contains(Part::kValues); }
  Direction available() const { return tensor.made_by.encoding.direction; }
  bool Has(Direction direction) const {
    return available() == direction || available() == Direction::kBoth;
  }

  Encoding In(Direction direction) const {
    Encoding encoding = tensor.made_by.encoding;
    encoding.direction = direction;
    return encoding;
  }

  int64_t groups() const {
    return std::max<int64_t>(std::ssize(tensor.made_by.encoding.group_rows), 1);
  }
};

absl::StatusOr<QuantizedParts> TakeOnlyTensor(Safetensors& file) {
  MXQ_ASSIGN_OR_RETURN(std::vector<QuantizedParts> tensors, TakeQuantized(file));
  if (tensors.size() == 1) return std::move(tensors.front());
  if (tensors.empty()) return InvalidArgument("it holds no quantized tensor; matmul needs one");
  return InvalidArgument("it holds %d quantized tensors (%s, %s%s); matmul needs one in each file",
                         tensors.size(), Quoted(tensors[0].name), Quoted(tensors[1].name),
                         tensors.size() > 2 ? " and more" : "");
}

absl::StatusOr<OperandFile> OpenOperand(const Path& path, bool may_be_unquantized) {
  MXQ_ASSIGN_OR_RETURN(Safetensors file, OpenSafetensors(path));
  if (may_be_unquantized && !IsQuantized(file) && file.tensors.size() == 1) {
    if (const StoredTensor& only = file.tensors.begin()->second; only.type == StoredType::kBf16) {
      MXQ_RETURN_IF_ERROR(CheckNotCompressed(file));
      OperandFile operand = {Quoted(path.native())};
      operand.tensor.made_by.encoding.shape = only.shape;
      operand.tensor.parts[Part::kValues] = ViewOf(only);
      return operand;
    }
  }
  const std::string context = ContextOf(file);
  MXQ_ASSIGN_OR_RETURN(QuantizedParts tensor, WithContext(TakeOnlyTensor(file), context));
  return OperandFile{Quoted(path.native()), std::move(tensor)};
}

Direction DirectionOfA(MatmulForm form) {
  return form == MatmulForm::kColwise ? Direction::kColwise : Direction::kRowwise;
}
Direction DirectionOfB(MatmulForm form) {
  return form == MatmulForm::kRowwise ? Direction::kRowwise : Direction::kColwise;
}

absl::StatusOr<MatmulForm> ChooseForm(const OperandFile& a, const OperandFile& b,
                                      std::optional<MatmulForm> asked) {
  if (!asked) {
    for (const MatmulForm form : {MatmulForm::kRowwise, MatmulForm::kColwise}) {
      if (a.Has(DirectionOfA(form)) && b.Has(DirectionOfB(form))) return form;
    }
    return InvalidArgument(
        "%s has only %s parts and %s only %s ones; quantize both with the same --direction, or "
        "see --direction mixed",
        a.file, NameOf(a.available()), b.file, NameOf(b.available()));
  }
  for (const auto& [operand, direction] :
       {std::pair(&a, DirectionOfA(*asked)), std::pair(&b, DirectionOfB(*asked))}) {
    if (operand->Has(direction)) continue;
    return InvalidArgument("%s has only %s parts; quantize it with --direction %s or both",
                           operand->file, NameOf(operand->available()), NameOf(direction));
  }
  return *asked;
}

// The likely cure for operands that do not fit, if there is one.
std::string Hint(const OperandFile& a, const OperandFile& b, Direction direction) {
  constexpr Direction kColwise = Direction::kColwise;
  if (direction == kColwise) {
    const bool same_rows = Plan::Create(DequantizeSpec{a.In(kColwise)})->rows() ==
                           Plan::Create(DequantizeSpec{b.In(kColwise)})->rows();
    return same_rows && a.In(kColwise).group_rows != b.In(kColwise).group_rows
               ? "; quantize both with the same --groups"
               : "";
  }
  if (a.Has(kColwise) && b.Has(kColwise) &&
      MatmulPlan::Create({a.In(kColwise), b.In(kColwise)}).ok()) {
    return "; they fit with --direction colwise";
  }
  const std::vector<int64_t> b_shape = b.In(direction).shape;
  if (a.In(direction).shape.back() != b_shape.back() || a.groups() == b.groups()) return "";
  if (b_shape.size() > 2 && b_shape.front() == a.groups()) {
    return absl::StrFormat("; quantize %s with --groups leading", b.file);
  }
  if (a.unquantized()) return "; give --groups the rows for each expert";
  if (a.groups() == 1) {
    return absl::StrFormat("; quantize %s with --groups, giving the rows for each expert", a.file);
  }
  return absl::StrFormat("; quantize %s with --groups, giving %d equal counts", b.file, a.groups());
}

absl::StatusOr<MatmulPlan> Fit(const OperandFile& a, const OperandFile& b,
                               const MatmulOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const MatmulForm form, ChooseForm(a, b, options.form));
  absl::StatusOr<MatmulPlan> plan = MatmulPlan::Create(
      {a.In(DirectionOfA(form)), b.In(DirectionOfB(form)), options.dtype, a.unquantized()});
  if (plan.ok()) return plan;
  return InvalidArgument("%s%s", plan.status().message(),
                         form == MatmulForm::kMixed ? "" : Hint(a, b, DirectionOfA(form)));
}

absl::Status Multiply(Worker& worker, const MatmulPlan& plan, const PerMatmulInput<View>& inputs,
                      const StoredTensor& product) {
  const MatmulSource source = [&](MatmulInput input, int64_t at, std::span<std::byte> into) {
    return inputs[input].read(at, into);
  };
  const ProductSink sink = [&](int64_t at, std::span<const std::byte> bytes) {
    MXQ_RETURN_IF_ERROR(product.Write(at, bytes));
    return worker.Reach(static_cast<double>(at + std::ssize(bytes)) /
                        static_cast<double>(product.bytes));
  };
  return worker.client().Run(plan, source, sink);
}

Task ProductTask(const MatmulPlan& plan, const PerMatmulInput<View>& inputs) {
  const TensorHeader header = HeaderOfPart(plan.product(), Part::kValues, kProductName);
  Task task = {{.tensor = header,
                .action = Action::kMultiplied,
                .reason = plan.direction() == plan.b().encoding().direction
                              ? NameOf(plan.direction())
                              : NameOf(MatmulForm::kMixed),
                .input_bytes = plan.input_bytes(),
                .output_bytes = plan.product_bytes()}};
  task.outputs = {{header}};
  task.cut = [plan, inputs](Task& placed) {
    return Steps{[=, &placed](Worker& worker) -> absl::StatusOr<Statistics> {
      MXQ_RETURN_IF_ERROR(Multiply(worker, plan, inputs, placed.outputs.front()));
      return Statistics();
    }};
  };
  return task;
}

}  // namespace

absl::StatusOr<FilePlan> PlanMatmul(const Path& a, const Path& b, const MatmulOptions& options) {
  MXQ_ASSIGN_OR_RETURN(OperandFile first, OpenOperand(a, /*may_be_unquantized=*/true));
  MXQ_ASSIGN_OR_RETURN(const OperandFile second, OpenOperand(b, /*may_be_unquantized=*/false));
  if (first.unquantized()) {
    first.tensor.made_by.encoding.group_rows = options.group_rows;
  } else if (!options.group_rows.empty()) {
    return InvalidArgument("%s has groups of its own; --groups is for a file of bf16 values",
                           first.file);
  }
  MXQ_ASSIGN_OR_RETURN(const MatmulPlan plan, Fit(first, second, options));
  PerMatmulInput<View> inputs;
  for (const MatmulInput input : plan.inputs()) {
    const Operand operand = OperandOf(plan, input);
    inputs[input] =
        (operand.tensor == &plan.a().parts() ? first : second).tensor.parts.at(operand.part);
  }
  FilePlan file = {.tasks = {ProductTask(plan, inputs)}};
  MarkForPyTorch(file.metadata);
  file.metadata[kProductKey] = "1";
  return file;
}

}  // namespace mxq::checkpoint
