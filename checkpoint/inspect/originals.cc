#include "mxq/checkpoint/inspect/originals.h"

#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/model/experts.h"
#include "mxq/checkpoint/model/guessing.h"
#include "mxq/checkpoint/model/tensors.h"
#include "mxq/checkpoint/safetensors/safetensors.h"

namespace mxq::checkpoint {

absl::StatusOr<Originals> Originals::OfFile(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(const Safetensors file, OpenSafetensors(path));
  Originals originals;
  originals.inputs_.Add(*file.file);
  for (const auto& [name, tensor] : file.tensors) originals.Add(ViewOf(tensor), name);
  return originals;
}

absl::StatusOr<Originals> Originals::OfModel(const Path& folder) {
  MXQ_ASSIGN_OR_RETURN(const ModelFolder model, OpenModelFolder(folder));
  MXQ_ASSIGN_OR_RETURN(const ModelTensors tensors, GatherTensors(model));
  Originals originals;
  originals.inputs_ = model.inputs;
  for (const auto& [name, tensor] : tensors) originals.Add(tensor.Values(Dtype::kF32), name);

  MXQ_ASSIGN_OR_RETURN(const FamilyTable table, FamilyTable::Load());
  absl::StatusOr<Family> family = table.Find(model.config);
  if (!family.ok()) family = NearestFamily(table, tensors);
  for (const auto& [name, split] : SplitExperts(tensors, *family, model.config)) {
    if (!split.ok()) continue;
    const View values = tensors.at(name).Values(Dtype::kF32);
    const View stack = split->Stack(values);
    int64_t index = 0;
    for (const TensorHeader& part : split->Headers(values.type)) {
      originals.Add(SliceOf(stack, index++, part), name);
    }
  }
  return originals;
}

const View* Originals::Find(const std::string& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return nullptr;
  unclaimed_.erase(found->second.stored_name);
  return &found->second.view;
}

void Originals::Add(View view, const std::string& stored_name) {
  unclaimed_.insert(stored_name);
  const std::string name = view.name;
  entries_[name] = {std::move(view), stored_name};
}

}  // namespace mxq::checkpoint
