// A GPU, against a device-to-device copy. Launches are replayed from a graph, and rotate through
// enough buffers to defeat the L2 cache.

#include <cmath>
#include <functional>

#include "mxq/base/status.h"
#include "mxq/engine/devices/cpu_device.h"
#include "mxq/engine/devices/open_device.h"
#include "mxq/kernels/gpu/launch.h"
#include "mxq/kernels/plan/names.h"
#include "mxq/tests/bench/bench.h"

#define MXQ_CALL(name, ...) MXQ_RETURN_IF_ERROR(gpu::ToStatus(MXQ_GPU(name)(__VA_ARGS__), #name))

namespace mxq::bench {
namespace {

constexpr int kRounds = 4;  // Through all the buffers, in one replay.

// The seconds of one `enqueue(set, stream)` in each replay but the first.
absl::StatusOr<std::vector<double>> Replay(
    int64_t sets, const std::function<absl::Status(int64_t, gpu::Stream)>& enqueue) {
  gpu::Stream stream = nullptr;
  MXQ_GPU(Graph_t) graph = nullptr;
  MXQ_GPU(GraphExec_t) replay = nullptr;
  MXQ_CALL(StreamCreate, &stream);
  MXQ_CALL(StreamBeginCapture, stream, MXQ_GPU(StreamCaptureModeGlobal));
  for (int64_t i = 0; i < kRounds * sets; ++i) MXQ_RETURN_IF_ERROR(enqueue(i % sets, stream));
  MXQ_CALL(StreamEndCapture, stream, &graph);
  MXQ_CALL(GraphInstantiateWithFlags, &replay, graph, 0);

  gpu::Event marks[kRepeats + 1];
  for (gpu::Event& mark : marks) MXQ_CALL(EventCreate, &mark);
  for (gpu::Event mark : marks) {
    MXQ_CALL(GraphLaunch, replay, stream);
    MXQ_CALL(EventRecord, mark, stream);
  }
  MXQ_CALL(StreamSynchronize, stream);
  std::vector<double> seconds;
  for (int i = 0; i < kRepeats; ++i) {
    float milliseconds = 0;
    MXQ_CALL(EventElapsedTime, &milliseconds, marks[i], marks[i + 1]);
    seconds.push_back(milliseconds / 1e3 / (kRounds * sets));
  }
  for (gpu::Event mark : marks) MXQ_CALL(EventDestroy, mark);
  MXQ_CALL(GraphExecDestroy, replay);
  MXQ_CALL(GraphDestroy, graph);
  MXQ_CALL(StreamDestroy, stream);
  return seconds;
}

// Two back ends may differ in the last bits of an exponential or a sum.
absl::Status CompareFused(const Plan& plan, Part part, const test::Bytes& got,
                          const test::Bytes& want) {
  int64_t wrong = 0;
  int64_t allowed = 0;
  if (part == Part::kDbias || part == Part::kRowWeightsGradient) {
    const auto sums = reference::DecodeValues(Dtype::kF32, got);
    const auto wanted = reference::DecodeValues(Dtype::kF32, want);
    for (size_t i = 0; i < sums.size(); ++i) {
      wrong += !(std::abs(sums[i] - wanted[i]) <=
                 1e-6 * (part == Part::kDbias ? plan.rows() : plan.cols()));
    }
  } else {
    for (size_t i = 0; i < got.size(); ++i) wrong += got[i] != want[i];
    if (plan.spec().fusion.activation != Activation::kNone) allowed = std::ssize(got) / 10'000;
  }
  if (wrong <= allowed) return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat("%d items of %s are wrong", wrong, NameOf(part)));
}

class GpuTimer final : public Timer {
 public:
  GpuTimer(std::unique_ptr<Device> device, gpu::Codecs codecs, int64_t rotation_bytes)
      : device_(std::move(device)), codecs_(std::move(codecs)), rotation_bytes_(rotation_bytes) {}

  std::string description() const override {
    const DeviceInfo info = device_->info();
    return info.name + ": " + info.description + (info.warning.empty() ? "" : "; " + info.warning);
  }

  absl::StatusOr<double> Ceiling() override {
    constexpr int64_t kBytes = 128 << 20;
    const int64_t sets = SetsFor(2 * kBytes);
    MXQ_ASSIGN_OR_RETURN(const Memory from,
                         Replicate(test::Gaussian(Dtype::kBf16, kBytes / 2, 1), sets));
    MXQ_ASSIGN_OR_RETURN(const Memory to, device_->Allocate(sets * kBytes));
    MXQ_ASSIGN_OR_RETURN(const auto seconds, Replay(sets, [&](int64_t set, gpu::Stream stream) {
                           MXQ_CALL(MemcpyAsync, to.get() + set * kBytes, from.get() + set * kBytes,
                                    kBytes, MXQ_GPU(MemcpyDeviceToDevice), stream);
                           return absl::OkStatus();
                         }));
    return 2 * kBytes / Median(seconds);
  }

