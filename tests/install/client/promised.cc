// Every promised name of the client, as a program would use it. This is only compiled. Add to it,
// but change nothing: what stops compiling here breaks someone's program.

#include <mxq/client/cpp/remote.h>

#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <vector>

namespace promised {

using Bytes = std::span<const std::byte>;
using Room = std::span<std::byte>;
using std::chrono::seconds;

auto Enums() {
  using enum mxq::Dtype;
  using enum mxq::Element;
  using enum mxq::ScaleRule;
  using enum mxq::Direction;
  using enum mxq::ScaleLayout;
  using enum mxq::Activation;
  using enum mxq::Part;
  using enum mxq::MatmulInput;
  using enum mxq::Operation;
  return std::tuple(std::tuple(kBf16, kF16, kF32), std::tuple(kE4M3, kE5M2, kE4M3Fnuz, kE5M2Fnuz),
                    std::tuple(kRceil, kFloor, kCeil, kEven, kCompressedTensors),
                    std::tuple(kRowwise, kColwise, kBoth), std::tuple(kCompact, kSwizzled, kGfx950),
                    std::tuple(kNone, kGelu, kQgelu, kSilu, kRelu, kSrelu),
                    std::tuple(kValues, kActivationInput, kRowwiseData, kRowwiseScales),
                    std::tuple(kColwiseData, kColwiseScales, kDbias),
                    std::tuple(kAData, kAScales, kBData, kBScales),
                    std::tuple(kQuantize, kDequantize));
}

auto MoeEnums() {
  using enum mxq::Activation;
  using enum mxq::ScaleBlock;
  using enum mxq::IndexType;
  using enum mxq::Format;
  using enum mxq::Part;
  using enum mxq::MatmulInput;
  return std::tuple(std::tuple(kSwiglu, kGeglu, kSwigluOss), std::tuple(k1x32, k32x32),
                    std::tuple(kI32, kI64), std::tuple(kRowWeights, kRowWeightsGradient, kGroups),
                    kMxfp8, kAGroups);
}

auto Constants() {
  return std::tuple(mxq::kBlockSize, mxq::kMaxRank, mxq::kMaxValues, mxq::kMaxGroups,
                    mxq::kMaxTiledRows, mxq::kMaxTiledCols, mxq::kMatmulInputs, mxq::Version());
}

auto Plans() {
  const mxq::Encoding encoding = {
      .shape = {217, 64}, .group_rows = {217}, .element = {}, .direction = {}, .scale_layout = {}};
  const mxq::Fusion fusion = {.activation = {}, .backward = false, .dbias = true};
  return std::tuple(
      mxq::Plan::Create(mxq::QuantizeSpec{
          .encoding = encoding, .dtype = {}, .rule = {}, .fusion = fusion, .report_errors = true}),
      mxq::Plan::Create(mxq::DequantizeSpec{.encoding = encoding, .dtype = {}}),
      mxq::MatmulPlan::Create({.a = encoding, .b = encoding, .dtype = {}}));
}

auto MoePlans() {
  const mxq::DeviceGroups groups = {.count = 8, .are_ends = true, .type = {}};
  const mxq::Encoding tokens = {
      .shape = {217, 64}, .format = {}, .transpose_colwise = false, .device_groups = groups};
  const mxq::Encoding weights = {.shape = {8, 64, 32},
                                 .group_rows = std::vector<int64_t>(8, 64),
                                 .direction = mxq::Direction::kColwise,
                                 .transpose_colwise = true};
  const mxq::Fusion fusion = {.activation = mxq::Activation::kSwiglu, .row_weights = true};
  return std::tuple(
      mxq::Plan::Create(mxq::QuantizeSpec{.encoding = tokens, .fusion = fusion}),
      mxq::Plan::Create(mxq::QuantizeSpec{.encoding = weights, .block = mxq::ScaleBlock::k32x32}),
      mxq::MatmulPlan::Create({.a = tokens, .b = weights, .a_unquantized = true}));
}

auto MoeCalls(mxq::Client& client, const mxq::MatmulPlan& plan, Bytes groups,
              const mxq::Statistics& statistics) {
  return std::tuple(client.Matmul(plan.spec(), {.groups = groups}), plan.inputs(),
                    statistics.wrong_groups, mxq::kMaxRowStride);
}

auto Sizes(const mxq::Plan& plan, mxq::Part part) {
  return std::tuple(plan.operation(), plan.spec(), plan.encoding(), plan.rows(), plan.cols(),
                    plan.inputs(), plan.outputs(), plan.bytes(part), plan.input_bytes(),
                    plan.output_bytes(), plan.workspace_bytes(), plan.GroupOffsets(part));
}

auto Sizes(const mxq::MatmulPlan& plan, const mxq::OperandPlan& operand, mxq::Part part) {
  return std::tuple(plan.a(), plan.b(), plan.dtype(), plan.direction(), plan.spec(),
                    plan.product_shape(), plan.product_values(), plan.product_bytes(),
                    plan.input_bytes(), plan.workspace_bytes(), operand.encoding(), operand.rows(),
                    operand.cols(), operand.data_bytes(), operand.scales_bytes(),
                    operand.GroupOffsets(part));
}

auto Results(const mxq::QuantizedTensor& tensor, const mxq::ResidentOutputs& resident) {
  const mxq::DirectionStatistics& errors = tensor.statistics.rowwise;
  return std::tuple(tensor.encoding, tensor.parts[mxq::Part::kDbias], resident.names,
                    resident.statistics.colwise, resident.statistics.nonfinite_blocks(),
                    errors.nonfinite_blocks, errors.sum_squares, errors.sum_squared_error,
                    errors.max_abs_error, errors.clipped_values, errors.flushed_values,
                    errors.RelativeRmsError());
}

auto Descriptions(const mxq::ServerInfo& server, const mxq::TensorInfo& tensor) {
  const mxq::DeviceInfo& device = server.devices.front();
  const mxq::Limits& limits = server.limits;
  return std::tuple(
      std::tuple(server.version, server.features, server.instance),
      std::tuple(device.name, device.description, device.memory_bytes, device.staging_limit_bytes,
                 device.resident_limit_bytes, device.warning),
      std::tuple(limits.max_rank, limits.max_values, limits.max_groups, limits.max_tiled_rows,
                 limits.max_tiled_cols, limits.max_request_bytes, limits.max_unary_response_bytes,
                 limits.max_scales_ahead_bytes, limits.max_spec_bytes, limits.max_streams,
                 limits.max_queued_calls, limits.max_queue_seconds, limits.max_idle_seconds,
                 limits.max_resident_tensors, limits.max_ttl_seconds),
      std::tuple(tensor.name, tensor.size_bytes, tensor.device, tensor.ttl_seconds));
}

auto Connect() {
  return mxq::NewRemoteClient({.servers = {"127.0.0.1:50051"},
                               .connections = 1,
                               .tls = mxq::TlsOptions{.ca = "", .cert = "", .key = ""},
                               .token_file = "",
                               .connect_timeout = seconds(1),
                               .retry_time = seconds(1),
                               .timeout = seconds(1),
                               .on_setback = [](const absl::Status&) {}});
}

auto Calls(mxq::RemoteClient& client, const mxq::Plan& plan, Bytes bytes) {
  const mxq::CallOptions options = {.deadline = mxq::CallOptions::Clock::now(), .stop = {}};
  const mxq::Source source = [](mxq::Part, int64_t, Room) { return absl::OkStatus(); };
  const mxq::Sink sink = [](mxq::Part, int64_t, Bytes) { return absl::OkStatus(); };
  return std::tuple(client.GetInfo(), client.CheckHealth(options), client.OpenTensors(),
                    client.Quantize(plan.spec(), bytes, bytes, options),
                    client.Dequantize({plan.encoding()}, bytes, bytes, options),
                    client.Run(plan, source, sink, options),
                    client.Run(plan, mxq::InputBytes(), mxq::OutputBytes(), options),
                    options.Check());
}

auto Calls(mxq::Client& client, const mxq::MatmulPlan& plan, const std::vector<std::byte>& part) {
  const mxq::MatmulBytes inputs = {
      .a_data = part, .a_scales = part, .b_data = part, .b_scales = part};
  const mxq::MatmulSource source = [](mxq::MatmulInput, int64_t, Room) { return absl::OkStatus(); };
  const mxq::ProductSink sink = [](int64_t, Bytes) { return absl::OkStatus(); };
  return std::tuple(client.Matmul(plan.spec(), inputs, {}), client.Run(plan, inputs, Room(), {}),
                    client.Run(plan, source, sink, {}));
}

auto Calls(const mxq::TensorClient& tensors, const mxq::Plan& plan, const mxq::MatmulPlan& matmul) {
  const mxq::Placement placement = {.device = "cpu", .ttl_seconds = 1};
  const mxq::TensorClient::Filler fill = [](int64_t, Room) { return absl::OkStatus(); };
  const mxq::TensorClient::Taker take = [](int64_t, Bytes) { return absl::OkStatus(); };
  return std::tuple(tensors.Write(Bytes(), placement, {}), tensors.Write(1, fill, placement, {}),
                    tensors.Read("", 0, Room(), {}), tensors.Read("", 0, 1, take, {}),
                    tensors.Get("", {}), tensors.Delete("", {}),
                    tensors.Run(plan, mxq::PerPart<std::string>(), 1, {}),
                    tensors.Run(matmul, mxq::PerMatmulInput<std::string>(), 1, {}));
}

}  // namespace promised
