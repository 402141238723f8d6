// Fills a folder with a converted model, or with a part of one, keeping what earlier runs finished.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/convert/conversion.h"
#include "mxq/checkpoint/convert/journal.h"

namespace mxq::checkpoint {

// These differ if the output would.
struct Fingerprints {
  static absl::StatusOr<Fingerprints> Of(const Conversion& conversion);

  std::string whole;
  std::map<Path, std::string> files;
};

// Whether `folder` holds a whole conversion, of whatever model.
absl::StatusOr<bool> IsFinished(const Path& folder);

class ModelWriter {
 public:
  ModelWriter(Conversion& conversion, const Fingerprints& prints, Path folder, Client& client,
              Progress& progress);

  absl::StatusOr<Report> Write();

  bool completed_model() const { return completed_model_; }

 private:
  absl::StatusOr<Report> WritePart();
  absl::StatusOr<Report> WriteModel(const Claim& claim);
  absl::Status WriteShards(const std::set<Path>& shards, const Claim& claim);
  absl::Status CheckRecalled();
  absl::StatusOr<std::vector<Path>> PendingShards() const;
  absl::Status CopySideFiles();
  absl::StatusOr<std::string> StageText(const Path& name, const std::string& text);
  absl::Status Put(const Path& name, const std::string& text);
  absl::Status PutListingAndConfig();
  void DescribeEarlierRuns(const std::set<Path>& shards, Report& report) const;

  Conversion& conversion_;
  const Fingerprints& prints_;
  const Path folder_;
  Client& client_;
  Progress& progress_;
  std::unique_ptr<Journal> journal_;
  std::set<Path> converted_;
  std::set<Path> checked_;
  std::vector<Path> discarded_;
  std::vector<Path> damaged_;
  bool completed_model_ = false;
};

}  // namespace mxq::checkpoint
