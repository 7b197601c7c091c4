// The calls of one stream in shared memory.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "opkiln/v1/kiln.pb.h"
#include "proto/frame.h"
#include "service/access/gate.h"
#include "service/exec/call.h"
#include "service/local/poller.h"
#include "service/local/regions.h"
#include "transport/ring_pipe.h"

namespace opkiln::local {

// Who is at the other end of a session and its streams.
struct Client {
  Client(RequestInfo caller, std::string process, Regions::Total total)
      : info(std::move(caller)), peer(std::move(process)), regions(std::move(total)) {}

  RequestInfo info;
  // For the log.
  std::string peer;
  Regions regions;
};

// Reads whether or not its client does, as a gRPC stream does. Calls with something to say take
// turns, a message each. A call's results wait for its end, since most are in place by then.
// NOLINTNEXTLINE(misc-multiple-inheritance): both are interfaces with defaults.
class Stream final : public Poller::Connection, private Call::Owner {
 public:
  // It all outlives the stream.
  struct Host {
    ServerCore& core;
    Gate& gate;
    Poller& poller;
    // The streams of all pollers. The caller has counted this one.
    std::atomic<int>& open_streams;
  };

  Stream(const Host& host, std::shared_ptr<const Client> client, transport::RingPipe pipe)
      : host_(host), client_(std::move(client)), pipe_(std::move(pipe)) {}
  ~Stream() override;

 private:
  struct OpenCall {
    std::shared_ptr<Call> call;
    // The destinations that came with its header.
    std::vector<v1::Tensor> offered;
    // Whether each output has a destination, once that is decided.
    std::vector<bool> is_placed;
    bool has_asked = false;
    bool has_described = false;
    bool has_turn = false;
  };

  const Descriptor& socket() const override { return pipe_.socket(); }
  void OnReadable() override;
  bool Poll() override;
  bool is_worth_polling() const override;
  bool PrepareToSleep() override { return pipe_.PrepareToSleep(WantsInput()); }
  void StopSleeping() override { pipe_.StopSleeping(); }
  void OnProgress(Call& call) override;
  int64_t ReservedOn(const Device& device) const override;
  Time LastInputAheadOf(const Call& call) const override {
    return last_input_.first < call.id() ? last_input_.second : Time();
  }
  Time LastOutput() const override { return last_output_; }

  bool WantsInput() const;
  // A failure ends the stream; one call's failure is no such thing.
  absl::Status Take(absl::string_view bytes);
  absl::Status Open(v1::StreamRequest& message);
  absl::Status Decode(v1::ExecuteRequest& header, CallSpec& spec) const;
  // Gives a call these destinations, unless it should first ask for others.
  absl::Status Place(OpenCall& open, absl::Span<const v1::Tensor> destinations) const;
  // After anything that may have moved an open call on.
  void Advance(OpenCall& open);

  void TakeTurn();
  // Writes a call's next message, and says whether that is its last.
  static bool Answer(OpenCall& open, wire::MessageWriter& frame);
  // Cancels the calls, and ends the stream with this failure.
  void End(const absl::Status& failure);
  void Close(Call& call);

  const Host host_;
  const std::shared_ptr<const Client> client_;
  transport::RingPipe pipe_;
  absl::flat_hash_map<uint64_t, OpenCall> calls_;
  std::deque<uint64_t> turns_;
  uint64_t highest_id_ = 0;
  std::pair<uint64_t, Time> last_input_;
  Time last_output_;
  // Once this fails, no more is read. It is sent when no call is left.
  absl::Status ending_;
};

}  // namespace opkiln::local
