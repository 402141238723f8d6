// What `mxq calibrate` has found of a model's inputs. docs/accuracy.md has the file's format.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/model/tensors.h"
#include "mxq/checkpoint/safetensors/safetensors.h"
#include "mxq/checkpoint/selection/linear.h"

namespace mxq::checkpoint {

inline constexpr char kCalibrationKey[] = "mxq.calibration";
inline constexpr int kCalibrationVersion = 1;

// For each tensor that is to be in NVFP4: the tensor scale of its activations.
using InputScales = std::map<std::string, float>;

class Calibration {
 public:
  // It is an error if the file is of another model than `tensors`.
  static absl::StatusOr<Calibration> Open(const Path& path, const ModelTensors& tensors);

  const SharedFile& file() const { return statistics_.file; }

  // False for a layer that text does not reach, such as one that attends to images.
  bool Covers(const std::string& tensor) const;

  // For `groups` equal shares of the tensor that holds `linear`.
  absl::StatusOr<View> ColumnWeights(const Linear& linear, int64_t groups) const;

  // A layer's experts share theirs, so one that few tokens reached does not clip later ones.
  absl::StatusOr<InputScales> FindInputScales(std::span<const Linear> linears,
                                              const Family& family) const;

  absl::StatusOr<double> SensitivityOf(const std::string& tensor) const;

 private:
  explicit Calibration(Safetensors statistics) : statistics_(std::move(statistics)) {}

  absl::StatusOr<StoredTensor> Find(const std::string& tensor, const char* what) const;
  absl::StatusOr<std::vector<float>> ReadAll(const std::string& tensor, const char* what) const;

  Safetensors statistics_;
};

}  // namespace mxq::checkpoint
