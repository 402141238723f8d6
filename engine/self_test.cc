#include "mxq/engine/self_test.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <future>
#include <utility>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/kernels/plan/names.h"

namespace mxq {
namespace {

// One TFLOP/s.
constexpr double kSlowMultiplyAddsPerMillisecond = 5e8;

// A bf16 value that is alone in its block, and what e4m3 with rceil makes of it.
struct Answer {
  uint16_t value;
  uint8_t scale;
  uint8_t code;
  uint16_t restored;
};

constexpr std::array<Answer, 6> kAnswers = {{
    {0x3F80, 119, 0x78, 0x3F80},  // 1
    {0x43FA, 128, 0x78, 0x4400},  // 500 becomes 512.
    {0xC3E0, 127, 0xFE, 0xC3E0},  // -448, the largest code.
    {0x3F88, 119, 0x78, 0x3F80},  // 1.0625, a tie.
    {0x0008, 0, 0x20, 0x0008},    // 2^-130, a subnormal.
    {0x0000, 0, 0x00, 0x0000},
}};

// The answers stand on a square's diagonal, so its rows and its columns are the same blocks.
constexpr int64_t kSide = BlockFormatOf(Format::kMxfp8).block.cols;
constexpr int64_t kOperandBytes = kSide * kSide * sizeof(float);
constexpr int64_t kScratchBytes = 5 * kOperandBytes;  // For the plans with the most operands.

template <typename T>
std::vector<std::byte> Spread(T Answer::* field, int64_t stride) {
  std::vector<std::byte> bytes(((kSide - 1) * stride + 1) * sizeof(T));
  for (int64_t i = 0; i < kSide; ++i) {
    std::memcpy(&bytes[i * stride * sizeof(T)], &(kAnswers[i % kAnswers.size()].*field), sizeof(T));
  }
  return bytes;
}

std::vector<std::byte> KnownBytes(const Plan& plan, Part part) {
  if (IsScales(part)) return Spread(&Answer::scale, 1);
  if (IsData(part)) return Spread(&Answer::code, kSide + 1);
  return Spread(plan.operation() == Operation::kQuantize ? &Answer::value : &Answer::restored,
                kSide + 1);
}

Encoding Square(Direction direction) { return {.shape = {kSide, kSide}, .direction = direction}; }

// An operand of small integers under scales of 1, 2 and 4, so every sum is exact in any order.
struct KnownOperand {
  static constexpr std::array kIntegers = {0, 1, 2, 3, -1};
  static constexpr std::array<uint8_t, 3> kScalesOf1And2And4 = {127, 128, 129};

  Element element;
  std::array<uint8_t, kIntegers.size()> codes;
  int stride;

  // A line is a row if the operand is rowwise, and a column if it is colwise.
  size_t Choice(int line, int k) const {
    return (line * stride + k * (line % 3 + 1)) % codes.size();
  }
  int Exponent(int line) const { return (line + stride) % 3; }
  int Value(int line, int k) const { return kIntegers[Choice(line, k)] * (1 << Exponent(line)); }

  void Write(Direction direction, std::byte* data, std::byte* scales) const {
    for (int line = 0; line < kSide; ++line) {
      scales[line] = std::byte{kScalesOf1And2And4[Exponent(line)]};
      for (int k = 0; k < kSide; ++k) {
        const int64_t at = direction == Direction::kRowwise ? line * kSide + k : k * kSide + line;
        data[at] = std::byte{codes[Choice(line, k)]};
      }
    }
  }
};

constexpr KnownOperand kA = {Element::kE4M3, {0x00, 0x38, 0x40, 0x44, 0xB8}, 1};
constexpr KnownOperand kB = {Element::kE5M2, {0x00, 0x3C, 0x40, 0x42, 0xBC}, 2};

MatmulPlan SquareMatmul(Direction direction) {
  MatmulSpec spec = {Square(direction), Square(direction)};
  spec.a.element = kA.element;
  spec.b.element = kB.element;
  return *MatmulPlan::Create(std::move(spec));
}

absl::Status CheckProduct(Direction direction, const std::byte* product) {
  for (int row = 0; row < kSide; ++row) {
    for (int col = 0; col < kSide; ++col, product += sizeof(float)) {
      int known = 0;
      for (int k = 0; k < kSide; ++k) known += kA.Value(row, k) * kB.Value(col, k);
      float got = 0;
      std::memcpy(&got, product, sizeof(got));
      if (got == static_cast<float>(known)) continue;
      return absl::InternalError(
          absl::StrFormat("value [%d, %d] of the %s product is %g, and should be %d", row, col,
                          NameOf(direction), got, known));
    }
  }
  return absl::OkStatus();
}

}  // namespace

struct SelfTest::Scratch {
  Memory host;
  Memory device;
  // One for each family of kernels.
  std::array<Plan, 4> plans = {*Plan::Create(QuantizeSpec{Square(Direction::kRowwise)}),
                               *Plan::Create(QuantizeSpec{Square(Direction::kBoth)}),
                               *Plan::Create(DequantizeSpec{Square(Direction::kRowwise)}),
                               *Plan::Create(DequantizeSpec{Square(Direction::kColwise)})};
  std::array<MatmulPlan, 2> matmuls = {SquareMatmul(Direction::kRowwise),
                                       SquareMatmul(Direction::kColwise)};
  std::atomic<int64_t> allowed_milliseconds = 0;

