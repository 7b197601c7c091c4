// One thread that serves connections on this host.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "service/host/event_loop.h"
#include "transport/descriptor.h"
#include "transport/polling.h"

namespace opkiln::local {

// A connection lives on one poller's thread with all of its calls, so it needs no lock. Those that
// have moved lately are awake: the thread looks at their memory in turn, with no system call. The
// others are asleep, and their sockets wake them.
class Poller {
 public:
  class Connection {
   public:
    virtual ~Connection() = default;
    virtual const Descriptor& socket() const = 0;
    virtual void OnReadable() = 0;
    // Does what can be done now, and says whether there was anything.
    virtual bool Poll() { return false; }
    // Whether more may come in a moment, and none of its work needs the CPU more than polling does.
    virtual bool is_worth_polling() const { return false; }
    // Gives false if it has something to do already.
    virtual bool PrepareToSleep() { return true; }
    virtual void StopSleeping() {}

    // The poller destroys it after the method in which this is called.
    void Hangup() { is_done_ = true; }

   private:
    friend class Poller;
    bool is_done_ = false;
    bool is_awake_ = false;
    Time last_moved_;
  };

  Poller();
  ~Poller() { Stop(); }

  // These are for any thread.
  EventLoop& loop() { return loop_; }
  // Destroys the connections, and waits for the thread.
  void Stop();

  // These are for its own thread.
  void Add(std::unique_ptr<Connection> connection);
  // Has it polled soon, as after one of its calls has moved on.
  void Wake(Connection& connection);
  void WakeAll();

 private:
  void Run();
  // Says whether any has moved.
  bool PollAwake(Time now);
  // Whether to poll on, now that nothing has moved.
  bool KeepsPolling(Time now);
  // Gives false if some connection could not fall asleep.
  bool SleepAll();
  void AwaitSockets(int timeout_ms);

  const Descriptor epoll_;
  const Descriptor doorbell_;
  // As in a RingPipe, whoever posts rings only if the thread has said that it sleeps.
  std::atomic<bool> has_posted_ = false;
  std::atomic<bool> is_asleep_ = false;
  EventLoop loop_;
  absl::flat_hash_map<Connection*, std::unique_ptr<Connection>> connections_;
  std::vector<Connection*> awake_;
  transport::PollingPolicy policy_;
  // Set while it polls with nothing to do.
  std::optional<Time> idle_since_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace opkiln::local
