#include "mxq/client/python/native/call.h"

#include <nanobind/ndarray.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "mxq/base/copy.h"
#include "mxq/base/shortage.h"
#include "mxq/base/time.h"
#include "mxq/client/cli/progress.h"
#include "mxq/client/python/native/errors.h"

namespace mxq::python {
namespace {

constexpr std::chrono::milliseconds kLookUpEvery{20};
constexpr size_t kHugePageBytes = 2 << 20;

// What other threads leave for one that has the GIL. gRPC's own must never wait for that.
struct Mailbox {
  std::mutex mutex;
  std::vector<std::string> warnings;
  std::vector<nb::handle> references;  // To give up.
};

Mailbox& TheMailbox() {
  static auto* const mailbox = [] {
    // A forked child lacks the thread that may hold the mutex.
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&TheMailbox()); });
    return new Mailbox;  // Never destroyed: a thread may write during exit.
  }();
  return *mailbox;
}

// During its exit, Python ends any other thread that asks for the GIL, with pthread_exit. Unwinding
// would abort, so the thread hangs instead, as it does by itself from Python 3.14 on.
auto OrHang(auto function, auto... arguments) {
  try {
    return function(arguments...);
  } catch (...) {
    while (true) pause();
  }
}

void LogWarnings() {
  std::unique_lock lock(TheMailbox().mutex);
  const std::vector<std::string> warnings = std::exchange(TheMailbox().warnings, {});
  lock.unlock();
  for (const std::string& warning : warnings) {
    nb::module_::import_("logging").attr("getLogger")("mxq").attr("warning")("%s", TextOf(warning));
  }
}

std::shared_ptr<const void> Hold(nb::handle object) {
  if (!object) return nullptr;
  return {object.inc_ref().ptr(), [](PyObject* held) {
            const std::lock_guard lock(TheMailbox().mutex);
            TheMailbox().references.emplace_back(held);
          }};
}

bool IsReady(const std::future<absl::Status>& outcome) {
  if (outcome.wait_for(std::chrono::seconds(0)) == std::future_status::ready) return true;
  const WithoutGil released;
  return outcome.wait_for(kLookUpEvery) == std::future_status::ready;
}

}  // namespace

std::span<std::byte> FreshOutput(uintptr_t address, int64_t bytes) {
  void* first = At(address);
  size_t rest = bytes;
  if (std::align(kHugePageBytes, kHugePageBytes, first, rest)) {
    madvise(first, rest / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
  }
  return {At(address), static_cast<size_t>(bytes)};
}

void Warn(std::string warning) {
  const std::lock_guard lock(TheMailbox().mutex);
  TheMailbox().warnings.push_back(std::move(warning));
}

absl::Status WithGil(const std::function<absl::Status()>& work) {
  if (Py_IsInitialized() == 0) return absl::CancelledError("Python is ending");
  const absl::Cleanup release = [gil = OrHang(PyGILState_Ensure)] { PyGILState_Release(gil); };
  return work();
}

// Python code may let go of the GIL, and ask for it again.
nb::object CallPython(nb::handle function, const nb::tuple& arguments) {
  PyObject* const result = OrHang(PyObject_CallObject, function.ptr(), arguments.ptr());
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object ViewOf(std::span<const std::byte> bytes) {
  auto* const first = reinterpret_cast<char*>(const_cast<std::byte*>(bytes.data()));
  // PyTorch warns of memory that is marked as read-only.
  PyObject* const view = PyMemoryView_FromMemory(first, std::ssize(bytes), PyBUF_WRITE);
  if (view == nullptr) throw nb::python_error();
  return nb::steal(view);
}

WithoutGil::~WithoutGil() { OrHang(PyEval_RestoreThread, state_); }

Call::Call(nb::handle watch, nb::handle inputs_owner)
    : watch_(watch),
      options_(CallOptions{.stop = stop_.get_token(), .inputs_owner = Hold(inputs_owner)}.Within(
          Milliseconds(nb::cast<double>(watch.attr("seconds_left"))))) {}

Call::~Call() {
  options_.inputs_owner = nullptr;
  std::unique_lock lock(TheMailbox().mutex);
  const std::vector<nb::handle> references = std::exchange(TheMailbox().references, {});
  lock.unlock();
  for (const nb::handle object : references) object.dec_ref();
}

absl::Status Call::Read(const Readable& tensor, int64_t offset, std::span<std::byte> into) {
  if (into.empty()) return absl::OkStatus();
  if (const auto* address = std::get_if<uintptr_t>(&tensor)) {
    std::memcpy(into.data(), At(*address) + offset, into.size());
    return absl::OkStatus();
  }
  return InPython([&] {
    const auto bytes =
        nb::cast<nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>>(CallPython(
            std::get<nb::callable>(tensor), nb::make_tuple(offset, offset + std::ssize(into))));
    if (bytes.size() != into.size()) return absl::InternalError("a tensor changed its size");
    const WithoutGil released;
    std::memcpy(into.data(), bytes.data(), into.size());
    return absl::OkStatus();
  });
}

absl::Status Call::Write(const Writable& tensor, int64_t offset, std::span<const std::byte> bytes) {
  if (const auto* address = std::get_if<uintptr_t>(&tensor)) {
    CopyBytes(bytes, At(*address) + offset, Reuse::kNever);
    return absl::OkStatus();
  }
  return InPython([&] {
    CallPython(std::get<nb::callable>(tensor), nb::make_tuple(offset, ViewOf(bytes)));
    return absl::OkStatus();
  });
}

absl::Status Call::InPython(const std::function<absl::Status()>& work) {
  return WithGil([&] {
    try {
      return work();
    } catch (const std::exception&) {
      StopFor(std::current_exception());
      return absl::CancelledError("a tensor could not be reached");
    }
  });
}

void Call::Run(const std::function<absl::Status()>& work, const std::function<void()>& undo) {
  Await(std::async(std::launch::async, [&] { return ReportingShortage(work); }), undo);
}

void Call::Await(std::future<absl::Status> outcome, const std::function<void()>& undo) {
  while (!IsReady(outcome)) LookUp();
  const absl::Status status = outcome.get();
  try {
    LogWarnings();
  } catch (const std::exception&) {
    StopFor(std::current_exception());
  }
  if (!raised_) return OrRaise(status);
  if (status.ok()) undo();
  std::rethrow_exception(std::exchange(raised_, nullptr));
}

void Call::LookUp() {
  if (raised_) return;
  try {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    LogWarnings();
    const std::string line =
        progress_.total > 0 ? cli::ProgressLine(progress_, SecondsSince(start_)) : "";
    CallPython(watch_.attr("tick"), nb::make_tuple(line.c_str()));
  } catch (const std::exception&) {
    StopFor(std::current_exception());
  }
}

void Call::StopFor(std::exception_ptr exception) {
  if (!raised_) raised_ = std::move(exception);
  const WithoutGil released;  // What it wakes may be waiting for the GIL.
  stop_.request_stop();
}

}  // namespace mxq::python
