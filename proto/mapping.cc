#include "mxq/proto/mapping.h"

#include <type_traits>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/kernels/plan/build_info.h"
#include "mxq/kernels/plan/names.h"
#include "mxq/kernels/plan/operand.h"
#include "mxq/kernels/plan/options.h"

namespace mxq {
namespace {

// Wire enums list the same values in the same order, after a zero that stands for the first.
// Activation's first value, none, is that zero.
template <typename Enum>
constexpr int kWireOffset = std::is_same_v<Enum, Activation> ? 0 : 1;

template <typename WireEnum, typename Enum>
WireEnum ToWire(Enum value) {
  return static_cast<WireEnum>(static_cast<int>(value) + kWireOffset<Enum>);
}

template <typename Enum>
absl::Status FromWire(int number, Enum& value) {
  if (number < 0 || number >= std::ssize(EnumNames<Enum>::kNames) + kWireOffset<Enum>) {
    return UnknownValue<Enum>(std::to_string(number));
  }
  value = static_cast<Enum>(number == 0 ? 0 : number - kWireOffset<Enum>);
  return absl::OkStatus();
}

absl::Status FromWire(const v1::Encoding& message, Encoding& encoding) {
  encoding.shape.assign(message.shape().begin(), message.shape().end());
  encoding.group_rows.assign(message.group_rows().begin(), message.group_rows().end());
  MXQ_RETURN_IF_ERROR(FromWire(message.format(), encoding.format));
  MXQ_RETURN_IF_ERROR(FromWire(message.element(), encoding.element));
  if (message.element() != v1::ELEMENT_UNSPECIFIED) {
    MXQ_RETURN_IF_ERROR(CheckNamedElement(encoding));
  }
  MXQ_RETURN_IF_ERROR(FromWire(message.direction(), encoding.direction));
  encoding.transpose_colwise = message.transpose_colwise();
  const v1::DeviceGroups& groups = message.device_groups();
  encoding.device_groups = {groups.count(), groups.are_ends()};
  MXQ_RETURN_IF_ERROR(FromWire(groups.type(), encoding.device_groups.type));
  return FromWire(message.scale_layout(), encoding.scale_layout);
}

void ToProto(const Encoding& encoding, v1::Encoding& message) {
  message.mutable_shape()->Assign(encoding.shape.begin(), encoding.shape.end());
  message.mutable_group_rows()->Assign(encoding.group_rows.begin(), encoding.group_rows.end());
  // The default stays unsaid, since a server from before this field would refuse it.
  if (encoding.format != Format::kMxfp8) message.set_format(ToWire<v1::Format>(encoding.format));
  if (!BlockFormatOf(encoding.format).is_fp4())
    message.set_element(ToWire<v1::Element>(encoding.element));
  message.set_direction(ToWire<v1::Direction>(encoding.direction));
  message.set_scale_layout(ToWire<v1::ScaleLayout>(encoding.scale_layout));
  message.set_transpose_colwise(encoding.transpose_colwise);
  if (const DeviceGroups& groups = encoding.device_groups; groups.count > 0) {
    message.mutable_device_groups()->set_count(groups.count);
    message.mutable_device_groups()->set_are_ends(groups.are_ends);
    message.mutable_device_groups()->set_type(ToWire<v1::IndexType>(groups.type));
  }
}

void DescribePart(const Plan& plan, Part part, v1::PartLayout& layout) {
  const std::vector<int64_t> offsets = plan.GroupOffsets(part);
  layout.set_part(mxq::ToProto(part));
  layout.set_size_bytes(offsets.back());
  layout.mutable_group_offsets()->Assign(offsets.begin(), offsets.end() - 1);
}

template <typename Header>
void FillHeader(const Plan& plan, Header& header) {
  mxq::ToProto(plan, *header.mutable_spec());
  for (const Part part : plan.inputs()) DescribePart(plan, part, *header.add_inputs());
  for (const Part part : plan.outputs()) DescribePart(plan, part, *header.add_outputs());
}

void ToProto(const DirectionStatistics& statistics, bool with_report,
             v1::DirectionStatistics& message) {
  message.set_nonfinite_blocks(statistics.nonfinite_blocks);
  if (!with_report) return;
  v1::ErrorReport& errors = *message.mutable_errors();
  errors.set_sum_squares(statistics.sum_squares);
  errors.set_sum_squared_error(statistics.sum_squared_error);
  errors.set_max_abs_error(statistics.max_abs_error);
  errors.set_clipped_values(statistics.clipped_values);
  errors.set_flushed_values(statistics.flushed_values);
}

DirectionStatistics FromProto(const v1::DirectionStatistics& message) {
  return {.nonfinite_blocks = message.nonfinite_blocks(),
          .sum_squares = message.errors().sum_squares(),
          .sum_squared_error = message.errors().sum_squared_error(),
          .max_abs_error = message.errors().max_abs_error(),
          .clipped_values = message.errors().clipped_values(),
          .flushed_values = message.errors().flushed_values()};
}

const google::protobuf::FieldDescriptor* LimitField(const char* name) {
  return v1::Limits::descriptor()->FindFieldByName(name);
}

}  // namespace

absl::Status RefuseUnknownFields(const google::protobuf::Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  if (const auto& unknown = reflection.GetUnknownFields(message); !unknown.empty()) {
    return InvalidArgument("%s has field %d, which this server (mxq %s) does not know",
                           message.GetTypeName(), unknown.field(0).number(), Version());
  }
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const google::protobuf::FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      MXQ_RETURN_IF_ERROR(RefuseUnknownFields(reflection.GetMessage(message, field)));
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      MXQ_RETURN_IF_ERROR(RefuseUnknownFields(reflection.GetRepeatedMessage(message, field, i)));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Plan> PlanOf(const v1::QuantizeSpec& spec) {
  // Guessing would read fp16 as bf16 without a complaint.
  if (spec.dtype() == v1::DTYPE_UNSPECIFIED) return UnknownValue<Dtype>("(none was given)");
  QuantizeSpec parsed = {.fusion = {.backward = spec.fusion().backward(),
                                    .dbias = spec.fusion().dbias(),
                                    .row_weights = spec.fusion().row_weights()},
                         .report_errors = spec.report_errors(),
                         .column_weights = spec.column_weights()};
  MXQ_RETURN_IF_ERROR(FromWire(spec.encoding(), parsed.encoding));
  MXQ_RETURN_IF_ERROR(FromWire(spec.dtype(), parsed.dtype));
  if (spec.rule() != v1::SCALE_RULE_UNSPECIFIED) {
    MXQ_RETURN_IF_ERROR(FromWire(spec.rule(), parsed.rule));
  }
  MXQ_RETURN_IF_ERROR(FromWire(spec.tensor_scales(), parsed.tensor_scales));
  MXQ_RETURN_IF_ERROR(FromWire(spec.block(), parsed.block));
  MXQ_RETURN_IF_ERROR(FromWire(spec.fusion().activation(), parsed.fusion.activation));
  return Plan::Create(std::move(parsed));
}

absl::StatusOr<Plan> PlanOf(const v1::DequantizeSpec& spec) {
  DequantizeSpec parsed;
  MXQ_RETURN_IF_ERROR(FromWire(spec.encoding(), parsed.encoding));
  MXQ_RETURN_IF_ERROR(FromWire(spec.dtype(), parsed.dtype));
  return Plan::Create(std::move(parsed));
}

absl::StatusOr<MatmulPlan> PlanOf(const v1::MatmulSpec& spec) {
  MatmulSpec parsed = {.a_unquantized = spec.a_unquantized()};
  MXQ_RETURN_IF_ERROR(WithContext(FromWire(spec.a(), parsed.a), "a"));
  MXQ_RETURN_IF_ERROR(WithContext(FromWire(spec.b(), parsed.b), "b"));
  if (spec.dtype() != v1::DTYPE_UNSPECIFIED) {
    MXQ_RETURN_IF_ERROR(FromWire(spec.dtype(), parsed.dtype));
  }
  return MatmulPlan::Create(std::move(parsed));
}

void ToProto(const Plan& plan, v1::QuantizeSpec& spec) {
  ToProto(plan.encoding(), *spec.mutable_encoding());
  spec.set_dtype(ToWire<v1::Dtype>(plan.spec().dtype));
  spec.set_rule(ToWire<v1::ScaleRule>(plan.spec().rule));
  spec.set_report_errors(plan.spec().report_errors);
  spec.set_column_weights(plan.spec().column_weights);
  if (plan.format().has_tensor_scales())
    spec.set_tensor_scales(ToWire<v1::TensorScales>(plan.spec().tensor_scales));
  if (plan.spec().block != ScaleBlock::k1x32) spec.set_block(ToWire<v1::Block>(plan.spec().block));
  if (const Fusion& fusion = plan.spec().fusion; fusion != Fusion{}) {
    spec.mutable_fusion()->set_activation(ToWire<v1::Activation>(fusion.activation));
    spec.mutable_fusion()->set_backward(fusion.backward);
    spec.mutable_fusion()->set_dbias(fusion.dbias);
    spec.mutable_fusion()->set_row_weights(fusion.row_weights);
  }
}

void ToProto(const Plan& plan, v1::DequantizeSpec& spec) {
  ToProto(plan.encoding(), *spec.mutable_encoding());
  spec.set_dtype(ToWire<v1::Dtype>(plan.spec().dtype));
}

void ToProto(const Plan& plan, v1::QuantizeHeader& header) { FillHeader(plan, header); }
void ToProto(const Plan& plan, v1::DequantizeHeader& header) { FillHeader(plan, header); }

void ToProto(const MatmulPlan& plan, v1::MatmulSpec& spec) {
  ToProto(plan.a().encoding(), *spec.mutable_a());
  ToProto(plan.b().encoding(), *spec.mutable_b());
  spec.set_dtype(ToWire<v1::Dtype>(plan.dtype()));
  spec.set_a_unquantized(plan.a().unquantized());
}

void ToProto(const MatmulPlan& plan, v1::MatmulHeader& header) {
  ToProto(plan, *header.mutable_spec());
  for (const MatmulInput input : plan.inputs()) {
    const Operand operand = OperandOf(plan, input);
    const bool is_of_a = operand.tensor == &plan.a().parts();
    DescribePart(*operand.tensor, operand.part,
                 is_of_a ? *header.add_a_inputs() : *header.add_b_inputs());
  }
  header.mutable_product_shape()->Assign(plan.product_shape().begin(), plan.product_shape().end());
  header.set_product_size_bytes(plan.product_bytes());
}

v1::Part ToProto(Part part) { return ToWire<v1::Part>(part); }

absl::StatusOr<Part> FromProto(v1::Part part) {
  if (part == v1::PART_UNSPECIFIED) return UnknownValue<Part>("(none was given)");
  Part parsed{};
  MXQ_RETURN_IF_ERROR(FromWire(part, parsed));
  return parsed;
}

v1::Statistics ToProto(const Statistics& statistics, const QuantizeSpec& spec) {
  v1::Statistics message;
  if (HasRowwise(spec.encoding.direction)) {
    ToProto(statistics.rowwise, spec.report_errors, *message.mutable_rowwise());
  }
  if (HasColwise(spec.encoding.direction)) {
    ToProto(statistics.colwise, spec.report_errors, *message.mutable_colwise());
  }
  return message;
}

Statistics FromProto(const v1::Statistics& statistics) {
  return {.rowwise = FromProto(statistics.rowwise()), .colwise = FromProto(statistics.colwise())};
}

v1::GetServerInfoResponse ToProto(const ServerInfo& info) {
  v1::GetServerInfoResponse response;
  response.set_version(info.version);
  response.set_instance(info.instance);
  response.mutable_features()->Assign(info.features.begin(), info.features.end());
  for (const DeviceInfo& device : info.devices) {
    v1::DeviceInfo& message = *response.add_devices();
    message.set_name(device.name);
    message.set_description(device.description);
    message.set_memory_bytes(device.memory_bytes);
    message.set_staging_limit_bytes(device.staging_limit_bytes);
    message.set_resident_limit_bytes(device.resident_limit_bytes);
    message.set_warning(device.warning);
  }
  for (const auto& [name, limit] : kNamedLimits) {
    v1::Limits::GetReflection()->SetInt64(response.mutable_limits(), LimitField(name),
                                          info.limits.*limit);
  }
  return response;
}

ServerInfo FromProto(const v1::GetServerInfoResponse& response) {
  ServerInfo info = {.version = response.version(),
                     .features = {response.features().begin(), response.features().end()},
                     .instance = response.instance()};
  for (const auto& [name, limit] : kNamedLimits) {
    info.limits.*limit = v1::Limits::GetReflection()->GetInt64(response.limits(), LimitField(name));
  }
  for (const v1::DeviceInfo& device : response.devices()) {
    info.devices.push_back({.name = device.name(),
                            .description = device.description(),
                            .memory_bytes = device.memory_bytes(),
                            .staging_limit_bytes = device.staging_limit_bytes(),
                            .resident_limit_bytes = device.resident_limit_bytes(),
                            .warning = device.warning()});
  }
  return info;
}

v1::TensorInfo ToProto(const TensorInfo& info) {
  v1::TensorInfo tensor;
  tensor.set_name(info.name);
  tensor.set_size_bytes(info.size_bytes);
  tensor.set_device(info.device);
  tensor.set_ttl_seconds(info.ttl_seconds);
  return tensor;
}

TensorInfo FromProto(const v1::TensorInfo& tensor) {
  return {tensor.name(), tensor.size_bytes(), tensor.device(), tensor.ttl_seconds()};
}

}  // namespace mxq
