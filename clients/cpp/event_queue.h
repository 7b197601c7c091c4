// Waits for the events of any number of transports, of either kind.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "clients/cpp/grpc_transport.h"
#include "clients/cpp/shared_transport.h"

namespace opkiln::inline client {

class EventQueue {
 public:
  GrpcTransport::Queue& grpc() { return grpc_ ? *grpc_ : grpc_.emplace(); }
  SharedTransport::Queue& shared() { return shared_; }

  // The next event, or nothing once `deadline` has passed.
  std::optional<Transport::Completion> Next(Clock::time_point deadline) {
    // No thread can sleep on both kinds at once. They meet only while streams change over.
    constexpr auto kTurn = std::chrono::microseconds(200);
    while (!shared_.empty() && grpc_ && !grpc_->empty()) {
      if (const auto completion = grpc_->Next(Clock::time_point::min())) return completion;
      const auto completion = shared_.Next(std::min(deadline, Clock::now() + kTurn));
      if (completion || Clock::now() >= deadline) return completion;
    }
    return shared_.empty() ? grpc().Next(deadline) : shared_.Next(deadline);
  }

 private:
  std::optional<GrpcTransport::Queue> grpc_;
  SharedTransport::Queue shared_;
};

}  // namespace opkiln::inline client
