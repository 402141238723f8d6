// The tensors of an original, under the names that they have in what was made of it.
#pragma once

#include <map>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/safetensors/view.h"
#include "mxq/checkpoint/store/inputs.h"

namespace mxq::checkpoint {

class Originals {
 public:
  static absl::StatusOr<Originals> OfFile(const Path& path);

  // Block-FP8 is decoded, and fused experts are there both whole and split.
  static absl::StatusOr<Originals> OfModel(const Path& folder);

  const Inputs& inputs() const { return inputs_; }

  // Null if there is none.
  const View* Find(const std::string& name);

  // The stored tensors of which nothing was looked for.
  const std::set<std::string>& unclaimed() const { return unclaimed_; }

 private:
  struct Entry {
    View view;
    std::string stored_name;
  };

  void Add(View view, const std::string& stored_name);

  Inputs inputs_;
  std::map<std::string, Entry> entries_;
  std::set<std::string> unclaimed_;
};

}  // namespace mxq::checkpoint
