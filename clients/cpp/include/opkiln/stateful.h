// A model with a state on the server, such as a decoder's KV cache.
#pragma once

#include <chrono>
#include <string>

#include "opkiln/client.h"

namespace opkiln::inline client {

// A sequence of runs that keeps each output which `carry` names on the device, as the input that it
// maps to. For one thread at a time.
class Stateful {
 public:
  // `model` is a graph's name or hash. Each run renews the lease `ttl`, and 0 means 10 minutes.
  Stateful(Client client, std::string model, Carry carry, std::chrono::nanoseconds ttl = {});
  Stateful(Stateful&& other) noexcept;
  Stateful& operator=(Stateful&&) = delete;
  ~Stateful() { Close().IgnoreError(); }

  // One step, which returns the outputs that are not carried. The call needs no `op`. The first
  // gives all inputs. Later ones have std::nullopt for those that are carried, or end before them.
  // One that fails leaves the state as it was.
  absl::StatusOr<Result> Run(Call call);

  // Frees the state. A later run is a first one again.
  absl::Status Close();

  // The server's handle of the state. Empty until a run has succeeded.
  const std::string& id() const { return step_.state; }

 private:
  const Client client_;
  const std::string model_;
  const Carry carry_;
  const std::chrono::nanoseconds ttl_;
  // No step may run another graph that has taken the model's name.
  std::string hash_;
  StateStep step_;
};

}  // namespace opkiln::inline client
