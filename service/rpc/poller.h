// One thread that serves calls from one completion queue.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <thread>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "grpcpp/alarm.h"
#include "grpcpp/completion_queue.h"
#include "service/host/event_loop.h"

namespace opkiln::rpc {

// What a tag on the queue points to.
using Completion = std::function<void(bool ok)>;

// A handler lives on one poller's thread with all of its calls, so a small call is read, run and
// answered with no lock and no other thread. Its other calls wait meanwhile: a batch of small calls
// takes up to a few milliseconds, a graph inside a call about 4 µs a node, and a message full of
// typed values about 2 s.
class Poller {
 public:
  // One open RPC.
  class Client {
   public:
    virtual ~Client() = default;
    // The server is stopping.
    virtual void OnDrain() = 0;
    // Whether a server that is stopping waits for it to end.
    virtual bool DelaysExit() const { return true; }
  };

  explicit Poller(std::unique_ptr<grpc::ServerCompletionQueue> queue);
  ~Poller() { Stop(); }

  // These are for any thread.
  void Drain();
  bool idle() const { return open_ == 0; }
  // After the server has shut down. Waits for the handlers to end.
  void Stop();
  EventLoop& loop() { return loop_; }

  // These are for its own thread.
  grpc::ServerCompletionQueue* queue() const { return queue_.get(); }
  void Add(Client* client);
  void Remove(Client* client);
  // Calls it once the sockets have been looked at and nothing else is ready, or soon in any case.
  void Defer(Completion* completion);
  // Whether small calls have come lately, which large ones should then not keep waiting.
  void NoteSmallCall() { last_small_call_ = Clock::now(); }
  bool serves_small_calls() const {
    return Clock::now() < last_small_call_ + std::chrono::seconds(1);
  }

 private:
  void Run();
  void ShutDownIfIdle();

  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  grpc::Alarm alarm_;
  Completion on_alarm_;
  EventLoop loop_;
  absl::flat_hash_set<Client*> clients_;
  std::atomic<size_t> open_ = 0;                       // The clients that delay the exit.
  std::deque<std::pair<Time, Completion*>> deferred_;  // Each with its latest time.
  Time last_small_call_ = Time::min();
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace opkiln::rpc
