// The C++ client of an opkiln server. docs/cpp.md is its manual.
//
//   opkiln::Client client("127.0.0.1:50051");
//   auto x = opkiln::Tensor::FromVector<float>({opkiln::DType::kFloat32, {3}}, {1, 2, 3});
//   absl::StatusOr<opkiln::Result> sum = client.Execute({.op = "Add", .inputs = {x, x}});
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/tensor/kernel_report.h"  // For KernelReportOf.
#include "kernels/tensor/status.h"         // For RetryAfterMs.
#include "opkiln/call.h"
#include "opkiln/server_info.h"
#include "opkiln/tensor.h"

namespace opkiln::inline client {

class Pipeline;

// Counts from 1 on each Stream.
using CallId = uint64_t;

struct FinishedCall {
  CallId id = 0;
  absl::StatusOr<Result> result;
};

// Many calls in flight on one stream. For one thread at a time: it has no thread of its own,
// so bytes move only while that thread waits. It may outlive its Client.
//
// If the connection breaks, every unfinished call fails, and the next one connects again.
// A call that must reach another replica, for its handles, waits until the earlier ones have ended.
// Behind a proxy, so does one whose inputs would not fit the proxy's buffer.
// Behind a proxy, Wait and WaitUntil also look up graphs' names, which can overrun a deadline.
// Destroying a Stream cancels its calls.
//
// It sends no call twice. So behind a proxy, a call that misses a name, or reaches a graph that has
// been replaced, is NOT_FOUND, and only later ones go to the right replica. Client::GetGraph finds
// that replica beforehand.
//
// A call is sent once the inputs of the one before have left. Small calls that are ready together
// share a message, so while others are open, one that is submitted straight after a Wait may leave
// only in the next. For 30 s after a refusal for load, a stream asks before it sends over 64 KiB.
// If its Client has made no other request, its first calls use gRPC and not shared memory.
class Stream {
 public:
  Stream(Stream&& other) noexcept;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();

  // Calls are sent in order, and may finish in any. Wait reports each exactly once. It waits for
  // nothing, except that the server maps any new shared memory.
  CallId Submit(Call call);

  // The next call to finish, or nothing if none is pending. It polls for up to 100 microseconds
  // before it sleeps, as Client::Execute does.
  std::optional<FinishedCall> Wait();

  // Likewise, but also nothing once `deadline` has passed.
  std::optional<FinishedCall> WaitUntil(std::chrono::steady_clock::time_point deadline);

  // Makes the call finish as CANCELLED, unless it has finished already.
  void Cancel(CallId id);

  // How many calls Wait has yet to report.
  int64_t pending() const;

 private:
  friend class Client;
  friend class StreamGroup;
  explicit Stream(std::unique_ptr<Pipeline> pipeline);

  std::unique_ptr<Pipeline> pipeline_;
};

struct ClientOptions {
  // For every request that has no timeout of its own. 0 means no limit.
  std::chrono::nanoseconds timeout{};
  // How long Execute tries again when the server goes away. The default lets a proxy notice a dead
  // replica, or a server restart. 0 means not at all, even after a stream has died while idle.
  std::chrono::nanoseconds retry_time = std::chrono::seconds(3);
  // Sent with every request, as `authorization: Bearer TOKEN`. Without TLS it travels in the clear.
  std::string token;
  // Uses TLS, and trusts the system's authorities. Each of the files below turns TLS on too.
  bool tls = false;
  // Paths of PEM files, read when the Client is made: the authorities to trust in place of the
  // system's, and the certificate and key to show a server that asks for them. The key must have no
  // password. A refused handshake is UNAVAILABLE, with the likely cause.
  std::string root_cert;
  std::string client_cert;
  std::string client_key;
  // On the server's host, passes tensors through shared memory.
  bool shared_memory = true;

  bool UsesTls() const {
    return tls || !root_cert.empty() || !client_cert.empty() || !client_key.empty();
  }
};

struct UploadOptions {
  // As in Call.
  std::string soc;
  std::chrono::nanoseconds ttl{};
};

struct GraphOptions {
  // For the weights. Empty means that of the first one that is a handle, or else the server's
  // default.
  std::string soc;
};

struct OnnxOptions {
  // For the weights. Empty means the server's default.
  std::string soc;
  // Initializers that each call gives instead.
  std::vector<std::string> override;
  // Maps a node's name, or an operator, to the server's plugin that runs in its place.
  std::map<std::string, std::string> plugins;
  // Sends no weight and registers nothing. The result has only the inputs and the outputs.
  bool check_only = false;
  // Runs on the loading thread whenever bytes of weights have left.
  std::function<void(const Progress&)> on_progress;
};

// One connection to a server, made when it is first needed and again after it breaks.
// Thread-safe. Copies share the connection. It reconnects with a back-off of about 1 s at most, and
// ignores http_proxy for a target on this host. If the server breaks the protocol, a request is
// INTERNAL, so a short result never passes for a whole one.
class Client {
 public:
  // Takes the next bytes of a file.
  using WritePiece = absl::FunctionRef<absl::Status(const Buffer&)>;
  // Gives them, and none at its end.
  using ReadPiece = absl::FunctionRef<absl::StatusOr<Buffer>()>;

