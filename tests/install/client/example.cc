// usage: example ADDRESS
// Quantizes one block on the server at ADDRESS, and prints its scale and its elements.

#include <mxq/client/cpp/remote.h>
#include <mxq/proto/tuning.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <span>

namespace {

template <typename T>
T OrExit(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  std::cerr << result.status() << '\n';
  std::exit(EXIT_FAILURE);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  mxq::TuneProcess();
  const auto client = OrExit(mxq::NewRemoteClient({.servers = {argv[1]}}));

  std::array<float, 32> values;
  std::iota(values.begin(), values.end(), 0.0F);
  const mxq::QuantizedTensor tensor = OrExit(client->Quantize(
      {.encoding = {.shape = {32}}, .dtype = mxq::Dtype::kF32}, std::as_bytes(std::span(values))));

  for (const mxq::Part part : {mxq::Part::kRowwiseScales, mxq::Part::kRowwiseData}) {
    for (const std::byte code : tensor.parts[part]) std::cout << static_cast<int>(code) << ' ';
    std::cout << '\n';
  }
}
