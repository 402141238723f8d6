// What every target demands.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"

// Unlike assert, it holds in every build.
#define MXQ_REQUIRE(...) \
  ((__VA_ARGS__) ? void() : mxq::fuzz::Fail(__FILE__, __LINE__, #__VA_ARGS__))

namespace mxq::fuzz {

[[noreturn]] void Fail(const char* file, int line, std::string_view what);

// UTF-8, with nothing that could end a line, steer a terminal or reorder what it shows.
bool IsPlainLine(std::string_view text);
bool ArePlainLines(std::string_view text);

// Whether `status` is OK. An error must blame the input, in one plain line.
bool Accepted(const absl::Status& status);

template <typename T>
bool Accepted(const absl::StatusOr<T>& result) {
  return Accepted(result.status());
}

// For what must not fail.
void Must(const absl::Status& status);

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// Removes and gives what comes before the first `end`, or else all.
std::string_view TakeUntil(char end, std::string_view& input);

}  // namespace mxq::fuzz
