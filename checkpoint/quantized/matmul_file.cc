#include "mxq/checkpoint/quantized/matmul_file.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/checkpoint/quantized/dequantize_file.h"
#include "mxq/checkpoint/tasks/transfer.h"

namespace mxq::checkpoint {
namespace {

constexpr char kProductName[] = "product";
constexpr char kProductKey[] = "mxq.product";

struct OperandFile {
  std::string file;  // Quoted, for errors.
  QuantizedParts tensor;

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

absl::StatusOr<OperandFile> OpenOperand(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(Safetensors file, OpenSafetensors(path));
  const std::string context = ContextOf(file);
  MXQ_ASSIGN_OR_RETURN(QuantizedParts tensor, WithContext(TakeOnlyTensor(file), context));
  return OperandFile{Quoted(path.native()), std::move(tensor)};
}

absl::StatusOr<Direction> ChooseDirection(const OperandFile& a, const OperandFile& b,
                                          std::optional<Direction> asked) {
  if (!asked) {
    for (const Direction direction : {Direction::kRowwise, Direction::kColwise}) {
      if (a.Has(direction) && b.Has(direction)) return direction;
    }
    return InvalidArgument(
        "%s has only %s parts and %s only %s ones; quantize both with the same --direction", a.file,
        NameOf(a.available()), b.file, NameOf(b.available()));
  }
  for (const OperandFile* operand : {&a, &b}) {
    if (operand->Has(*asked)) continue;
    return InvalidArgument("%s has only %s parts; quantize it with --direction %s or both",
                           operand->file, NameOf(operand->available()), NameOf(*asked));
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
  if (a.groups() == 1) {
    return absl::StrFormat("; quantize %s with --groups, giving the rows for each expert", a.file);
  }
  return absl::StrFormat("; quantize %s with --groups, giving %d equal counts", b.file, a.groups());
}

absl::StatusOr<MatmulPlan> Fit(const OperandFile& a, const OperandFile& b,
                               const MatmulOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const Direction direction, ChooseDirection(a, b, options.direction));
  absl::StatusOr<MatmulPlan> plan =
      MatmulPlan::Create({a.In(direction), b.In(direction), options.dtype});
  if (plan.ok()) return plan;
  return InvalidArgument("%s%s", plan.status().message(), Hint(a, b, direction));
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
                .reason = NameOf(plan.direction()),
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
  MXQ_ASSIGN_OR_RETURN(const OperandFile first, OpenOperand(a));
  MXQ_ASSIGN_OR_RETURN(const OperandFile second, OpenOperand(b));
  MXQ_ASSIGN_OR_RETURN(const MatmulPlan plan, Fit(first, second, options));
  const PerMatmulInput<View> inputs = {
      first.tensor.parts.at(plan.a().data_part()), first.tensor.parts.at(plan.a().scales_part()),
      second.tensor.parts.at(plan.b().data_part()), second.tensor.parts.at(plan.b().scales_part())};
  FilePlan file = {.tasks = {ProductTask(plan, inputs)}};
  MarkForPyTorch(file.metadata);
  file.metadata[kProductKey] = "1";
  return file;
}

}  // namespace mxq::checkpoint
