// The input is a header, a zero byte and data; or, if it does not start with a brace, a whole file.

#include <cstring>
#include <string>

#include "mxq/base/json.h"
#include "mxq/checkpoint/compress/decompression.h"
#include "mxq/checkpoint/inspect/inspection.h"
#include "mxq/checkpoint/quantized/dequantize_file.h"
#include "mxq/checkpoint/quantized/quantize_file.h"
#include "mxq/tests/fuzz/checks.h"
#include "mxq/tests/fuzz/files.h"
#include "mxq/tests/fuzz/targets.h"

namespace mxq::fuzz {
namespace {

using checkpoint::kHeaderLengthBytes;
using checkpoint::Path;

// A mutation seldom leaves the header's length right.
std::string FileOf(std::string_view input) {
  if (!input.starts_with('{')) return std::string(input);
  std::string header = WithLength(TakeUntil('\0', input));
  return header.append(input);
}

// The reader takes the header member by member. This takes it whole.
void CheckAgainstHeader(const checkpoint::Safetensors& file, std::string_view bytes) {
  int64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof(length));
  Json header = Json::parse(bytes.substr(kHeaderLengthBytes, length));
  const Json metadata = header[checkpoint::kMetadataKey];
  MXQ_REQUIRE(metadata.is_null() ? file.metadata.empty() : metadata == Json(file.metadata));
  MXQ_REQUIRE(header.size() == file.tensors.size() + 1);

  const int64_t start = kHeaderLengthBytes + length;
  std::string unclaimed(bytes.size() - start, 'u');
  for (const auto& [name, tensor] : file.tensors) {
    const Json& entry = header.at(name);
    const int64_t at = tensor.offset - start;
    MXQ_REQUIRE(entry.at("dtype") == NameOf(tensor.type) && entry.at("shape") == tensor.shape);
    MXQ_REQUIRE(entry.at("data_offsets") == Json{at, at + tensor.bytes});
    long double bits = BitsOf(tensor.type);
    for (const int64_t size : tensor.shape) bits *= size;
    MXQ_REQUIRE(bits == 8 * tensor.bytes);
    MXQ_REQUIRE(at <= std::ssize(unclaimed));
    MXQ_REQUIRE(unclaimed.substr(at, tensor.bytes) == std::string(tensor.bytes, 'u'));
    unclaimed.replace(at, tensor.bytes, tensor.bytes, 'c');
  }
  MXQ_REQUIRE(unclaimed.find('u') == std::string::npos);
}

// What `quantize` writes, `dequantize` must read.
void QuantizeAndRestore(const Path& input, const Path& folder, size_t variant) {
  const checkpoint::QuantizeOptions options = {
      .spec = {.encoding = {.direction = static_cast<Direction>(variant % 3),
                            .scale_layout = static_cast<ScaleLayout>(variant / 3 % 3)}},
      .leading_groups = variant / 9 % 2 == 1};
  auto plan = PlanQuantize(input, options);
  if (!Accepted(plan)) return;
  const Path quantized = folder / "quantized";
  Must(CarryOut(*plan, quantized));
  if (checkpoint::Exists(quantized).value()) Must(checkpoint::PlanDequantize(quantized, {}));
}

}  // namespace

void FuzzSafetensors(std::string_view input) {
  const Path& folder = EmptyFolder();
  const std::string bytes = FileOf(input);
  const Path path = Put(folder / "in", bytes);
  if (auto restoring = checkpoint::PlanDecompression(path); Accepted(restoring)) {
    Accepted(CarryOut(restoring->plans.at(""), folder / "out"));
  }
  const auto file = checkpoint::OpenSafetensors(path);
  if (!Accepted(file)) return;
  CheckAgainstHeader(*file, bytes);

  Accepted(checkpoint::PlanInspection(path, /*original=*/path));
  if (IsCompressed(*file)) return;
  if (auto plan = checkpoint::PlanDequantize(path, {}); Accepted(plan)) {
    Must(CarryOut(*plan, folder / "out"));
  } else {
    QuantizeAndRestore(path, folder, /*variant=*/input.size());
  }
}

}  // namespace mxq::fuzz
