#include "mxq/client/python/native/errors.h"

#include "absl/strings/cord.h"
#include "mxq/base/status.h"
#include "mxq/client/cli/exit_status.h"
#include "mxq/client/cpp/server_error.h"

namespace mxq::python {

namespace {

constexpr char kNewerFileMark[] = "mxq/newer-file";

std::string CodeOf(const absl::Status& error) {
  return error.GetPayload(kNewerFileMark) ? "NEWER_FILE" : absl::StatusCodeToString(error.code());
}

}  // namespace

void Raise(const absl::Status& error) {
  const std::optional<ServerError> remote = ServerErrorOf(error);
  const nb::object exception =
      nb::module_::import_("mxq._errors")
          .attr("from_status")(CodeOf(error).c_str(),
                               TextOf(remote ? remote->message : std::string(error.message())),
                               remote ? nb::object(TextOf(remote->address)) : nb::none(),
                               ErrnoOf(error));
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

absl::Status BlamingTheFile(const absl::Status& status) {
  const bool is_unreadable = absl::IsInvalidArgument(status) || absl::IsUnimplemented(status);
  const bool has_other_cause = ErrnoOf(status) != 0 || ServerErrorOf(status) ||
                               cli::ExitStatusOf(status) == cli::kExitWrongCall;
  if (!is_unreadable || has_other_cause) return status;
  absl::Status blamed = absl::DataLossError(status.message());
  if (absl::IsUnimplemented(status)) blamed.SetPayload(kNewerFileMark, absl::Cord());
  return blamed;
}

nb::str TextOf(std::string_view bytes) {
  PyObject* text =
      PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "backslashreplace");
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

}  // namespace mxq::python
