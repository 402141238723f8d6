// A Client whose calls all end together, for code that makes many and passes no options.
#pragma once

#include <chrono>
#include <optional>
#include <utility>

#include "mxq/client/cpp/client.h"

namespace mxq {

// Its options replace those of each call. `inner` must outlive it.
class BoundedClient final : public Client {
 public:
  BoundedClient(Client& inner, CallOptions whole,
                std::optional<std::chrono::milliseconds> each = std::nullopt)
      : inner_(inner), whole_(std::move(whole)), each_(each) {}

  absl::StatusOr<ServerInfo> GetInfo() override { return inner_.GetInfo(); }
  absl::Status CheckWanted() const override { return whole_.Check(); }

 private:
  absl::StatusOr<Statistics> Execute(const Work& work) override;
  absl::Status Multiply(const MatmulWork& work) override;

  Client& inner_;
  const CallOptions whole_;
  const std::optional<std::chrono::milliseconds> each_;
};

}  // namespace mxq
