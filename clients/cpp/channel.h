// The gRPC channel of a client, and its unary calls.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "clients/cpp/backlog.h"
#include "clients/cpp/deadline.h"
#include "clients/cpp/route.h"
#include "google/protobuf/message_lite.h"
#include "opkiln/client.h"

namespace grpc {
class ByteBuffer;
class Channel;
class ChannelCredentials;
class ClientContext;
class Status;
}  // namespace grpc

namespace opkiln::inline client {

class SharedHeap;

// A header that asks the proxy a question, which it answers in the same header of the response.
struct ProxyQuery {
  const char* header = nullptr;
  std::string answer;
};

// What a Client and its Streams share. Thread-safe.
class Channel {
 public:
  // If the options are wrong, every RPC fails and says why.
  Channel(std::string target, const ClientOptions& options);

  // `path` is "/<service>/<method>".
  absl::Status CallUnary(const char* path, const Route& route, const grpc::ByteBuffer& request,
                         google::protobuf::MessageLite& response, Clock::time_point deadline,
                         ProxyQuery* query = nullptr);

  // Reserves room for one stream on a connection, for as long as the result is held. It opens
  // another connection when all are full, since a proxy makes streams past its limit wait.
  using StreamSlot = std::shared_ptr<const std::shared_ptr<grpc::Channel>>;
  StreamSlot ReserveStream();

  // Sets the deadline and the headers of a blocking RPC.
  void Prepare(const Route& route, Clock::time_point deadline, grpc::ClientContext& context) const;

  // Adds the token and the route.
  void AddHeaders(const Route& route, grpc::ClientContext& context) const;

  // Converts gRPC's status. If the server could not be reached, the result gives the likely cause.
  absl::Status Convert(const grpc::Status& status);

  // The status of a call whose stream has ended for this reason.
  absl::Status Unavailable(absl::string_view reason) const;

  // Opens a session in shared memory, unless there is one, or an attempt has lately shown that
  // there can be none. A failure is no error: calls then use gRPC.
  void OpenSharedMemory(Clock::time_point deadline);
  // Null unless a session is open.
  std::shared_ptr<SharedHeap> heap();

  // Learns from the headers of a response whether it came through a proxy.
  void DetectProxy(const grpc::ClientContext& context);
  ProxyBuffer& proxy_buffer() { return proxy_buffer_; }

  // Whether a server has ever answered.
  bool reached() const { return reached_; }

  // Connects, if there is no connection, and waits for it.
  void AwaitConnection(Clock::time_point deadline) const;

  // The call's timeout, or the client's if the call has none.
  std::chrono::nanoseconds TimeoutOf(const Call& call) const {
    return call.timeout.count() != 0 ? call.timeout : options_.timeout;
  }

  const ClientOptions& options() const { return options_; }
  Home& home() { return home_; }
  // The first connection, which carries every RPC but ExecuteStream.
  std::shared_ptr<grpc::Channel> grpc_channel() const;

 private:
  const std::string target_;
  const ClientOptions options_;
  absl::Status options_status_;
  std::shared_ptr<grpc::ChannelCredentials> credentials_;
  mutable std::mutex connections_mutex_;
  std::vector<StreamSlot> connections_;  // Each one's use count tells how many streams it has.
  ProxyBuffer proxy_buffer_;
  std::atomic<bool> reached_ = false;
  Home home_;

  std::timed_mutex opening_mutex_;
  std::mutex heap_mutex_;
  std::shared_ptr<SharedHeap> heap_;
  // When a session may next be asked for. It is never while one is open.
  std::atomic<Clock::time_point> next_opening_{};
};

// Whether an UNAVAILABLE call may have reached a server, and so may be what stopped it.
bool MayHaveBeenDelivered(const absl::Status& failure);

}  // namespace opkiln::inline client
