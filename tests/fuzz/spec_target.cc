// The input is a run of choices, from which specs are made. Whether each is valid, and the sizes in
// its plan, are worked out again from the documented rules, in numbers that cannot overflow.

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "mxq/kernels/plan/matmul_plan.h"
#include "mxq/kernels/plan/slabs.h"
#include "mxq/proto/mapping.h"
#include "mxq/tests/fuzz/checks.h"
#include "mxq/tests/fuzz/targets.h"

namespace mxq::fuzz {
namespace {

using Wide = __int128;
using Sizes = std::vector<int64_t>;

// Spends the input's bytes, and then zeros.
class Chooser {
 public:
  explicit Chooser(std::string_view input) : rest_(input) {}

  uint8_t Byte() {
    if (rest_.empty()) return 0;
    return std::exchange(rest_, rest_.substr(1)).front();
  }
  int Below(int end) { return Byte() % end; }
  bool Flag() { return Below(2) == 1; }

 private:
  std::string_view rest_;
};

// Mostly small, or next to a power of two.
int64_t AnySize(Chooser& choose) {
  const int kind = choose.Below(8);
  if (kind < 5) return choose.Byte();
  const int64_t power = int64_t{1} << choose.Below(63);
  if (kind < 7) return power + choose.Below(3) - 1;
  return static_cast<int64_t>(static_cast<uint64_t>(power) * choose.Byte());  // Perhaps negative.
}

// It stops growing once it is past every limit.
Wide Product(std::span<const int64_t> sizes, int64_t least = 0) {
  Wide product = 1;
  for (const int64_t size : sizes) {
    product = std::min<Wide>(product * std::max(size, least), INT64_MAX);
  }
  return product;
}

Wide RowsOf(const Sizes& shape) { return Product(std::span(shape).first(shape.size() - 1)); }

// Now and then one that is not known.
template <typename Enum>
Enum AnyOf(Chooser& choose, int values) {
  const int number = choose.Byte();
  return static_cast<Enum>(number < 250 ? number % values : number);
}

Encoding AnyEncoding(Chooser& choose) {
  Encoding encoding = {.element = AnyOf<Element>(choose, 4),
                       .direction = AnyOf<Direction>(choose, 3),
                       .scale_layout = AnyOf<ScaleLayout>(choose, 3)};
  if (choose.Flag())
    encoding = {.scale_layout = encoding.scale_layout, .format = AnyOf<Format>(choose, 5)};
  encoding.shape.resize(std::array{2, 1, 3, 4, 0, kMaxRank, kMaxRank + 1}[choose.Below(7)]);
  for (int64_t& size : encoding.shape) size = AnySize(choose);
  encoding.group_rows.resize(choose.Below(7));
  Wide left = encoding.shape.empty() ? 0 : RowsOf(encoding.shape);
  for (int64_t& rows : encoding.group_rows) left -= rows = AnySize(choose);
  if (choose.Flag()) encoding.group_rows.push_back(static_cast<int64_t>(left));
  return encoding;
}

bool IsFp4(Format format) { return format == Format::kMxfp4 || format == Format::kNvfp4; }

bool IsOffered(const QuantizeSpec& spec) {
  using enum ScaleRule;
  const Format format = spec.encoding.format;
  const ScaleRule rule = spec.rule;
  const bool is_any_rule = rule == kOfFormat;
  if (format == Format::kMxfp8) return is_any_rule || rule <= kCompressedTensors;
  if (format == Format::kMxfp4) return is_any_rule || rule <= kCompressedTensors || rule == kSearch;
  if (format == Format::kNvfp4) return is_any_rule || rule == kNearest || rule == kSearch;
  return format <= Format::kFp8Block && (is_any_rule || rule == kRceil || rule == kCeil) &&
         spec.encoding.scale_layout == ScaleLayout::kCompact && spec.fusion == Fusion{};
}

bool IsValid(const QuantizeSpec& spec) {
  const auto& [shape, groups, element, direction, layout, format, transposed, on_device] =
      spec.encoding;
  const auto known = [](auto value, int values) { return static_cast<int>(value) < values; };
  if (!known(element, 4) || !known(direction, 3) || !known(layout, 3) || !known(spec.dtype, 3) ||
      !IsOffered(spec) || !known(spec.fusion.activation, 9) ||
      (spec.rule == ScaleRule::kCompressedTensors && element != Element::kE4M3) ||
      (spec.fusion.backward && spec.fusion.activation == Activation::kNone) || shape.empty() ||
      shape.size() > 32 || std::ranges::min(shape) < 0 || Product(shape, 1) > Wide{1} << 48) {
    return false;
  }
  if (IsGated(spec.fusion.activation) && spec.fusion.backward && shape.back() % 2 != 0)
    return false;
  Wide grouped = 0;
  for (const int64_t rows : groups) grouped += rows;
  if (!groups.empty() && (std::ranges::min(groups) < 0 || grouped != RowsOf(shape))) return false;
  const bool plain = direction == Direction::kRowwise && layout == ScaleLayout::kCompact &&
                     spec.fusion == Fusion{};
  if (plain && format == Format::kMxfp8) return true;
  return RowsOf(shape) <= 1 << 30 && shape.back() <= int64_t{1}
                                                         << (plain && IsFp4(format) ? 35 : 20);
}

Wide GroupBytes(const QuantizeSpec& spec, Part part, Wide rows) {
  const Wide cols = spec.encoding.shape.back();
  const int unit = std::array{1, 128, 256}[static_cast<int>(spec.encoding.scale_layout)];
  const auto padded = [&](Wide n) { return (n + unit - 1) / unit * unit; };
  const Format format = spec.encoding.format;
  if (part == Part::kTensorScales) return 4;
  if (part == Part::kRowwiseData && IsFp4(format)) return rows * ((cols + 1) / 2);
  if (part == Part::kRowwiseScales) {
    if (format == Format::kFp8Channel) return rows * 4;
    if (format == Format::kFp8Block) return (rows + 127) / 128 * ((cols + 127) / 128) * 4;
    const Wide as_if_32 = format == Format::kNvfp4 ? 2 * cols : cols;
    return padded(rows) * ((padded(as_if_32) + 31) / 32);
  }
  if (part == Part::kColwiseScales) return padded(cols) * ((padded(rows) + 31) / 32);
  if (part == Part::kRowwiseData || part == Part::kColwiseData) return rows * cols;
  if (part == Part::kDbias) return cols * 4;
  const Wide bytes = rows * cols * (spec.dtype == Dtype::kF32 ? 4 : 2);
  if (part != Part::kValues || !IsGated(spec.fusion.activation)) return bytes;
  return spec.fusion.backward ? bytes / 2 : bytes * 2;
}

// Kernels find a group's scales from 32-bit totals of their own.
void CheckOffsets(const Plan& plan, Part part) {
  const Sizes offsets = plan.GroupOffsets(part);
  const ScaleLayout layout = plan.encoding().scale_layout;
  Wide at = 0;
  for (size_t i = 0; const int64_t rows : plan.encoding().group_rows) {
    MXQ_REQUIRE(offsets[i] == at);
    if (!plan.plain() && plan.encoding().format == Format::kMxfp8 && part == Part::kRowwiseScales) {
      MXQ_REQUIRE(plan.groups()[i].RowwiseScalesOffset(layout, plan.cols()) == at);
    } else if (part == Part::kColwiseScales) {
      MXQ_REQUIRE(plan.groups()[i].ColwiseScalesOffset(layout, plan.cols()) == at);
    }
    at += GroupBytes(plan.spec(), part, rows);
    ++i;
  }
  MXQ_REQUIRE(offsets.back() == at && plan.bytes(part) == at);
}

// Slabs stay within their bound and their parts, and together hold every byte.
void CheckSlabs(const Plan& plan, int64_t target_bytes) {
  constexpr int kMaxSlabs = 12;
  PerPart<int64_t> covered;
  SlabCutter cutter(plan, target_bytes);
  for (int count = 0; !cutter.done(); ++count) {
    if (count == kMaxSlabs) return;
    const Slab slab = cutter.Next();
    MXQ_REQUIRE(slab.plan.total_bytes() <= cutter.max_slab_bytes());
    for (const Part part : kAllParts) {
      const Extent& extent = slab.extents[part];
      MXQ_REQUIRE(extent.runs * extent.run_bytes == slab.plan.bytes(part));
      if (slab.plan.bytes(part) == 0) continue;
      MXQ_REQUIRE(extent.offset >= 0 && extent.end() <= plan.bytes(part));
      if (!IsOfGroups(part) || slab.ends_group()) covered[part] += slab.plan.bytes(part);
    }
  }
  if (plan.output_bytes() == 0) return;  // Not even its tensor scales are needed.
  for (const Part part : kAllParts) MXQ_REQUIRE(covered[part] == plan.bytes(part));
}

// The wire's enums start one later, but for the activation.
v1::QuantizeSpec OnTheWire(const QuantizeSpec& spec) {
  v1::QuantizeSpec message;
  v1::Encoding& encoding = *message.mutable_encoding();
  for (const int64_t size : spec.encoding.shape) encoding.add_shape(size);
  for (const int64_t rows : spec.encoding.group_rows) encoding.add_group_rows(rows);
  const auto next = [](auto value) { return static_cast<int>(value) + 1; };
  encoding.set_format(static_cast<v1::Format>(next(spec.encoding.format)));
  if (!IsFp4(spec.encoding.format))
    encoding.set_element(static_cast<v1::Element>(next(spec.encoding.element)));
  encoding.set_direction(static_cast<v1::Direction>(next(spec.encoding.direction)));
  encoding.set_scale_layout(static_cast<v1::ScaleLayout>(next(spec.encoding.scale_layout)));
  message.set_dtype(static_cast<v1::Dtype>(next(spec.dtype)));
  if (spec.rule != ScaleRule::kOfFormat)
    message.set_rule(static_cast<v1::ScaleRule>(next(spec.rule)));
  message.mutable_fusion()->set_activation(static_cast<v1::Activation>(spec.fusion.activation));
  message.mutable_fusion()->set_backward(spec.fusion.backward);
  message.mutable_fusion()->set_dbias(spec.fusion.dbias);
  return message;
}

template <typename Message>
void CheckPlan(const Message& message, bool valid, Chooser& choose) {
  const absl::StatusOr<Plan> plan = PlanOf(message);
  MXQ_REQUIRE(Accepted(plan) == valid);
  if (!valid) return;
  for (const Part part : plan->inputs()) CheckOffsets(*plan, part);
  for (const Part part : plan->outputs()) CheckOffsets(*plan, part);
  CheckSlabs(*plan, int64_t{1} << choose.Below(41));
  Message echoed;
  ToProto(*plan, echoed);
  MXQ_REQUIRE(Must(PlanOf(echoed)).spec() == plan->spec());
}

void FuzzQuantize(Chooser& choose) {
  const QuantizeSpec spec = {
      .encoding = AnyEncoding(choose),
      .dtype = AnyOf<Dtype>(choose, 3),
      .rule = AnyOf<ScaleRule>(choose, 7),
      .fusion = {AnyOf<Activation>(choose, 9), choose.Flag(), choose.Flag()}};
  MXQ_REQUIRE(Accepted(Plan::Create(spec)) == IsValid(spec));
  CheckPlan(OnTheWire(spec), IsValid(spec), choose);
}

bool IsReadable(const Encoding& encoding, Dtype dtype = Dtype::kBf16) {
  return IsValid({encoding, dtype}) && encoding.direction != Direction::kBoth;
}

void FuzzDequantize(Chooser& choose) {
  const QuantizeSpec spec = {AnyEncoding(choose), AnyOf<Dtype>(choose, 3)};
  const v1::QuantizeSpec fields = OnTheWire(spec);
  v1::DequantizeSpec message;
  *message.mutable_encoding() = fields.encoding();
  message.set_dtype(fields.dtype());
  CheckPlan(message, IsReadable(spec.encoding, spec.dtype), choose);
}

// Empty if there is no such product.
Sizes ProductShape(const MatmulSpec& spec) {
  const auto& [a, b, dtype, a_unquantized] = spec;
  const auto is_operand = [](const Encoding& e) {
    return IsReadable(e) && RowsOf(e.shape) <= 1 << 30 && e.shape.back() <= 1 << 20;
  };
  if (!is_operand(a) || !is_operand(b) || a.format != Format::kMxfp8) return {};
  if (b.format != Format::kMxfp8 && !IsFp4(b.format)) return {};
  if (a.direction == Direction::kColwise && (b.direction != a.direction || a_unquantized))
    return {};
  if (dtype != Dtype::kF32 && dtype != Dtype::kBf16) return {};
  const auto groups = [](const Encoding& e) {
    return e.group_rows.empty() ? Sizes{static_cast<int64_t>(RowsOf(e.shape))} : e.group_rows;
  };
  Sizes shape = a.shape;
  if (a.direction != b.direction) {
    shape.back() = b.shape.back();
    if (groups(b) != Sizes(groups(a).size(), a.shape.back())) return {};
  } else if (a.direction == Direction::kRowwise) {
    shape.back() = groups(b).front();
    if (a.shape.back() != b.shape.back()) return {};
    if (groups(b) != Sizes(groups(a).size(), shape.back())) return {};
  } else {
    shape = {std::ssize(groups(a)), a.shape.back(), b.shape.back()};
    if (groups(a) != groups(b)) return {};
  }
  return Product(shape, 1) <= Wide{1} << 48 ? shape : Sizes();
}

void FuzzMatmul(Chooser& choose) {
  MatmulSpec spec = {AnyEncoding(choose), AnyEncoding(choose), AnyOf<Dtype>(choose, 3)};
  if (choose.Flag() && !spec.a.shape.empty()) {  // Chance seldom makes two operands fit.
    const int64_t size = AnySize(choose);
    const size_t groups = std::max<size_t>(spec.a.group_rows.size(), 1);
    if (spec.b.format == Format::kMxfp8) spec.b.direction = spec.a.direction;
    if (spec.a.direction == Direction::kRowwise) {
      spec.b.shape = {static_cast<int64_t>(groups), size, spec.a.shape.back()};
      spec.b.group_rows.assign(groups, size);
    } else {
      spec.b.shape = {static_cast<int64_t>(RowsOf(spec.a.shape)), size};
      spec.b.group_rows = spec.a.group_rows;
    }
  }
  const Sizes shape = ProductShape(spec);
  MXQ_REQUIRE(Accepted(MatmulPlan::Create(spec)) == !shape.empty());
  v1::MatmulSpec message;
  *message.mutable_a() = OnTheWire({spec.a}).encoding();
  *message.mutable_b() = OnTheWire({spec.b}).encoding();
  message.set_dtype(OnTheWire({.dtype = spec.dtype}).dtype());
  const absl::StatusOr<MatmulPlan> plan = PlanOf(message);
  MXQ_REQUIRE(Accepted(plan) == !shape.empty());
  if (!plan.ok()) return;
  MXQ_REQUIRE(plan->product_shape() == shape);
  MXQ_REQUIRE(plan->product_bytes() == Product(shape) * (spec.dtype == Dtype::kF32 ? 4 : 2));
  Wide input_bytes = 0;
  for (const OperandPlan* operand : {&plan->a(), &plan->b()}) {
    for (const int64_t rows : operand->encoding().group_rows) {
      input_bytes += GroupBytes({operand->encoding()}, operand->data_part(), rows) +
                     GroupBytes({operand->encoding()}, operand->scales_part(), rows);
      if (operand->encoding().format == Format::kNvfp4) input_bytes += sizeof(float);
    }
  }
  MXQ_REQUIRE(plan->input_bytes() == input_bytes);
  MXQ_REQUIRE(plan->Bind({}).cols == shape.back());
}

}  // namespace

void FuzzSpec(std::string_view input) {
  Chooser choose(input);
  std::array{FuzzQuantize, FuzzDequantize, FuzzMatmul}[choose.Below(3)](choose);
}

}  // namespace mxq::fuzz
