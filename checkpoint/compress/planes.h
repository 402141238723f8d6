// The orders of a chunk's bytes in which zstd can shrink them. None loses anything.
#pragma once

#include <cstddef>
#include <span>

namespace mxq::checkpoint {

// Gathers the first byte of every value, then the second, and so on. A float's high byte takes few
// values and its low byte all, and zstd can use that only if they stand apart.
void SplitPlanes(std::span<const std::byte> values, int width, std::span<std::byte> planes);
void JoinPlanes(std::span<const std::byte> planes, int width, std::span<std::byte> values);

// Likewise for bf16, each value rotated left by a bit. One plane is then the exponent, and the
// other has the sign and the mantissa, which are noise. That saves 0.6% of a model.
void SplitRotated(std::span<const std::byte> values, int width, std::span<std::byte> planes);
void JoinRotated(std::span<const std::byte> planes, int width, std::span<std::byte> values);

// Gives how many steps of its last bit each value is from its base. An update moves a small weight
// by many steps and a large one by few, so the results are sorted by the base's exponent. That
// saves a third of bf16 differences.
void Subtract(std::span<const std::byte> values, std::span<const std::byte> base, int width,
              std::span<std::byte> differences);
// Turns the base into the values.
void AddDifferences(std::span<const std::byte> differences, int width, std::span<std::byte> base);

}  // namespace mxq::checkpoint
