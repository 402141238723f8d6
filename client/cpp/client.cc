#include "mxq/client/cpp/client.h"

#include <algorithm>
#include <utility>

#include "mxq/kernels/plan/status.h"

namespace mxq {
namespace {

absl::StatusOr<Statistics> RunInMemory(Client& client, const Plan& plan,
                                       const PerPart<std::span<const std::byte>>& inputs,
                                       PerPart<std::vector<std::byte>>& outputs) {
  for (const Part part : plan.inputs()) {
    MXQ_RETURN_IF_ERROR(plan.CheckBytes(part, std::ssize(inputs[part])));
  }
  for (const Part part : plan.outputs()) outputs[part].reserve(plan.bytes(part));
  return client.Run(
      plan,
      [&](Part part, int64_t offset, std::span<std::byte> into) {
        std::ranges::copy(inputs[part].subspan(offset, into.size()), into.begin());
        return absl::OkStatus();
      },
      [&](Part part, int64_t /*offset*/, std::span<const std::byte> bytes) {
        outputs[part].insert(outputs[part].end(), bytes.begin(), bytes.end());
        return absl::OkStatus();
      });
}

}  // namespace

absl::StatusOr<QuantizedTensor> Client::Quantize(const QuantizeSpec& spec,
                                                 std::span<const std::byte> values,
                                                 std::span<const std::byte> activation_input) {
  MXQ_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(spec));
  // RunInMemory would not notice an input that the plan has no use for.
  MXQ_RETURN_IF_ERROR(plan.CheckBytes(Part::kActivationInput, std::ssize(activation_input)));
  PerPart<std::span<const std::byte>> inputs;
  inputs[Part::kValues] = values;
  inputs[Part::kActivationInput] = activation_input;
  QuantizedTensor tensor = {.encoding = plan.encoding()};
  MXQ_ASSIGN_OR_RETURN(tensor.statistics, RunInMemory(*this, plan, inputs, tensor.parts));
  return tensor;
}

absl::StatusOr<std::vector<std::byte>> Client::Dequantize(const DequantizeSpec& spec,
                                                          std::span<const std::byte> data,
                                                          std::span<const std::byte> scales) {
  MXQ_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(spec));
  PerPart<std::span<const std::byte>> inputs;
  inputs[plan.inputs()[0]] = data;
  inputs[plan.inputs()[1]] = scales;
  PerPart<std::vector<std::byte>> outputs;
  MXQ_RETURN_IF_ERROR(RunInMemory(*this, plan, inputs, outputs).status());
  return std::move(outputs[Part::kValues]);
}

}  // namespace mxq
