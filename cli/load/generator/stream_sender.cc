#include <map>
#include <ranges>
#include <utility>

#include "cli/load/generator/sender.h"
#include "clients/cpp/stream_group.h"
#include "kernels/tensor/shape.h"

namespace opkiln::cli::load {
namespace {

class StreamSender : public Sender {
 public:
  StreamSender(const std::vector<Client>& clients, int depth)
      : depth_of_each_(CeilDiv(depth, std::ssize(clients))) {
    for (const Client& client : clients) callers_.push_back({client, client.SharesMemory()});
  }

  void Submit(Request request, Call call) override {
    Caller& caller = NextCaller();
    const auto [stream, is_new] = caller.streams.try_emplace(request.entry);
    if (is_new) stream->second = group_.Add(caller.client.OpenStream(call));
    auto pending = std::make_unique<Pending>(std::move(request), &caller);
    call.on_progress = [&sent = pending->request.sent](const Progress&) {
      if (!sent) sent = Clock::now();
    };
    // A result that is left in shared memory needs no copy.
    if (caller.shares_memory) call.output_buffers.clear();
    ++caller.pending;
    const CallId id = group_.Submit(stream->second, std::move(call));
    pending_.emplace(std::pair(stream->second, id), std::move(pending));
  }

  std::optional<Request> WaitUntil(Clock::time_point deadline) override {
    std::optional<StreamGroup::Finished> finished = group_.WaitUntil(deadline);
    if (!finished) return std::nullopt;
    auto [request, caller] =
        std::move(*pending_.extract({finished->stream, finished->call.id}).mapped());
    --caller->pending;
    request.ended = Clock::now();
    request.result = std::move(finished->call.result);
    // A call that finished before its cancellation took effect does not count as dropped.
    request.dropped &= absl::IsCancelled(request.result.status());
    return std::move(request);
  }

  void DropUnsent() override { Drop(/*sent_too=*/false); }
  void DropAll() override { Drop(/*sent_too=*/true); }

 private:
  struct Caller {
    Client client;
    bool shares_memory = false;
    std::map<size_t, size_t> streams;  // For each entry, its index in the group.
    int64_t pending = 0;
  };
  struct Pending {
    Request request;
    Caller* caller;
  };

  // The loop ends: some client has room, because a worker never exceeds its depth.
  Caller& NextCaller() {
    while (true) {
      Caller& caller = callers_[turn_++ % callers_.size()];
      if (caller.pending < depth_of_each_) return caller;
    }
  }

  void Drop(bool sent_too) {
    // Calls are cancelled newest first, because cancelling an older one would let the next be sent.
    for (const auto& [key, pending] : std::views::reverse(pending_)) {
      if (pending->request.sent && !sent_too) continue;
      pending->request.dropped = true;
      group_.Cancel(key.first, key.second);
    }
  }

  const int64_t depth_of_each_;
  std::vector<Caller> callers_;
  size_t turn_ = 0;
  std::map<std::pair<size_t, CallId>, std::unique_ptr<Pending>> pending_;
  StreamGroup group_;
};

}  // namespace

std::unique_ptr<Sender> MakeStreamSender(const std::vector<Client>& clients, int depth) {
  return std::make_unique<StreamSender>(clients, depth);
}

}  // namespace opkiln::cli::load
