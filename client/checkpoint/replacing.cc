#include "mxq/client/checkpoint/replacing.h"

#include <filesystem>
#include <system_error>

#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {

absl::Status CheckReplaceable(const Path& output, IsOwnKind is_own_kind) {
  MXQ_ASSIGN_OR_RETURN(const std::filesystem::file_type type, TypeOf(output));
  if (type != std::filesystem::file_type::regular) return absl::OkStatus();
  std::error_code error;
  if (std::filesystem::file_size(output, error) == 0) return absl::OkStatus();  // From mktemp.
  if (is_own_kind != nullptr) {
    const absl::StatusOr<Safetensors> earlier = OpenSafetensors(output);
    if (earlier.ok() && is_own_kind(*earlier)) return absl::OkStatus();
    if (!absl::IsInvalidArgument(earlier.status())) MXQ_RETURN_IF_ERROR(earlier.status());
  }
  return absl::AlreadyExistsError(absl::StrFormat(
      "%s already exists%s; delete it, or name another file", Quoted(output.native()),
      is_own_kind != nullptr ? ", and is no output of this command" : ""));
}

}  // namespace mxq::checkpoint
