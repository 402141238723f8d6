// Long work, with the GIL released and the calling thread free to hear of Ctrl-C.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <future>
#include <mutex>
#include <span>
#include <stop_token>
#include <string>
#include <variant>

#include "absl/status/status.h"
#include "mxq/base/progress.h"
#include "mxq/client/cpp/client.h"
#include "mxq/client/python/native/module.h"

namespace mxq::python {

// A tensor to read: the address of its bytes, or else a function `read(start, stop)` that gives an
// array of them.
using Readable = std::variant<uintptr_t, nb::callable>;

// A tensor to fill: likewise, with a function `write(start, bytes)`. The bytes last only that long.
using Writable = std::variant<uintptr_t, nb::callable>;

template <typename T = std::byte>
T* At(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): Python has no other.
}

// A tensor that is about to be filled. Huge pages make that several times as fast.
std::span<std::byte> FreshOutput(uintptr_t address, int64_t bytes);

// For the logger "mxq", from any thread. The next Call to wake up passes it on.
void Warn(std::string warning);

// Runs `work` with the GIL, on any thread. It is an error once Python is ending.
absl::Status WithGil(const std::function<absl::Status()>& work);

// As `function(*arguments)`, which would abort if Python ended meanwhile.
nb::object CallPython(nb::handle function, const nb::tuple& arguments);

// Bytes for Python to read during a call.
nb::object ViewOf(std::span<const std::byte> bytes);

// As nb::gil_scoped_release, which would abort if a daemon thread came back during Python's exit.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* const state_ = PyEval_SaveThread();
};

// One call from Python. While its work runs on other threads, the caller's own runs signal handlers
// and asks `watch`, a mxq._watch.Watch, whether to go on.
class Call {
 public:
  // `inputs_owner` keeps alive the tensors that the work is given by their addresses.
  explicit Call(nb::handle watch, nb::handle inputs_owner = {});
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  const CallOptions& options() const { return options_; }
  Progress& progress() { return progress_; }

  // On any thread that lacks the GIL. An exception stops the work, and is raised as it is.
  absl::Status Read(const Readable& tensor, int64_t offset, std::span<std::byte> into);
  absl::Status Write(const Writable& tensor, int64_t offset, std::span<const std::byte> bytes);

  // Runs `work` on a new thread, and then is as Await.
  void Run(const std::function<absl::Status()>& work, const std::function<void()>& undo = [] {});

  // Returns or raises only once `outcome` is ready. If Python has raised and the work has succeeded
  // even so, it calls `undo` first.
  void Await(std::future<absl::Status> outcome, const std::function<void()>& undo = [] {});

 private:
  absl::Status InPython(const std::function<absl::Status()>& work);
  void LookUp();
  void StopFor(std::exception_ptr exception);

  const nb::handle watch_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::stop_source stop_;
  CallOptions options_;
  Progress progress_;
  std::exception_ptr raised_;  // The first. Guarded by the GIL.
};

}  // namespace mxq::python
