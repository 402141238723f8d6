#include "mxq/client/cpp/bounded.h"

#include "mxq/client/cpp/work.h"

namespace mxq {

absl::StatusOr<Statistics> BoundedClient::Execute(const Work& work) {
  return inner_.Run(work.plan, work.source, work.sink, whole_.Within(each_));
}

absl::Status BoundedClient::Multiply(const MatmulWork& work) {
  return inner_.Run(work.plan, work.source, work.sink, whole_.Within(each_));
}

}  // namespace mxq