  int64_t BytesOf(const Plan& plan) const override {
    return plan.input_bytes() + plan.output_bytes();
  }

  absl::StatusOr<Timing> Time(const Plan& plan, const test::Parts& inputs) override {
    const int64_t sets = SetsFor(BytesOf(plan));
    PerPart<Memory> memory;
    for (const Part part : plan.inputs()) {
      MXQ_ASSIGN_OR_RETURN(memory[part], Replicate(inputs[part], sets));
    }
    Timing timing;
    for (const Part part : plan.outputs()) {
      timing.output.parts[part].assign(plan.bytes(part), 0xFF);
      MXQ_ASSIGN_OR_RETURN(memory[part], Replicate(timing.output.parts[part], sets));
    }
    MXQ_ASSIGN_OR_RETURN(const Memory workspace, device_->Allocate(plan.workspace_bytes()));
    MXQ_ASSIGN_OR_RETURN(const Memory statistics, Replicate(test::Bytes(sizeof(Statistics)), 1));

    const auto in_set = [&](Part part, int64_t set) {
      return memory[part].get() + set * StrideOf(plan.bytes(part));
    };
    MXQ_ASSIGN_OR_RETURN(timing.seconds, Replay(sets, [&](int64_t set, gpu::Stream stream) {
                           Buffers buffers = {
                               .workspace = workspace.get(),
                               .statistics = reinterpret_cast<Statistics*>(statistics.get())};
                           for (const Part part : plan.inputs()) {
                             buffers.inputs[part] = in_set(part, set);
                           }
                           for (const Part part : plan.outputs()) {
                             buffers.outputs[part] = in_set(part, set);
                           }
                           return gpu::Launch(plan, buffers, stream, codecs_);
                         }));
    for (const Part part : plan.outputs()) {
      MXQ_CALL(Memcpy, timing.output.parts[part].data(), in_set(part, sets - 1), plan.bytes(part),
               MXQ_GPU(MemcpyDeviceToHost));
    }
    return timing;
  }

  // Against the CPU back end, as the oracle would take minutes.
  absl::Status Check(const Plan& plan, const test::Parts& inputs,
                     const test::Result& output) override {
    MXQ_ASSIGN_OR_RETURN(const test::Result want, test::GuardedRun(*cpu_, plan, inputs));
    for (const Part part : plan.outputs()) {
      if (output.parts[part] == want.parts[part]) continue;
      MXQ_RETURN_IF_ERROR(CompareFused(plan, part, output.parts[part], want.parts[part]));
    }
    return absl::OkStatus();
  }

 private:
  int64_t SetsFor(int64_t bytes) const {
    return std::max<int64_t>(2, CeilDiv(rotation_bytes_, bytes));
  }
  static int64_t StrideOf(int64_t bytes) { return RoundUp(bytes, 512); }

  absl::StatusOr<Memory> Replicate(const test::Bytes& bytes, int64_t sets) {
    const int64_t stride = StrideOf(std::ssize(bytes));
    MXQ_ASSIGN_OR_RETURN(Memory memory, device_->Allocate(sets * stride));
    MXQ_CALL(Memcpy, memory.get(), bytes.data(), bytes.size(), MXQ_GPU(MemcpyHostToDevice));
    for (int64_t set = 1; set < sets; ++set) {
      MXQ_CALL(Memcpy, memory.get() + set * stride, memory.get(), bytes.size(),
               MXQ_GPU(MemcpyDeviceToDevice));
    }
    return memory;
  }

  const std::unique_ptr<Device> device_;
  const gpu::Codecs codecs_;
  const int64_t rotation_bytes_;
  const std::unique_ptr<Device> cpu_ = cpu::OpenDevice();
};

}  // namespace

absl::StatusOr<std::unique_ptr<Timer>> NewGpuTimer(const std::string& device,
                                                   int64_t rotation_bytes) {
  MXQ_ASSIGN_OR_RETURN(std::unique_ptr<Device> opened, OpenDevice(device));
  MXQ_ASSIGN_OR_RETURN(gpu::Codecs codecs, gpu::Codecs::Choose());
  return std::make_unique<GpuTimer>(std::move(opened), std::move(codecs), rotation_bytes);
}

}  // namespace mxq::bench
