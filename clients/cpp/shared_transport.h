// One stream in shared memory.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "clients/cpp/channel.h"
#include "clients/cpp/shared_heap.h"
#include "clients/cpp/transport.h"
#include "transport/polling.h"
#include "transport/ring_pipe.h"

namespace opkiln::inline client {

class SharedTransport final : public Transport {
 public:
  // Waits for any number of transports.
  class Queue {
   public:
    // The next event, or nothing once `deadline` has passed.
    std::optional<Completion> Next(Clock::time_point deadline);
    bool empty() const { return transports_.empty(); }

   private:
    friend class SharedTransport;

    std::optional<Completion> Look();
    void Sleep(Clock::time_point deadline);

    std::vector<SharedTransport*> transports_;
    // They take turns at being looked at first.
    size_t turn_ = 0;
    transport::PollingPolicy policy_;
  };

  // The channel and the queue must outlive it.
  SharedTransport(Channel& channel, std::shared_ptr<SharedHeap> heap, transport::RingPipe pipe,
                  Queue& queue, Pipeline& owner);
  SharedTransport(const SharedTransport&) = delete;
  SharedTransport& operator=(const SharedTransport&) = delete;
  ~SharedTransport() override { std::erase(queue_.transports_, this); }

  bool writable() const override { return pipe_.is_flushed(); }
  void Write(wire::MessageWriter message, bool more_follows) override;
  absl::StatusOr<wire::Frame> TakeMessage(v1::StreamResponse& fields) override {
    return wire::Frame::Decode(message_, fields);
  }
  absl::Status end_status() const override;
  std::shared_ptr<SharedHeap> heap() const override { return heap_; }

 private:
  std::optional<Event> NextEvent();

  Channel& channel_;
  const std::shared_ptr<SharedHeap> heap_;
  transport::RingPipe pipe_;
  Queue& queue_;
  Pipeline& owner_;
  absl::string_view message_;
  bool has_written_ = false;  // Since the last kWritten.
  bool is_closed_ = false;
};

}  // namespace opkiln::inline client
