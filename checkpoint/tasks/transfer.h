// The tasks that move a tensor from file to file: as it is, or through the engine.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "mxq/checkpoint/safetensors/view.h"
#include "mxq/checkpoint/tasks/task.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq::checkpoint {

// Takes a tensor's bytes, in pieces of whole values, in any order and from any threads.
using Consumer = std::function<absl::StatusOr<Statistics>(Worker& worker, int64_t at,
                                                          std::span<const std::byte> bytes)>;

// Steps that give `consume` all of a tensor: as it is, or as a dequantize plan makes it.
Steps ReadSteps(const View& view, const Consumer& consume);
Steps DecodeSteps(const Plan& plan, const std::map<Part, View>& inputs, const Consumer& consume);

// Fills `tensors`, which are of one size, one after the other. They must outlive it.
Consumer WriterTo(std::span<const StoredTensor> tensors);

Task CopyTask(const StoredTensor& tensor, std::string reason);

// Copies `view`, which stands for `tensor`, into `outputs` of one size.
Task CopyTask(const StoredTensor& tensor, const View& view,
              const std::vector<TensorHeader>& outputs);

// Runs `plan` on what stands for `tensor`. Each output part fills its tensors, all of one size.
Task PlanTask(const TensorHeader& tensor, const Plan& plan, std::map<Part, View> inputs,
              const std::map<Part, std::vector<TensorHeader>>& outputs);

// Has `task` copy `view` into more outputs too, which are of one size.
void AlsoCopy(const View& view, const std::vector<TensorHeader>& outputs, Task& task);

// How `part` of `plan` is stored, as the tensor `name`.
TensorHeader HeaderOfPart(const Plan& plan, Part part, std::string name);

}  // namespace mxq::checkpoint
