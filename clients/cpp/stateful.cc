#include "opkiln/stateful.h"

#include <utility>

namespace opkiln::inline client {

Stateful::Stateful(Client client, std::string model, Carry carry, std::chrono::nanoseconds ttl)
    : client_(std::move(client)), model_(std::move(model)), carry_(std::move(carry)), ttl_(ttl) {}

Stateful::Stateful(Stateful&& other) noexcept
    : client_(other.client_),
      model_(other.model_),
      carry_(other.carry_),
      ttl_(other.ttl_),
      hash_(std::move(other.hash_)),
      step_(std::exchange(other.step_, {})) {}

absl::StatusOr<Result> Stateful::Run(Call call) {
  ++step_.number;
  call.op = id().empty() ? model_ : hash_;
  call.step = step_;
  if (id().empty()) {
    call.step->carry = carry_;
    call.step->ttl = ttl_;
  }
  absl::StatusOr<Result> result = client_.Execute(std::move(call));
  if (!result.ok()) return result;
  hash_ = result->stats.graph;
  step_.state = result->stats.state;
  step_.after = step_.number;
  return result;
}

absl::Status Stateful::Close() {
  const std::string state = std::exchange(step_, {}).state;
  return state.empty() ? absl::OkStatus() : client_.Release({state}).status();
}

}  // namespace opkiln::inline client
