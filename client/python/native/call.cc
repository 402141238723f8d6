#include "mxq/client/python/native/call.h"

#include <nanobind/ndarray.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <utility>
#include <vector>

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
  static auto* const mailbox = new Mailbox;  // Never destroyed: a thread may write during exit.
  return *mailbox;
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

WithoutGil::~WithoutGil() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {  // It is pthread_exit. From Python 3.14 on, such a thread hangs by itself.
    while (true) pause();
  }
}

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
  const nb::gil_scoped_acquire gil;
  if (!gil) return absl::CancelledError("Python is ending");
  try {
    const auto bytes = nb::cast<nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>>(
        std::get<nb::callable>(tensor)(offset, offset + std::ssize(into)));
    if (bytes.size() != into.size()) return absl::InternalError("a tensor changed its size");
    std::memcpy(into.data(), bytes.data(), into.size());
    return absl::OkStatus();
  } catch (const std::exception&) {
    StopFor(std::current_exception());
    return absl::CancelledError("a tensor could not be read");
  }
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
    const bool has_begun = progress_.total > 0;
    watch_.attr("tick")(has_begun ? cli::ProgressLine(progress_, SecondsSince(start_)).c_str()
                                  : "");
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
