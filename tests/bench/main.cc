// Times the kernels against a copy on the same device, checks their output, and prints CSV.

#include <malloc.h>

#include <cstdio>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "mxq/kernels/plan/names.h"
#include "mxq/tests/bench/bench.h"

using Names = std::vector<std::string>;

ABSL_FLAG(std::string, device, "cpu", "cpu (one core) or cuda:N");
ABSL_FLAG(Names, modes, mxq::bench::ModeNames(/*only_mxfp8=*/true), "The modes to time");
ABSL_FLAG(Names, shapes, {"8192x8192"}, "The shapes, each ROWSxCOLS");
ABSL_FLAG(Names, dtypes, {"bf16"}, "The types of the unquantized values");
ABSL_FLAG(Names, elements, {"e4m3"}, "The element types");
ABSL_FLAG(uint16_t, rotation_gib, 1, "On a GPU, the memory that launches rotate through");

namespace mxq::bench {
namespace {

absl::StatusOr<std::unique_ptr<Timer>> NewTimer(const std::string& device) {
  if (device == "cpu") return NewCpuTimer();
#ifdef MXQ_GPU_PLATFORM
  if (device != "auto") {
    return NewGpuTimer(device, int64_t{absl::GetFlag(FLAGS_rotation_gib)} << 30);
  }
#endif
  return InvalidArgument("this build cannot time device %s", Quoted(device));
}

absl::StatusOr<Plan> ParseCase(const std::string& mode, const std::string& shape,
                               const std::string& dtype, const std::string& element) {
  const Names sides = absl::StrSplit(shape, 'x');
  uint32_t rows = 0;
  uint32_t cols = 0;
  if (sides.size() != 2 || !absl::SimpleAtoi(sides[0], &rows) ||
      !absl::SimpleAtoi(sides[1], &cols) || rows == 0 || cols == 0) {
    return InvalidArgument("%s is no shape; expected ROWSxCOLS", Quoted(shape));
  }
  MXQ_ASSIGN_OR_RETURN(const Dtype parsed_dtype, Parse<Dtype>(dtype));
  MXQ_ASSIGN_OR_RETURN(const Element parsed_element, Parse<Element>(element));
  return PlanFor(mode, rows, cols, parsed_dtype, parsed_element);
}

absl::Status Measure(Timer& timer, double ceiling, const std::string& mode, const Plan& plan) {
  MXQ_ASSIGN_OR_RETURN(const test::Parts inputs, GaussianInputs(plan));
  MXQ_ASSIGN_OR_RETURN(const Timing timing, timer.Time(plan, inputs));
  if (timer.ceiling_drifts()) {
    MXQ_ASSIGN_OR_RETURN(ceiling, timer.Ceiling());
  }
  MXQ_RETURN_IF_ERROR(WithContext(timer.Check(plan, inputs, timing.output), test::Describe(plan)));
  const double median = Median(timing.seconds);
  const auto [fastest, slowest] = std::ranges::minmax(timing.seconds);
  const double rate = timer.BytesOf(plan) / median;
  absl::PrintF("%s,%dx%d,%s,%s,%.2f,%.1f,%.3f,%.3f\n", mode, plan.rows(), plan.cols(),
               NameOf(plan.spec().dtype), NameOf(plan.encoding().element), median * 1e6, rate / 1e9,
               rate / ceiling, (slowest - fastest) / median);
  std::fflush(stdout);
  return absl::OkStatus();
}

absl::Status Run() {
  MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Timer> timer, NewTimer(absl::GetFlag(FLAGS_device)));
  MXQ_ASSIGN_OR_RETURN(const double ceiling, timer->Ceiling());
  absl::PrintF("# %s; a copy runs at %.1f GB/s\n", timer->description(), ceiling / 1e9);
  absl::PrintF("mode,shape,dtype,element,microseconds,gb_per_second,of_copy,spread\n");
  for (const std::string& shape : absl::GetFlag(FLAGS_shapes)) {
    for (const std::string& dtype : absl::GetFlag(FLAGS_dtypes)) {
      for (const std::string& element : absl::GetFlag(FLAGS_elements)) {
        for (const std::string& mode : absl::GetFlag(FLAGS_modes)) {
          MXQ_ASSIGN_OR_RETURN(const Plan plan, ParseCase(mode, shape, dtype, element));
          MXQ_RETURN_IF_ERROR(Measure(*timer, ceiling, mode, plan));
        }
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace mxq::bench

int main(int argc, char** argv) {
  // Inputs and checks are not timed, but would spend most of a run on page faults.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  absl::SetProgramUsageMessage("times the kernels against a copy; --helpfull lists the flags");
  absl::ParseCommandLine(argc, argv);
  const absl::Status status = mxq::bench::Run();
  if (!status.ok()) absl::FPrintF(stderr, "kernel_bench: %s\n", status.message());
  return status.ok() ? 0 : 1;
}
