// What to make of names that the table lacks: whatever most of its families do with the like.
#pragma once

#include "mxq/checkpoint/model/family_table.h"
#include "mxq/checkpoint/model/tensors.h"

namespace mxq::checkpoint {

// The family that has most of the model's names, moved to the model's own lists of layers.
Family NearestFamily(const FamilyTable& table, const ModelTensors& tensors);

// Finds the routers and the like among the repeated layers' weights that `family` does not know.
// With `guess`, it takes the rest of them for Linear layers.
void SortUnknownWeights(const FamilyTable& table, const ModelTensors& tensors, bool guess,
                        Family& family);

}  // namespace mxq::checkpoint
