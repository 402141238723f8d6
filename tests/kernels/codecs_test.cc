// The choice between a GPU's FP8 instructions and its integer codec.

#include <gmock/gmock.h>

#include <algorithm>
#include <vector>

#include "mxq/tests/harness/backend_test.h"

namespace mxq::test {
namespace {

MXQ_BACKEND_SUITE(Instructions, std::vector{Devices().back()});

// Those before sm_89 and gfx942. Any other must have FP8 instructions, the emulated ones too.
constexpr const char* kGpusWithoutInstructions =
    "NVIDIA (RTX )?A[0-9]|RTX [23]0[5-9]0|Tesla|MI[12][0-9][0-9]";

// Were they to fail it, the other tests would pass on the integer codec, and hide that.
TEST_P(Instructions, PassTheirCheck) {
  const std::vector<Backend> backends = DevicesAndTargets();
  const auto integer = std::ranges::find_if(
      backends, [](const Backend& backend) { return backend.name.ends_with("_integer"); });
  ASSERT_TRUE(integer != backends.end());
  // Told to use none of its instructions, a GPU names all that it has.
  const auto without = integer->open();
  MXQ_ASSERT_OK(without.status());
  if ((*without)->info().warning.empty()) {
    ASSERT_THAT(device_->info().description, testing::ContainsRegex(kGpusWithoutInstructions))
        << "mxq uses no FP8 instructions on a GPU that is not known to lack them";
    GTEST_SKIP() << "this GPU has no FP8 instructions";
  }
  EXPECT_EQ(device_->info().warning, "");
}

}  // namespace
}  // namespace mxq::test
