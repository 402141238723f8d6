#include "mxq/base/copy.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "mxq/tests/harness/inputs.h"

namespace mxq::test {
namespace {

TEST(CopyBytes, CopiesExactlyItsRangeAtEveryAlignment) {
  const Bytes source = RandomBytes(5000, 1);
  for (const Reuse reuse : {Reuse::kSoon, Reuse::kNever}) {
    for (size_t offset = 0; offset < 64; ++offset) {
      for (const size_t size : {0, 1, 4095, 4096, 4097, 4159, 4900}) {
        const auto from = std::span(source).subspan(offset * 7 % 64, size);
        Bytes expected(source.size(), 0xA5);
        Bytes got = expected;
        std::ranges::copy(from, &expected[offset]);
        CopyBytes(std::as_bytes(from), reinterpret_cast<std::byte*>(&got[offset]), reuse);
        ASSERT_TRUE(got == expected) << size << " bytes at " << offset;
      }
    }
  }
}

}  // namespace
}  // namespace mxq::test
