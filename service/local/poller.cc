#include "service/local/poller.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "service/host/scheduling.h"

namespace opkiln::local {
namespace {

// While it is busy, it looks this often at the sockets of those that are asleep.
constexpr auto kSocketPeriod = std::chrono::microseconds(50);

int MillisecondsUntil(std::optional<Time> time, Time now) {
  if (!time) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(*time - now);
  return static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT32_MAX));
}

}  // namespace

Poller::Poller()
    : epoll_(epoll_create1(EPOLL_CLOEXEC)), doorbell_(eventfd(0, EFD_CLOEXEC)), loop_([this] {
        has_posted_ = true;
        if (is_asleep_) eventfd_write(doorbell_.get(), 1);
      }) {
  // Each write is an edge, so it is never read.
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.ptr = nullptr}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, doorbell_.get(), &event);
  thread_ = std::thread([this] { Run(); });
}

void Poller::Stop() {
  if (!thread_.joinable()) return;
  loop_.Post([this] { stopping_ = true; });
  thread_.join();
}

void Poller::Add(std::unique_ptr<Connection> connection) {
  epoll_event event{.events = EPOLLIN, .data = {.ptr = connection.get()}};
  if (stopping_ || epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, connection->socket().get(), &event) != 0)
    return;
  Wake(*connection);
  connections_.emplace(connection.get(), std::move(connection));
}

void Poller::Wake(Connection& connection) {
  if (std::exchange(connection.is_awake_, true)) return;
  connection.StopSleeping();
  awake_.push_back(&connection);
}

void Poller::WakeAll() {
  for (const auto& [connection, owner] : connections_) Wake(*connection);
}

void Poller::Run() {
  MarkThreadPrompt("local");
  for (Time next_look; !stopping_;) {
    const std::optional<Time> next_timer = loop_.RunTimers();
    const bool has_posted = has_posted_ && has_posted_.exchange(false);
    if (has_posted) loop_.RunPosted();
    const Time now = Clock::now();
    if (PollAwake(now) || has_posted) {
      if (std::exchange(idle_since_, std::nullopt)) policy_.NotePaid();
    } else if (!KeepsPolling(now) && SleepAll()) {
      is_asleep_ = true;
      AwaitSockets(has_posted_ ? 0 : MillisecondsUntil(next_timer, now));
      is_asleep_ = false;
      next_look = Clock::now() + kSocketPeriod;
    }
    if (now < next_look) continue;
    next_look = now + kSocketPeriod;
    AwaitSockets(0);
  }
  awake_.clear();
  connections_.clear();
}

bool Poller::PollAwake(Time now) {
  bool has_moved = false;
  // NOLINTNEXTLINE(modernize-loop-convert): the list may grow meanwhile.
  for (size_t i = 0; i < awake_.size(); ++i) {
    if (awake_[i]->is_done_ || !awake_[i]->Poll()) continue;
    awake_[i]->last_moved_ = now;
    has_moved = true;
  }
  std::erase_if(awake_, [&](Connection* connection) {
    if (connection->is_done_) {
      epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, connection->socket().get(), nullptr);
      connections_.erase(connection);
      return true;
    }
    // Beside busy ones, quiet connections would only make each turn longer.
    const bool is_quiet =
        has_moved && now - connection->last_moved_ > transport::PollingPolicy::kLongestPoll;
    connection->is_awake_ = !(is_quiet && connection->PrepareToSleep());
    return !connection->is_awake_;
  });
  return has_moved;
}

bool Poller::KeepsPolling(Time now) {
  if (!idle_since_) {
    if (std::ranges::none_of(awake_, &Connection::is_worth_polling) || !policy_.ShouldPoll())
      return false;
    idle_since_ = now;
  }
  if (now - *idle_since_ < transport::PollingPolicy::kLongestPoll) return true;
  policy_.NoteInVain();
  idle_since_.reset();
  return false;
}

bool Poller::SleepAll() {
  std::erase_if(awake_, [](Connection* connection) {
    connection->is_awake_ = !connection->PrepareToSleep();
    return !connection->is_awake_;
  });
  return awake_.empty();
}

void Poller::AwaitSockets(int timeout_ms) {
  std::array<epoll_event, 64> events;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout_ms);
  for (int i = 0; i < count; ++i) {
    auto* connection = static_cast<Connection*>(events[i].data.ptr);
    if (connection == nullptr || connection->is_done_) continue;
    Wake(*connection);
    connection->OnReadable();
  }
}

}  // namespace opkiln::local
