#include "clients/cpp/shared_transport.h"

#include <algorithm>
#include <utility>

#include "clients/cpp/messages.h"

namespace opkiln::inline client {

std::optional<Transport::Completion> SharedTransport::Queue::Next(Clock::time_point deadline) {
  if (const auto completion = Look()) return completion;
  if (policy_.ShouldPoll()) {
    const Clock::time_point end = Clock::now() + transport::PollingPolicy::kLongestPoll;
    Clock::time_point now;
    while ((now = Clock::now()) < std::min(end, deadline)) {
      if (const auto completion = Look()) {
        policy_.NotePaid();
        return completion;
      }
    }
    if (now >= end) policy_.NoteInVain();
  }
  do {
    Sleep(deadline);
    if (const auto completion = Look()) return completion;
  } while (Clock::now() < deadline);
  return std::nullopt;
}

std::optional<Transport::Completion> SharedTransport::Queue::Look() {
  for (size_t left = transports_.size(); left > 0; --left) {
    SharedTransport& next = *transports_[turn_++ % transports_.size()];
    if (const auto event = next.NextEvent()) return Completion{&next.owner_, *event};
  }
  return std::nullopt;
}

void SharedTransport::Queue::Sleep(Clock::time_point deadline) {
  std::vector<pollfd> sockets;
  for (SharedTransport* each : transports_) {
    if (!each->pipe_.PrepareToSleep(/*wants_input=*/true)) deadline = Clock::time_point();
    sockets.push_back({.fd = each->pipe_.socket().get(), .events = POLLIN});
  }
  transport::PollUntil(absl::MakeSpan(sockets), deadline);
  for (size_t i = 0; i < sockets.size(); ++i) {
    SharedTransport& each = *transports_[i];
    each.pipe_.StopSleeping();
    if (sockets[i].revents != 0 && !each.pipe_.DrainSocket()) each.is_closed_ = true;
  }
}

SharedTransport::SharedTransport(Channel& channel, std::shared_ptr<SharedHeap> heap,
                                 transport::RingPipe pipe, Queue& queue, Pipeline& owner)
    : channel_(channel),
      heap_(std::move(heap)),
      pipe_(std::move(pipe)),
      queue_(queue),
      owner_(owner) {
  queue_.transports_.push_back(this);
}

void SharedTransport::Write(wire::MessageWriter message, bool /*more_follows*/) {
  pipe_.Send(std::move(message).Flatten());
  has_written_ = true;
}

// Messages go first, since the server may be waiting for an answer to one.
std::optional<Transport::Event> SharedTransport::NextEvent() {
  if (const std::optional<absl::string_view> message = pipe_.Receive()) {
    message_ = *message;
    return Event::kMessage;
  }
  if (!pipe_.status().ok() || (is_closed_ && !pipe_.has_input())) return Event::kEnded;
  pipe_.Flush();
  if (pipe_.is_flushed() && std::exchange(has_written_, false)) return Event::kWritten;
  return std::nullopt;
}

absl::Status SharedTransport::end_status() const {
  if (!pipe_.status().ok()) return BadAnswer(pipe_.status().message());
  heap_->session().CheckSocket();
  return channel_.Unavailable("it closed the stream");
}

}  // namespace opkiln::inline client
