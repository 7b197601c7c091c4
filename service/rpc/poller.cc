#include "service/rpc/poller.h"

#include <vector>

#include "service/host/scheduling.h"
#include "transport/eager_waiter.h"

namespace opkiln::rpc {
namespace {

constexpr auto kLongestDeferral = std::chrono::milliseconds(1);

}  // namespace

Poller::Poller(std::unique_ptr<grpc::ServerCompletionQueue> queue)
    : queue_(std::move(queue)),
      on_alarm_([this](bool) { loop_.RunPosted(); }),
      loop_([this] { alarm_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), &on_alarm_); }),
      thread_([this] { Run(); }) {}

void Poller::Drain() {
  loop_.Post([this] {
    for (Client* client : std::vector(clients_.begin(), clients_.end())) client->OnDrain();
  });
}

void Poller::Stop() {
  if (!thread_.joinable()) return;
  loop_.Post([this] {
    stopping_ = true;
    ShutDownIfIdle();
  });
  thread_.join();
}

void Poller::Add(Client* client) {
  clients_.insert(client);
  if (client->DelaysExit()) ++open_;
}

void Poller::Remove(Client* client) {
  clients_.erase(client);
  if (client->DelaysExit()) --open_;
  ShutDownIfIdle();
}

void Poller::Defer(Completion* completion) {
  deferred_.emplace_back(Clock::now() + kLongestDeferral, completion);
}

void Poller::ShutDownIfIdle() {
  if (!stopping_ || !clients_.empty()) return;
  loop_.StopWaking();
  queue_->Shutdown();
}

void Poller::Run() {
  MarkThreadPrompt("poller");
  transport::EagerWaiter waiter;
  while (true) {
    void* tag = nullptr;
    bool ok = false;
    const Time next_timer = loop_.RunTimers().value_or(Time::max());
    const auto event =
        waiter.Next(*queue_, &tag, &ok, deferred_.empty() ? next_timer : Time::min());
    if (event == grpc::CompletionQueue::SHUTDOWN) return;
    if (event == grpc::CompletionQueue::GOT_EVENT) (*static_cast<Completion*>(tag))(ok);
    if (deferred_.empty()) continue;
    const auto [latest, completion] = deferred_.front();
    if (event == grpc::CompletionQueue::GOT_EVENT && Clock::now() < latest) continue;
    deferred_.pop_front();
    (*completion)(true);
  }
}

}  // namespace opkiln::rpc
