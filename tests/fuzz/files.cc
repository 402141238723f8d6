#include "mxq/tests/fuzz/files.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <string>

#include "absl/strings/numbers.h"
#include "mxq/checkpoint/tasks/report.h"
#include "mxq/tests/fuzz/checks.h"
#include "mxq/tests/fuzz/hollow_worker.h"

namespace mxq::fuzz {
namespace {

namespace fs = std::filesystem;
using checkpoint::Path;
using checkpoint::StoredTensor;

struct TemporaryFolder {
  TemporaryFolder() {
    std::string name = fs::temp_directory_path() / "mxq-fuzz-XXXXXX";
    MXQ_REQUIRE(mkdtemp(name.data()) != nullptr);
    path = name;
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  Path path;
};

}  // namespace

const Path& EmptyFolder() {
  static const TemporaryFolder kFolder;
  for (const fs::directory_entry& entry : fs::directory_iterator(kFolder.path)) {
    fs::remove_all(entry);
  }
  return kFolder.path;
}

Path Put(const Path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  MXQ_REQUIRE(file << bytes << std::flush);
  return path;
}

std::string WithLength(std::string_view header) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)).append(header);
}

std::vector<checkpoint::TensorHeader> TensorsOf(std::string_view lines) {
  std::vector<checkpoint::TensorHeader> tensors;
  while (!lines.empty()) {
    std::string_view line = TakeUntil('\n', lines);
    checkpoint::TensorHeader& tensor = tensors.emplace_back();
    tensor.name = TakeUntil(' ', line);
    tensor.type =
        Parse<checkpoint::StoredType>(TakeUntil(' ', line)).value_or(checkpoint::StoredType::kBf16);
    for (int64_t size = 0; absl::SimpleAtoi(std::string(TakeUntil(' ', line)), &size);) {
      tensor.shape.push_back(std::max<int64_t>(size, 0));
    }
  }
  // The writer would mend such names, and perhaps make two alike.
  std::erase_if(tensors, [](const auto& tensor) {
    return !std::ranges::all_of(tensor.name, [](uint8_t c) { return c < 0x80; }) &&
           !IsPlainLine(tensor.name);
  });
  return tensors;
}

bool PutTensors(const Path& path, const std::vector<checkpoint::TensorHeader>& headers,
                const checkpoint::Metadata& metadata) {
  std::vector<StoredTensor> tensors(headers.size());
  std::vector<StoredTensor*> pointers(headers.size());
  for (size_t i = 0; i < headers.size(); ++i) {
    tensors[i] = {headers[i]};
    pointers[i] = &tensors[i];
  }
  const absl::StatusOr<int64_t> bytes = LayOut(pointers);
  if (!Accepted(bytes) || *bytes > kMaxDataBytes) return false;
  Must(CreateSafetensors(path, pointers, metadata));
  return true;
}

absl::Status CarryOut(checkpoint::FilePlan& plan, const Path& output) {
  checkpoint::Report report;
  report.Add(plan.tasks);
  MXQ_REQUIRE(ArePlainLines(ReportJson(report)));

  std::vector<StoredTensor*> outputs;
  for (checkpoint::Task& task : plan.tasks) {
    for (StoredTensor& tensor : task.outputs) outputs.push_back(&tensor);
  }
  const absl::StatusOr<int64_t> bytes = LayOut(outputs);
  if (!Accepted(bytes) || *bytes > 4 * kMaxDataBytes) return absl::OkStatus();
  MXQ_REQUIRE(*bytes == report.total.output_bytes + report.packed_bytes.output);
  fs::remove(output);
  Must(CreateSafetensors(output, outputs, plan.metadata));
  MXQ_REQUIRE(Must(checkpoint::OpenSafetensors(output)).tensors.size() == outputs.size());

  HollowWorker worker;
  for (checkpoint::Task& task : plan.tasks) {
    if (!task.cut) continue;
    MXQ_ASSIGN_OR_RETURN(const checkpoint::Steps steps, task.cut(task));
    for (const checkpoint::Step& step : steps) MXQ_RETURN_IF_ERROR(step(worker).status());
  }
  return absl::OkStatus();
}

}  // namespace mxq::fuzz