  // The outputs go up too, so that the last run's answers cannot pass for this one's.
  void Spoil() const { std::fill_n(host.get(), kScratchBytes, std::byte{0xA5}); }

  std::byte* OnHost(size_t operand) const { return host.get() + operand * kOperandBytes; }
};

absl::StatusOr<SelfTest> SelfTest::Create(Device& device) {
  auto scratch = std::make_shared<Scratch>();
  MXQ_ASSIGN_OR_RETURN(scratch->host, device.AllocatePinned(kScratchBytes));
  MXQ_ASSIGN_OR_RETURN(scratch->device, device.Allocate(kScratchBytes));
  return SelfTest(device, std::move(scratch));
}

SelfTest::SelfTest(Device& device, std::shared_ptr<Scratch> scratch)
    : device_(&device), scratch_(std::move(scratch)) {}

absl::Status SelfTest::Run(std::chrono::seconds patience) {
  for (const Plan& plan : scratch_->plans) MXQ_RETURN_IF_ERROR(TestPlan(plan, patience));
  for (const MatmulPlan& plan : scratch_->matmuls) MXQ_RETURN_IF_ERROR(TestMatmul(plan, patience));
  return absl::OkStatus();
}

std::shared_ptr<const void> SelfTest::AllowFor(const AnyPlan& plan) const {
  if (!plan.compute_bound()) return nullptr;
  const auto time = static_cast<int64_t>(plan.multiply_adds() / kSlowMultiplyAddsPerMillisecond);
  scratch_->allowed_milliseconds += time;
  return {nullptr, [scratch = scratch_, time](auto) { scratch->allowed_milliseconds -= time; }};
}

absl::Status SelfTest::TestPlan(const Plan& plan, std::chrono::seconds patience) {
  scratch_->Spoil();
  size_t operand = 0;
  for (const Part part : plan.inputs()) {
    std::ranges::copy(KnownBytes(plan, part), scratch_->OnHost(operand++));
  }
  MXQ_RETURN_IF_ERROR(RunOnScratch(plan, patience));
  for (const Part part : plan.outputs()) {
    const std::vector<std::byte> known = KnownBytes(plan, part);
    const auto [expected, got] =
        std::mismatch(known.begin(), known.end(), scratch_->OnHost(operand++));
    if (expected == known.end()) continue;
    return absl::InternalError(
        absl::StrFormat("byte %d of %s is 0x%02X, and should be 0x%02X", expected - known.begin(),
                        NameOf(part), std::to_integer<int>(*got), std::to_integer<int>(*expected)));
  }
  return absl::OkStatus();
}

absl::Status SelfTest::TestMatmul(const MatmulPlan& plan, std::chrono::seconds patience) {
  scratch_->Spoil();
  kA.Write(plan.direction(), scratch_->OnHost(0), scratch_->OnHost(1));
  kB.Write(plan.direction(), scratch_->OnHost(2), scratch_->OnHost(3));
  MXQ_RETURN_IF_ERROR(RunOnScratch(plan, patience));
  return CheckProduct(plan.direction(), scratch_->OnHost(4));
}

absl::Status SelfTest::RunOnScratch(const AnyPlan& plan, std::chrono::seconds patience) {
  Job job = {.plan = plan};
  for (size_t i = 0; i < plan.operands().size(); ++i) {
    job.buffers.operands[i] = scratch_->device.get() + i * kOperandBytes;
  }
  job.uploads = {{scratch_->device.get(), scratch_->host.get(), kScratchBytes}};
  job.downloads = {{scratch_->host.get(), scratch_->device.get(), kScratchBytes}};
  const auto promise = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> ended = promise->get_future();
  device_->Submit(std::move(job), [promise, keep = scratch_](const auto& seconds) {
    promise->set_value(seconds.status());
  });
  // Only now does this count all that is ahead of the job.
  const std::chrono::milliseconds allowed(scratch_->allowed_milliseconds);
  patience += std::chrono::ceil<std::chrono::seconds>(allowed);
  if (ended.wait_for(patience) == std::future_status::ready) return ended.get();
  return absl::InternalError(absl::StrFormat("no answer came in %d s", patience.count()));
}

}  // namespace mxq
