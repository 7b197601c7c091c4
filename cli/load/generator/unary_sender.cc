#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "cli/load/generator/sender.h"

namespace opkiln::cli::load {
namespace {

// The queues that a sender shares with its threads, which may outlive the sender.
struct CallQueues {
  const UnaryCaller execute;
  std::mutex mutex;
  std::condition_variable has_work;
  std::condition_variable has_ended;
  std::deque<std::pair<Request, Call>> waiting;
  // A dropped request is removed from this map at once, though its thread stays blocked.
  std::map<std::thread::id, Request> running;
  std::deque<Request> ended;
  size_t blocked_threads = 0;
  bool closed = false;

  void Work() {
    std::unique_lock lock(mutex);
    while (true) {
      has_work.wait(lock, [this] { return closed || !waiting.empty(); });
      if (closed) return;
      auto [request, call] = std::move(waiting.front());
      waiting.pop_front();
      request.sent = Clock::now();
      running.emplace(std::this_thread::get_id(), std::move(request));
      ++blocked_threads;
      lock.unlock();
      absl::StatusOr<Result> result = execute(std::move(call));
      const Clock::time_point now = Clock::now();
      lock.lock();
      --blocked_threads;
      if (auto own = running.extract(std::this_thread::get_id())) {
        own.mapped().result = std::move(result);
        End(std::move(own.mapped()), now);
      }
    }
  }

  void End(Request request, Clock::time_point now) {
    request.ended = now;
    ended.push_back(std::move(request));
    has_ended.notify_one();
  }

  void Drop(Request request) {
    request.dropped = true;
    End(std::move(request), Clock::now());
  }
};

class UnarySender : public Sender {
 public:
  explicit UnarySender(UnaryCaller execute)
      : queues_(std::make_shared<CallQueues>(std::move(execute))) {}

  ~UnarySender() override {
    std::unique_lock lock(queues_->mutex);
    queues_->closed = true;
    // Nothing can interrupt a unary call that a hung server holds.
    const bool stuck = queues_->blocked_threads > 0;
    lock.unlock();
    queues_->has_work.notify_all();
    for (std::thread& thread : threads_) stuck ? thread.detach() : thread.join();
  }

  void Submit(Request request, Call call) override {
    std::unique_lock lock(queues_->mutex);
    queues_->waiting.emplace_back(std::move(request), std::move(call));
    const bool needs_thread = queues_->blocked_threads + queues_->waiting.size() > threads_.size();
    lock.unlock();
    if (needs_thread) threads_.emplace_back(&CallQueues::Work, queues_);
    queues_->has_work.notify_one();
  }

  std::optional<Request> WaitUntil(Clock::time_point deadline) override {
    std::unique_lock lock(queues_->mutex);
    if (!queues_->has_ended.wait_until(lock, deadline,
                                       [this] { return !queues_->ended.empty(); })) {
      return std::nullopt;
    }
    Request request = std::move(queues_->ended.front());
    queues_->ended.pop_front();
    return request;
  }

  void DropUnsent() override {
    const std::scoped_lock lock(queues_->mutex);
    for (auto& [request, call] : std::exchange(queues_->waiting, {}))
      queues_->Drop(std::move(request));
  }

  void DropAll() override {
    DropUnsent();
    const std::scoped_lock lock(queues_->mutex);
    for (auto& [thread, request] : std::exchange(queues_->running, {}))
      queues_->Drop(std::move(request));
  }

 private:
  std::shared_ptr<CallQueues> queues_;
  std::vector<std::thread> threads_;
};

}  // namespace

std::unique_ptr<Sender> MakeUnarySender(UnaryCaller execute) {
  return std::make_unique<UnarySender>(std::move(execute));
}

}  // namespace opkiln::cli::load