  // `target` is HOST:PORT, unix:PATH, or any other name that gRPC resolves. If a token or a file of
  // the options is wrong, every request fails with INVALID_ARGUMENT and says why.
  explicit Client(const std::string& target, const ClientOptions& options = {});

  // Runs one call, on an open stream that no other thread is using. If a server that has answered
  // before goes away, a call that uses no handle and keeps nothing is tried again for about 3 s,
  // but not once three streams have broken under it. If a stream has died while idle, any call is
  // sent once more, and an output that was kept the first time goes when its lease ends.
  absl::StatusOr<Result> Execute(Call call) const;

  // Runs one call as the unary Execute RPC, with no retry. It is slower than Execute, and its
  // inputs and its outputs must each fit in 256 MiB.
  absl::StatusOr<Result> ExecuteUnary(Call call) const;

  // A proxy gives this stream to the least busy replica.
  Stream OpenStream() const;
  // A proxy gives this one to the replica that has the kernels, or the handles, of such a call.
  Stream OpenStream(const Call& like) const;

  // Whether its calls go through shared memory. It connects to find out.
  bool SharesMemory() const;
  // An uninitialised tensor that travels without a copy where they do. So do its slices, and
  // results. It may outlive the client and the server. It is the fastest of Call::output_buffers,
  // and may be an input at the same time. Without shared memory, it is ordinary memory.
  absl::StatusOr<Tensor> Empty(TensorDesc desc) const;

  // Puts a tensor on a device, and returns it with a handle in place of its contents.
  absl::StatusOr<Tensor> Upload(Tensor tensor, const UploadOptions& options = {}) const;

  // The contents of a tensor that has a handle.
  absl::StatusOr<Tensor> Download(Tensor resident) const;

  // Frees resident tensors in one round trip, and returns how many of them still existed.
  absl::StatusOr<int64_t> Release(const std::vector<std::string>& handles) const;

  // Warms the server's cache for a call. Only inputs that decide a shape need contents.
  absl::StatusOr<Compilation> Compile(const Call& call, const CompileOptions& options = {}) const;

  // Registers a graph, so that calls can have its hash or its name as their `op`. One without a
  // name is evicted when unused. Behind a proxy, calls of it go to the replica that has it, and the
  // other replicas lose the name. Large weights stream up, at any size.
  absl::StatusOr<GraphInfo> PutGraph(const Graph& graph, const std::string& name = "",
                                     const GraphOptions& options = {}) const;

  // Gives the bytes of a saved graph, which are whole only if this succeeds. `name` may be a hash.
  absl::Status SaveGraph(const std::string& name, WritePiece write) const;
  // Registers a saved graph, as PutGraph does.
  absl::StatusOr<GraphInfo> LoadGraph(ReadPiece read, const std::string& name = "",
                                      const GraphOptions& options = {}) const;

  // Registers an ONNX model, as PutGraph does. The server imports it, and gets the parts of its
  // files that it asks for. External data is sent only from inside the model's own folder.
  absl::StatusOr<GraphInfo> LoadOnnx(const std::string& path, const std::string& name = "",
                                     const OnnxOptions& options = {}) const;
  // A model in memory has no folder, and so no external data.
  absl::StatusOr<GraphInfo> LoadOnnx(Buffer model, const std::string& name = "",
                                     const OnnxOptions& options = {}) const;

  // Those of this client's token, the most recently used first, and then the server's own.
  absl::StatusOr<std::vector<GraphInfo>> ListGraphs() const;
  // Takes a name or a hash.
  absl::StatusOr<GraphInfo> GetGraph(const std::string& name) const;

  // Takes a name or a hash.
  absl::Status DeleteGraph(const std::string& name) const;

  // Family by family.
  absl::StatusOr<std::vector<OperatorInfo>> ListOperators() const;
  // Also describes a graph.
  absl::StatusOr<OperatorInfo> GetOperator(const std::string& name) const;

  absl::StatusOr<ServerStatus> GetStatus(const StatusOptions& options = {}) const;

  // Asks the standard gRPC health service, which needs no token.
  absl::StatusOr<bool> IsServing() const;

 private:
  class Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace opkiln::inline client
