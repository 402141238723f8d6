// /metrics: the calls' series, and gauges that are read at each scrape.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/server/backend.h"

namespace prometheus {
class Exposer;
}

namespace mxq::server {

class MetricsPort {
 public:
  // `address` is HOST:PORT.
  static absl::StatusOr<std::unique_ptr<MetricsPort>> Open(const std::string& address,
                                                           const Backend& backend);

  MetricsPort(const std::string& address, const Backend& backend);  // Throws, as Exposer does.
  ~MetricsPort();

  int port() const;

 private:
  std::shared_ptr<prometheus::Collectable> gauges_;  // The exposer holds it only weakly.
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace mxq::server
