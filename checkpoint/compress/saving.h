// Compresses tensors that a program has in memory into one file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/base/progress.h"
#include "mxq/checkpoint/compress/file_compressor.h"
#include "mxq/checkpoint/safetensors/safetensors.h"
#include "mxq/checkpoint/store/listing.h"
#include "mxq/checkpoint/store/replacing.h"
#include "mxq/client/cpp/client.h"

namespace mxq::checkpoint {

// Fills `into` with bytes from `at` on, both in whole values. Several threads may call it at once.
using TensorReader = std::function<absl::Status(int64_t at, std::span<std::byte> into)>;

struct LiveTensor {
  TensorHeader header;
  Wish wish;
  int64_t tie = 0;  // Equal for tensors that share their memory.
  TensorReader read;
};

struct State {
  std::vector<LiveTensor> tensors;
  Metadata metadata;
};

// An error if `Save` could not even begin.
absl::Status CheckCanSave(const Output& output);

struct Saved {
  std::string report;  // In JSON.
  std::string checksum;
  int64_t bytes = 0;
  bool takes_base = false;
};

// Writes `output` whole or not at all, with the permissions of any file that it replaces.
absl::StatusOr<Saved> Save(const State& state, const Method& method, const Output& output,
                           Client& client, Progress& progress);

// Of files that were saved into `folder` one by one. It replaces any other.
absl::Status SaveListing(const Listing& listing, const Path& folder);

}  // namespace mxq::checkpoint
