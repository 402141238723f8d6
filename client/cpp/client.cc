#include "mxq/client/cpp/client.h"

#include <algorithm>
#include <functional>
#include <new>
#include <utility>

#include "mxq/base/copy.h"
#include "mxq/base/status.h"
#include "mxq/client/cpp/two_passes.h"
#include "mxq/client/cpp/work.h"
#include "mxq/kernels/plan/names.h"
#include "mxq/kernels/plan/operand.h"

namespace mxq {
namespace {

// An output larger than this has left the caches before its caller can read it.
constexpr int64_t kCachedBytes = 16 << 20;

absl::Status CheckInputs(const Plan& plan, const InputBytes& inputs) {
  for (const Part part : plan.inputs()) {
    MXQ_RETURN_IF_ERROR(plan.CheckBytes(part, std::ssize(inputs[part])));
  }
  // An input that goes unread means a spec that is not what its caller thinks.
  if (plan.operation() == Operation::kDequantize) return absl::OkStatus();
  for (const Part part :
       {Part::kActivationInput, Part::kRowWeights, Part::kGroups, Part::kColumnWeights}) {
    MXQ_RETURN_IF_ERROR(plan.CheckBytes(part, std::ssize(inputs[part])));
  }
  if (plan.Reads(Part::kTensorScales) || inputs[Part::kTensorScales].empty())
    return absl::OkStatus();
  return InvalidArgument("got tensor_scales, but the spec does not say that they are given");
}

absl::Status CheckInputs(const MatmulPlan& plan, const MatmulBytes& inputs) {
  for (const MatmulInput input : plan.inputs()) {
    MXQ_RETURN_IF_ERROR(OperandOf(plan, input).CheckBytes(std::ssize(inputs[input])));
  }
  return absl::OkStatus();
}

// `callback`, which fails once `options` say so.
template <typename Callback>
auto Checked(const Callback& callback, const CallOptions& options) {
  return [&callback, &options](auto... arguments) {
    MXQ_RETURN_IF_ERROR(options.Check());
    return callback(arguments...);
  };
}

// Small inputs can ask for an output of any size: a product, or the dbias of empty groups.
absl::StatusOr<std::vector<std::byte>> NewOutput(const char* name, int64_t bytes) {
  try {
    return std::vector<std::byte>(bytes);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("cannot allocate %d bytes for the %s", bytes, name));
  }
}

absl::StatusOr<QuantizedTensor> RunIntoNewMemory(Client& client, const Plan& plan,
                                                 const InputBytes& inputs,
                                                 const CallOptions& options) {
  MXQ_RETURN_IF_ERROR(CheckInputs(plan, inputs));  // Before a wrong shape allocates anything.
  QuantizedTensor result = {.encoding = plan.encoding()};
  OutputBytes outputs;
  for (const Part part : plan.outputs()) {
    MXQ_ASSIGN_OR_RETURN(result.parts[part], NewOutput(NameOf(part), plan.bytes(part)));
    outputs[part] = result.parts[part];
  }
  MXQ_ASSIGN_OR_RETURN(result.statistics, client.Run(plan, inputs, outputs, options));
  return result;
}

}  // namespace

absl::Status CallOptions::Check() const {
  if (stop.stop_requested()) return absl::CancelledError("the call was cancelled");
  if (Clock::now() >= deadline) return absl::DeadlineExceededError("the deadline passed");
  return absl::OkStatus();
}

CallOptions CallOptions::Within(std::optional<std::chrono::milliseconds> timeout) const {
  return {timeout ? std::min(deadline, Clock::now() + *timeout) : deadline, stop, inputs_owner};
}

absl::StatusOr<Statistics> Client::Run(const Plan& plan, const Source& source, const Sink& sink,
                                       const CallOptions& options) {
  return Start(plan, source, sink, /*inputs=*/nullptr, options);
}

