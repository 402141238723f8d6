#include "mxq/client/cpp/client.h"

#include <algorithm>
#include <utility>

#include "mxq/kernels/plan/status.h"

namespace mxq {
namespace {

absl::StatusOr<Statistics> RunInMemory(Client& client, const Plan& plan,
                                       std::span<const std::byte> first,
                                       std::span<const std::byte> second,
                                       PerPart<std::vector<std::byte>>& outputs) {
  MXQ_RETURN_IF_ERROR(plan.CheckBytes(plan.inputs().front(), std::ssize(first)));
  MXQ_RETURN_IF_ERROR(plan.CheckBytes(plan.second_input(), std::ssize(second)));
  for (const Part part : plan.outputs()) outputs[part].reserve(plan.bytes(part));
  return client.Run(
      plan,
      [&](Part part, int64_t offset, std::span<std::byte> into) {
        const std::span<const std::byte> input = part == plan.second_input() ? second : first;
        std::ranges::copy(input.subspan(offset, into.size()), into.begin());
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
  QuantizedTensor tensor = {.encoding = plan.encoding()};
  MXQ_ASSIGN_OR_RETURN(tensor.statistics,
                       RunInMemory(*this, plan, values, activation_input, tensor.parts));
  return tensor;
}

absl::StatusOr<std::vector<std::byte>> Client::Dequantize(const DequantizeSpec& spec,
                                                          std::span<const std::byte> data,
                                                          std::span<const std::byte> scales) {
  MXQ_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(spec));
  PerPart<std::vector<std::byte>> outputs;
  MXQ_RETURN_IF_ERROR(RunInMemory(*this, plan, data, scales, outputs).status());
  return std::move(outputs[Part::kValues]);
}

}  // namespace mxq
