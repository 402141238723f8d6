#include "mxq/tests/harness/plain_form.h"

#include <algorithm>
#include <cstring>

#include "mxq/kernels/plan/names.h"

namespace mxq::test {

Bytes TransposedCodes(const Bytes& matrix, int64_t rows, int64_t cols) {
  Bytes transposed(matrix.size());
  for (int64_t i = 0; i < rows * cols; ++i) transposed[i % cols * rows + i / cols] = matrix[i];
  return transposed;
}

Bytes GroupsInput(const DeviceGroups& groups, const std::vector<int64_t>& numbers) {
  Bytes bytes;
  for (const int64_t& number : numbers) {
    const auto* first = reinterpret_cast<const uint8_t*>(&number);
    bytes.insert(bytes.end(), first, first + SizeOf(groups.type));
  }
  return bytes;
}

Plan PlainPlan(const Plan& plan, const Parts& inputs) {
  QuantizeSpec spec = plan.spec();
  Encoding& encoding = spec.encoding;
  const DeviceGroups groups = std::exchange(encoding.device_groups, {});
  encoding.transpose_colwise = false;
  int64_t start = 0;
  for (int64_t group = 0; group < groups.count; ++group) {
    int64_t number = 0;
    std::memcpy(&number, &inputs[Part::kGroups][group * SizeOf(groups.type)], SizeOf(groups.type));
    if (groups.type == IndexType::kI32) number = static_cast<int32_t>(number);
    const int64_t rows =
        std::clamp<int64_t>(number, 0, plan.rows()) - (groups.are_ends ? start : 0);
    start += encoding.group_rows.emplace_back(std::clamp<int64_t>(rows, 0, plan.rows() - start));
    encoding.shape = {start, plan.cols()};
  }
  const bool quantizes = plan.operation() == Operation::kQuantize;
  return (quantizes ? Plan::Create(spec) : Plan::Create(DequantizeSpec{encoding, spec.dtype}))
      .value();
}

absl::StatusOr<Parts> PlainParts(const Plan& plan, const Plan& plain, Parts parts) {
  if (Bytes& data = parts[Part::kColwiseData]; plan.encoding().transpose_colwise && !data.empty()) {
    data = TransposedCodes(data, plan.cols(), plan.rows());
  }
  for (const Part part : kAllParts) {
    Bytes& bytes = parts[part];
    const int64_t used = std::min(std::ssize(bytes), plain.bytes(part));
    const bool is_output = std::ranges::count(plan.outputs(), part) > 0;
    if (is_output && std::any_of(bytes.begin() + used, bytes.end(), std::identity())) {
      return absl::DataLossError(
          absl::StrFormat("%s is not zero past the last group", NameOf(part)));
    }
    bytes.resize(used);
  }
  return parts;
}

}  // namespace mxq::test
