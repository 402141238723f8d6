// The fixture that runs a test on every back end.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "mxq/tests/harness/compare.h"

#define MXQ_EXPECT_OK(status) EXPECT_EQ(status, absl::OkStatus())
#define MXQ_ASSERT_OK(status) ASSERT_EQ(status, absl::OkStatus())

// Declares `Suite` as a BackendTest over `backends`.
// NOLINTBEGIN(bugprone-macro-parentheses): `Suite` is a name.
#define MXQ_BACKEND_SUITE(Suite, backends)                         \
  using Suite = ::mxq::test::BackendTest;                          \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(backends), \
                           testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

namespace mxq::test {

struct Backend {
  std::string name;
  std::string device;
  std::function<absl::StatusOr<std::unique_ptr<Device>>()> open;
  bool may_be_absent = false;

  friend void PrintTo(const Backend& backend, std::ostream* out) { *out << backend.name; }
};

// In a test of the emulator, these two give its settings. Elsewhere:

// The CPU and a GPU. The GPU's tests are skipped if there is none, unless $MXQ_TEST_DEVICE names
// one.
std::vector<Backend> Devices();

// Those, with the CPU once for each instruction set, and the GPU with its integer codec too.
std::vector<Backend> DevicesAndTargets();

template <typename Spec = QuantizeSpec>
Plan MakePlan(Spec spec) {
  return Plan::Create(std::move(spec)).value();
}

class BackendTest : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override;

  // A failed launch fails the test, and gives an empty result.
  Result Launch(const Plan& plan, const Parts& inputs, Skew skew = {}) const;

  void ExpectConforms(const Plan& plan, const Parts& inputs, Skew skew = {}) const;

  // On seeded input: `spec`, and dequantize for each of its directions.
  void ExpectBothWaysConform(const QuantizeSpec& spec, Skew skew = {});

  std::shared_ptr<Device> device_;

 private:
  uint64_t seed_ = 0;
};

}  // namespace mxq::test
