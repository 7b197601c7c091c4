#include "service/local/tickets.h"

#include <openssl/crypto.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace opkiln::local {
namespace {

constexpr auto kTicketLifetime = std::chrono::minutes(1);
// Clients on other hosts never redeem theirs.
constexpr size_t kMostTickets = 4096;

}  // namespace

transport::Secret RandomSecret() {
  transport::Secret secret{};
  if (getentropy(secret.data(), secret.size()) != 0) std::abort();
  return secret;
}

Tickets::Ticket Tickets::Issue(const RequestInfo& caller) {
  const Ticket ticket{RandomSecret(),
                      RandomSecret(),
                      {"SharedMemory", caller.request_id, caller.caller},
                      Clock::now() + kTicketLifetime};
  const std::lock_guard lock(mutex_);
  if (open_.size() == kMostTickets) open_.pop_front();
  return open_.emplace_back(ticket);
}

std::optional<Tickets::Ticket> Tickets::Redeem(const transport::Secret& secret) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(open_, [&](const Ticket& ticket) {
    return CRYPTO_memcmp(ticket.secret.data(), secret.data(), secret.size()) == 0;
  });
  if (found == open_.end() || found->expires < Clock::now()) return std::nullopt;
  Ticket ticket = std::move(*found);
  open_.erase(found);
  return ticket;
}

}  // namespace opkiln::local
