// A folder for each test, and the files that tests put in it.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "mxq/checkpoint/store/file.h"

namespace mxq::checkpoint {

inline std::string MessageOf(const absl::Status& status) { return std::string(status.message()); }

// A safetensors file's bytes, valid or not.
inline std::string WithHeader(const std::string& header, const std::string& data = "") {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header + data;
}

class ScratchTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = testing::TempDir() + "mxq-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder_ = name;
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  Path Write(const Path& name, const std::string& bytes) const {
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
    return folder_ / name;
  }
  std::string Read(const Path& name) const { return ReadTextFile(folder_ / name).value(); }
  std::vector<Path> List(const Path& name = "") const { return ListFolder(folder_ / name).value(); }

  Path folder_;
};

}  // namespace mxq::checkpoint
