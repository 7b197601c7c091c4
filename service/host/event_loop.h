// Work and timers for one thread.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "service/host/clock.h"

namespace opkiln {

// A call's state belongs to one thread, so it needs no lock: other threads post to that thread's
// loop. The loop does not wait by itself. Its owner waits for its transport, and runs it in
// between.
class EventLoop {
 public:
  // Calls `ring` on the loop's thread when it is due. Destroying it cancels it.
  class Timer {
   public:
    Timer(EventLoop& loop, std::function<void()> ring) : loop_(loop), ring_(std::move(ring)) {}
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() { Cancel(); }

    void Set(Time due);
    void Cancel();

   private:
    friend class EventLoop;
    EventLoop& loop_;
    std::function<void()> ring_;
    std::optional<std::multimap<Time, Timer*>::iterator> entry_;
  };

  // Takes work from any thread. It may outlive its loop, and what it takes then never runs.
  class Inbox {
   public:
    explicit Inbox(std::function<void()> wake) : wake_(std::move(wake)) {}

    void Post(std::function<void()> work);

   private:
    friend class EventLoop;
    std::mutex mutex_;
    std::function<void()> wake_;
    std::vector<std::function<void()>> posted_;
  };

  // `wake` asks the owner to call RunPosted, and is not called again before it has.
  explicit EventLoop(std::function<void()> wake)
      : inbox_(std::make_shared<Inbox>(std::move(wake))) {}
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop() { StopWaking(); }

  const std::shared_ptr<Inbox>& inbox() const { return inbox_; }
  // From any thread.
  void Post(std::function<void()> work) { inbox_->Post(std::move(work)); }
  // From any thread. `wake` is never called afterward.
  void StopWaking();

  void RunPosted();
  // Rings the timers that are due, and says when the next is.
  std::optional<Time> RunTimers();

 private:
  std::multimap<Time, Timer*> timers_;
  const std::shared_ptr<Inbox> inbox_;
};

}  // namespace opkiln