absl::StatusOr<Statistics> Client::Run(const Plan& plan, const InputBytes& inputs,
                                       const OutputBytes& outputs, const CallOptions& options) {
  MXQ_RETURN_IF_ERROR(CheckInputs(plan, inputs));
  for (const Part part : plan.outputs()) {
    MXQ_RETURN_IF_ERROR(plan.CheckBytes(part, std::ssize(outputs[part])));
  }
  const Source source = [&](Part part, int64_t offset, std::span<std::byte> into) {
    CopyBytes(inputs[part].subspan(offset, into.size()), into.data());
    return absl::OkStatus();
  };
  const Reuse reuse = plan.output_bytes() > kCachedBytes ? Reuse::kNever : Reuse::kSoon;
  const Sink sink = [&](Part part, int64_t offset, std::span<const std::byte> bytes) {
    CopyBytes(bytes, outputs[part].data() + offset, reuse);
    return absl::OkStatus();
  };
  return Start(plan, source, sink, &inputs, options);
}

absl::StatusOr<QuantizedTensor> Client::Quantize(const QuantizeSpec& spec,
                                                 std::span<const std::byte> values,
                                                 std::span<const std::byte> activation_input,
                                                 const CallOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(spec));
  InputBytes inputs;
  inputs[Part::kValues] = values;
  inputs[Part::kActivationInput] = activation_input;
  return RunIntoNewMemory(*this, plan, inputs, options);
}

absl::StatusOr<std::vector<std::byte>> Client::Dequantize(const DequantizeSpec& spec,
                                                          std::span<const std::byte> data,
                                                          std::span<const std::byte> scales,
                                                          const CallOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(spec));
  InputBytes inputs;
  inputs[plan.inputs().front()] = data;
  inputs[plan.inputs()[1]] = scales;
  MXQ_ASSIGN_OR_RETURN(QuantizedTensor result, RunIntoNewMemory(*this, plan, inputs, options));
  return std::move(result.parts[Part::kValues]);
}

absl::StatusOr<std::vector<std::byte>> Client::Dequantize(const DequantizeSpec& spec,
                                                          const QuantizedTensor& tensor,
                                                          const CallOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(spec));
  InputBytes inputs;
  for (const Part part : plan.inputs()) inputs[part] = tensor.parts[part];
  MXQ_ASSIGN_OR_RETURN(QuantizedTensor result, RunIntoNewMemory(*this, plan, inputs, options));
  return std::move(result.parts[Part::kValues]);
}

absl::Status Client::Run(const MatmulPlan& plan, const MatmulSource& source,
                         const ProductSink& sink, const CallOptions& options) {
  MXQ_RETURN_IF_ERROR(options.Check());
  return Multiply({plan, Checked(source, options), Checked(sink, options), options});
}

absl::Status Client::Run(const MatmulPlan& plan, const MatmulBytes& inputs,
                         std::span<std::byte> product, const CallOptions& options) {
  MXQ_RETURN_IF_ERROR(CheckInputs(plan, inputs));
  MXQ_RETURN_IF_ERROR(ProductOf(plan).CheckBytes(std::ssize(product)));
  const MatmulSource source = [&](MatmulInput input, int64_t offset, std::span<std::byte> into) {
    CopyBytes(inputs[input].subspan(offset, into.size()), into.data());
    return absl::OkStatus();
  };
  const Reuse reuse = plan.product_bytes() > kCachedBytes ? Reuse::kNever : Reuse::kSoon;
  const ProductSink sink = [&](int64_t offset, std::span<const std::byte> bytes) {
    CopyBytes(bytes, product.data() + offset, reuse);
    return absl::OkStatus();
  };
  return Run(plan, source, sink, options);
}

absl::StatusOr<std::vector<std::byte>> Client::Matmul(const MatmulSpec& spec,
                                                      const MatmulBytes& inputs,
                                                      const CallOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const MatmulPlan plan, MatmulPlan::Create(spec));
  MXQ_RETURN_IF_ERROR(CheckInputs(plan, inputs));  // Before a wrong shape allocates anything.
  MXQ_ASSIGN_OR_RETURN(std::vector<std::byte> product, NewOutput("product", plan.product_bytes()));
  MXQ_RETURN_IF_ERROR(Run(plan, inputs, product, options));
  return product;
}

absl::StatusOr<Statistics> Client::Start(const Plan& plan, const Source& source, const Sink& sink,
                                         const InputBytes* inputs, const CallOptions& options) {
  MXQ_RETURN_IF_ERROR(options.Check());
  const Work work = {plan, Checked(source, options), Checked(sink, options), inputs, options};
  if (!NeedsTwoPasses(plan)) return Execute(work);
  return RunInTwoPasses(work, std::bind_front(&Client::Execute, this));
}

}  // namespace mxq
