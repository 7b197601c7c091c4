#include "opkiln/client.h"

#include <algorithm>
#include <map>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "clients/cpp/channel.h"
#include "clients/cpp/encoded_graph.h"
#include "clients/cpp/graph_names.h"
#include "clients/cpp/input_entries.h"
#include "clients/cpp/messages.h"
#include "clients/cpp/onnx_load.h"
#include "clients/cpp/pipeline.h"
#include "clients/cpp/saved_graphs.h"
#include "clients/cpp/shared_heap.h"
#include "clients/cpp/stream_pool.h"
#include "clients/cpp/unary.h"
#include "clients/cpp/weight_uploads.h"
#include "google/protobuf/wrappers.pb.h"
#include "kernels/tensor/status.h"

namespace opkiln::inline client {
namespace {

constexpr std::chrono::milliseconds kFirstPause(10);
constexpr std::chrono::milliseconds kLongestPause(400);
// A call that crashes servers must not go round them all. Its last try waits until a proxy has
// noticed the first loss, which may be all that broke the second stream.
constexpr int kMostDeliveries = 3;
constexpr Clock::duration kLastPause = std::chrono::seconds(2);

absl::StatusOr<Tensor> FirstOutput(absl::StatusOr<Result> result) {
  if (!result.ok()) return result.status();
  return std::move(result->outputs.front());
}

// Sends a call, with its graph only if the server does not know that by its hash.
template <typename Send>
auto SendByHash(const Call& call, Send send) -> decltype(send(call)) {
  if (!call.graph || !call.op.empty()) return send(call);
  Graph::Encoded& graph = call.graph->encoded();
  if (std::string hash = graph.hash(); !hash.empty()) {
    Call by_hash = call;
    by_hash.op = std::move(hash);
    by_hash.graph.reset();
    if (auto answer = send(by_hash); !absl::IsNotFound(answer.status())) return answer;
  }
  auto answer = send(call);
  if (answer.ok()) graph.set_hash(answer->stats.graph);
  return answer;
}

}  // namespace

Stream::Stream(std::unique_ptr<Pipeline> pipeline) : pipeline_(std::move(pipeline)) {
  pipeline_->FollowNames();
}
Stream::Stream(Stream&& other) noexcept = default;
Stream& Stream::operator=(Stream&& other) noexcept = default;
Stream::~Stream() = default;

CallId Stream::Submit(Call call) { return pipeline_->Submit(std::move(call)); }
std::optional<FinishedCall> Stream::Wait() { return WaitUntil(kNever); }
std::optional<FinishedCall> Stream::WaitUntil(Clock::time_point deadline) {
  return pipeline_->WaitUntil(deadline);
}
void Stream::Cancel(CallId id) { pipeline_->Cancel(id); }
int64_t Stream::pending() const { return pipeline_->pending(); }

// What the copies of a Client have in common: the connection, and its idle streams.
class Client::Shared {
 public:
  Shared(const std::string& target, const ClientOptions& options)
      : channel_(std::make_shared<Channel>(target, options)), streams_(channel_) {}

  const std::shared_ptr<Channel>& channel() const { return channel_; }

  Route RouteOf(const Call& call) const {
    return {RouteKey(call), channel_->home().ReplicaFor(call)};
  }

  Route HomeRoute() const { return {.replica = channel_->home().ReplicaFor({.keep = true})}; }

  Clock::time_point DeadlineOf(const Call& call) const {
    return DeadlineAfter(channel_->TimeoutOf(call));
  }

  // Leads to the graph's replica if that is known, and otherwise to the home replica.
  Route GraphRoute(const std::string& name) const {
    return {.replica = channel_->home().ReplicaFor({.op = name, .keep = true})};
  }

  // Calls `send` again if the first attempt missed a graph that another replica has.
  template <typename Send>
  auto RetryAfterLookup(const Call& call, Clock::time_point deadline, Send send) const
      -> decltype(send()) {
    const bool was_placed = IsPlaced(*channel_, call);
    auto answer = send();
    // If the lookup fails, the request's own error says more.
    if (!MayHaveMissedGraph(answer.status(), was_placed) ||
        !LookUpGraph(*channel_, call, deadline).value_or(false)) {
      return answer;
    }
    RETURN_IF_ERROR(CheckHandleIsWithGraph(*channel_, call));
    return send();
  }

  // Sends a call as a unary RPC, with the checks on its graph's name that a Pipeline makes itself.
  template <typename Send>
  auto SendUnary(const Call& call, Clock::time_point deadline, Send send) const {
    return RetryAfterLookup(call, deadline, [&]() -> decltype(send(call)) {
      RETURN_IF_ERROR(RenewLease(*channel_, call.op, deadline));
      const bool is_placed = IsPlaced(*channel_, call);
      auto answer = SendByHash(call, send);
      if (answer.ok() && !is_placed) {
        RETURN_IF_ERROR(CheckAnswer(*channel_, call, answer->stats.graph, deadline));
      }
      return answer;
    });
  }

  // Makes sure that the graph's place is known and current, if any replica has the graph.
  absl::Status Locate(const std::string& name) const {
    if (channel_->home().PlaceOf(name)) return RenewLease(*channel_, name, DeadlineOf({}));
    return LookUpGraph(*channel_, {.op = name}, DeadlineOf({})).status();
  }

  absl::StatusOr<Result> Execute(Call call) {
    const Clock::time_point deadline = DeadlineOf(call);
    const auto settling = channel_->home().LockUntilSettled(call, deadline);
    channel_->OpenSharedMemory(deadline);
    bool is_first = true;
    return RetryAfterLookup(call, deadline, [&] {
      if (!std::exchange(is_first, false)) call.timeout = TimeLeft(deadline);
      return ExecuteWithRetries(call, deadline);
    });
  }

  template <typename Response>
  absl::StatusOr<Response> Ask(const char* path, const google::protobuf::MessageLite& request,
                               const Route& route = {}, const Call& call = {}) const {
    Response response;
    RETURN_IF_ERROR(
        channel_->CallUnary(path, route, Serialize(request), response, DeadlineOf(call)));
    return response;
  }

  // Sends a request to the replica that has the graph.
  template <typename Response>
  absl::StatusOr<Response> AskAbout(const std::string& name, const char* path,
                                    const google::protobuf::MessageLite& request) const {
    RETURN_IF_ERROR(Locate(name));
    return RetryAfterLookup({.op = name}, DeadlineOf({}),
                            [&] { return Ask<Response>(path, request, GraphRoute(name)); });
  }

  // Puts a graph on the home replica with `send`, and then claims its name.
  absl::StatusOr<GraphInfo> Register(
      const std::string& name,
      absl::FunctionRef<absl::StatusOr<v1::PutGraphResponse>(const Route&)> send) const {
    Home& home = channel_->home();
    const auto settling = home.LockUntilSettled({.keep = true}, DeadlineOf({}));
    const Route route = HomeRoute();
    ASSIGN_OR_RETURN(const v1::PutGraphResponse response, send(route));
    ASSIGN_OR_RETURN(GraphInfo info, Decode(response.graph()));
    home.Learn(route.replica, response.replica());
    home.SetPlace(info.hash, {response.replica(), info.hash});
    if (name.empty()) return info;
    // The name has no lease until it has been claimed.
    home.SetPlace(name, {.replica = response.replica(), .expires = Clock::now()});
    RETURN_IF_ERROR(WithContext("taking the name " + Quote(name) + " from the other replicas",
                                ClaimName(*channel_, name, response.replica(), DeadlineOf({}))));
    return info;
  }

  absl::StatusOr<GraphInfo> LoadOnnx(OnnxFiles files, const std::string& name,
                                     const OnnxOptions& options) const {
    for (const auto& texts : {{name, options.soc}, options.override}) {
      for (const std::string& text : texts) RETURN_IF_ERROR(CheckText(text));
    }
    for (const auto& [replaced, plugin] : options.plugins) {
      RETURN_IF_ERROR(CheckText(replaced));
      RETURN_IF_ERROR(CheckText(plugin));
    }
    const auto send = [&](const Route& route) {
      return SendOnnx(*channel_, route, files, name, options);
    };
    if (options.check_only) {
      ASSIGN_OR_RETURN(const v1::PutGraphResponse checked, send({}));
      return Decode(checked.graph());
    }
    RETURN_IF_ERROR(Locate(name));
    return Register(name, send);
  }

 private:
  absl::StatusOr<Result> ExecuteWithRetries(Call& call, Clock::time_point deadline) {
    // No proxy is in the way of shared memory, so any stream will do.
    StreamPool::Entry stream =
        streams_.Take(channel_->heap() != nullptr ? Route() : RouteOf(call), Clock::now());
    // Nobody watches an idle stream, so only a call finds out that its server has gone.
    bool may_be_stale = stream.pipeline->connected();
    absl::StatusOr<Result> result = Run(call, *stream.pipeline, deadline);
    if (absl::IsUnavailable(result.status()) && channel_->options().retry_time.count() > 0) {
      const bool repeats =
          channel_->reached() && !call.keep && !call.step && FirstHandle(call) == nullptr;
      const Clock::time_point end =
          std::min(deadline, DeadlineAfter(channel_->options().retry_time));
      int deliveries = 0;
      for (auto pause = kFirstPause; absl::IsUnavailable(result.status());
           pause = std::min(2 * pause, kLongestPause)) {
        const bool is_delivery = MayHaveBeenDelivered(result.status());
        // Part of its input may be its result by now.
        if (is_delivery && WritesOverInput(call)) break;
        if (is_delivery && ++deliveries == kMostDeliveries) {
          return WithContext(
              "three servers went away under this call, which may be what stops them",
              result.status());
        }
        if (!std::exchange(may_be_stale, false) && !(repeats && Clock::now() + pause < end)) break;
        Pause(pause, end, /*is_before_last_try=*/is_delivery && deliveries == kMostDeliveries - 1);
        if (repeats) channel_->AwaitConnection(end);
        call.timeout = TimeLeft(deadline);
        stream.pipeline = std::make_unique<Pipeline>(channel_, stream.route);
        result = Run(call, *stream.pipeline, deadline);
      }
    }
    // A draining server refuses calls on a stream that it leaves open.
    if (!absl::IsUnavailable(result.status())) streams_.Return(std::move(stream));
    return result;
  }

  static void Pause(Clock::duration pause, Clock::time_point end, bool is_before_last_try) {
    if (is_before_last_try) {
      std::this_thread::sleep_for(std::min(kLastPause, (end - Clock::now()) / 3 * 2));
    } else if (Clock::now() + pause < end) {
      std::this_thread::sleep_for(pause);
    }
  }

  static absl::StatusOr<Result> Run(const Call& call, Pipeline& pipeline,
                                    Clock::time_point deadline) {
    return SendByHash(call, [&](const Call& sent) {
      pipeline.Submit(sent, deadline);
      return pipeline.WaitUntil(kNever)->result;
    });
  }

  const std::shared_ptr<Channel> channel_;
  StreamPool streams_;
};

Client::Client(const std::string& target, const ClientOptions& options)
    : shared_(std::make_shared<Shared>(target, options)) {}

absl::StatusOr<Result> Client::Execute(Call call) const {
  return shared_->Execute(std::move(call));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it stands in for Execute.
absl::StatusOr<Result> Client::ExecuteUnary(Call call) const {
  RETURN_IF_ERROR(CheckSendable(call));
  Channel& channel = *shared_->channel();
  const Clock::time_point deadline = shared_->DeadlineOf(call);
  const auto settling = channel.home().LockUntilSettled(call, deadline);
  Route route;
  const auto send = [&](const Call& sent) -> absl::StatusOr<Result> {
    route = shared_->RouteOf(call);
    v1::ExecuteResponse response;
    RETURN_IF_ERROR(
        channel.CallUnary("/opkiln.v1.Kiln/Execute", route, EncodeUnary(sent), response, deadline));
    return DecodeUnary(sent, response);
  };
  ASSIGN_OR_RETURN(Result result, shared_->SendUnary(call, deadline, send));
  if (const std::string* handle = FirstHandle(result.outputs)) {
    channel.home().Learn(route.replica, ReplicaOf(*handle));
  }
  return result;
}

Stream Client::OpenStream() const {
  return Stream(std::make_unique<Pipeline>(shared_->channel(), Route()));
}

Stream Client::OpenStream(const Call& like) const {
  return Stream(std::make_unique<Pipeline>(shared_->channel(), shared_->RouteOf(like)));
}

bool Client::SharesMemory() const {
  shared_->channel()->OpenSharedMemory(shared_->DeadlineOf({}));
  return shared_->channel()->heap() != nullptr;
}

absl::StatusOr<Tensor> Client::Empty(TensorDesc desc) const {
  const Clock::time_point deadline = shared_->DeadlineOf({});
  shared_->channel()->OpenSharedMemory(deadline);
  const std::shared_ptr<SharedHeap> heap = shared_->channel()->heap();
  return heap ? heap->AllocateTensor(std::move(desc), deadline) : Tensor::Allocate(std::move(desc));
}

absl::StatusOr<Tensor> Client::Upload(Tensor tensor, const UploadOptions& options) const {
  return FirstOutput(Execute({.op = "Identity",
                              .inputs = {std::move(tensor)},
                              .soc = options.soc,
                              .keep = true,
                              .ttl = options.ttl}));
}

absl::StatusOr<Tensor> Client::Download(Tensor resident) const {
  return FirstOutput(Execute({.op = "Identity", .inputs = {std::move(resident)}}));
}

absl::StatusOr<int64_t> Client::Release(const std::vector<std::string>& handles) const {
  std::map<std::string, v1::ReleaseRequest> by_replica;
  for (const std::string& handle : handles) {
    RETURN_IF_ERROR(CheckText(handle));
    by_replica[std::string(ReplicaOf(handle))].add_handles(handle);
  }
  // One replica's failure is no reason to leave the others' tensors.
  absl::Status status;
  int64_t released = 0;
  for (const auto& [replica, request] : by_replica) {
    const auto response =
        shared_->Ask<v1::ReleaseResponse>("/opkiln.v1.Kiln/Release", request, {.replica = replica});
    status.Update(response.status());
    if (response.ok()) released += response->released();
  }
  RETURN_IF_ERROR(status);
  return released;
}

absl::StatusOr<Compilation> Client::Compile(const Call& call, const CompileOptions& options) const {
  RETURN_IF_ERROR(CheckTexts(call));
  const auto send = [&](const Call& sent) -> absl::StatusOr<Compilation> {
    v1::CompileRequest request;
    EncodeHeader(sent, *request.mutable_call());
    request.set_explain(options.explain);
    request.set_assembly(options.assembly);
    request.set_plan_only(options.plan_only);
    request.set_graphviz(options.graphviz);
    ASSIGN_OR_RETURN(const auto response,
                     shared_->Ask<v1::CompileResponse>("/opkiln.v1.Kiln/Compile", request,
                                                       shared_->RouteOf(call), call));
    return Decode(response);
  };
  return shared_->SendUnary(call, shared_->DeadlineOf(call), send);
}

absl::StatusOr<GraphInfo> Client::PutGraph(const Graph& graph, const std::string& name,
                                           const GraphOptions& options) const {
  RETURN_IF_ERROR(CheckText(name));
  RETURN_IF_ERROR(CheckText(options.soc));
  RETURN_IF_ERROR(shared_->Locate(name));
  v1::PutGraphRequest request;
  *request.mutable_graph() = graph.encoded().message();
  request.set_name(name);
  request.set_soc(options.soc);
  std::vector<std::string> handles;
  // The graph shares their memory by then. If this fails, their leases end by themselves.
  const absl::Cleanup release = [&] { Release(handles).IgnoreError(); };
  RETURN_IF_ERROR(UploadWeights(*this, graph.encoded().uploads(), request, handles));
  const auto send = [&](const Route& route) {
    return shared_->Ask<v1::PutGraphResponse>("/opkiln.v1.Kiln/PutGraph", request, route);
  };
  ASSIGN_OR_RETURN(GraphInfo info, shared_->Register(name, send));
  graph.encoded().set_hash(info.hash);
  return info;
}

absl::Status Client::SaveGraph(const std::string& name, WritePiece write) const {
  RETURN_IF_ERROR(CheckText(name));
  RETURN_IF_ERROR(shared_->Locate(name));
  bool has_written = false;
  const auto write_piece = [&](const Buffer& piece) {
    has_written = true;
    return write(piece);
  };
  const auto receive = [&] {
    return ReceiveSavedGraph(*shared_->channel(), shared_->GraphRoute(name), name, write_piece);
  };
  absl::Status status = receive();
  // Pieces that were written cannot be taken back.
  if (!absl::IsNotFound(status) || has_written) return status;
  const auto moved = LookUpGraph(*shared_->channel(), {.op = name}, shared_->DeadlineOf({}));
  return moved.value_or(false) ? receive() : status;
}

absl::StatusOr<GraphInfo> Client::LoadGraph(ReadPiece read, const std::string& name,
                                            const GraphOptions& options) const {
  RETURN_IF_ERROR(CheckText(name));
  RETURN_IF_ERROR(CheckText(options.soc));
  RETURN_IF_ERROR(shared_->Locate(name));
  v1::LoadGraphRequest first;
  first.set_name(name);
  first.set_soc(options.soc);
  return shared_->Register(name, [&](const Route& route) {
    return SendSavedGraph(*shared_->channel(), route, first, read);
  });
}

absl::StatusOr<GraphInfo> Client::LoadOnnx(const std::string& path, const std::string& name,
                                           const OnnxOptions& options) const {
  absl::StatusOr<OnnxFiles> files = OnnxFiles::Open(path);
  absl::StatusOr<GraphInfo> graph =
      files.ok() ? shared_->LoadOnnx(*std::move(files), name, options) : files.status();
  return graph.ok() ? graph : WithContext(Quote(path), graph.status());
}

absl::StatusOr<GraphInfo> Client::LoadOnnx(Buffer model, const std::string& name,
                                           const OnnxOptions& options) const {
  return shared_->LoadOnnx(OnnxFiles(std::move(model)), name, options);
}

absl::StatusOr<GraphInfo> Client::GetGraph(const std::string& name) const {
  // On the wire, no name asks for all.
  if (name.empty()) return absl::NotFoundError("the graph's name is empty");
  RETURN_IF_ERROR(CheckText(name));
  v1::ListGraphsRequest request;
  request.set_name(name);
  ASSIGN_OR_RETURN(const auto response, shared_->AskAbout<v1::ListGraphsResponse>(
                                            name, "/opkiln.v1.Kiln/ListGraphs", request));
  if (response.graphs_size() == 1) return Decode(response.graphs(0));
  return BadAnswer(absl::StrCat(response.graphs_size(), " graphs have one name"));
}

absl::StatusOr<std::vector<GraphInfo>> Client::ListGraphs() const {
  ASSIGN_OR_RETURN(const std::vector<v1::GraphInfo> messages,
                   ListAllGraphs(*shared_->channel(), shared_->DeadlineOf({})));
  std::vector<GraphInfo> graphs;
  for (const v1::GraphInfo& message : messages) {
    ASSIGN_OR_RETURN(GraphInfo info, Decode(message));
    graphs.push_back(std::move(info));
  }
  return graphs;
}

absl::Status Client::DeleteGraph(const std::string& name) const {
  RETURN_IF_ERROR(CheckText(name));
  v1::DeleteGraphRequest request;
  request.set_name(name);
  RETURN_IF_ERROR(
      shared_->AskAbout<v1::DeleteGraphResponse>(name, "/opkiln.v1.Kiln/DeleteGraph", request)
          .status());
  shared_->channel()->home().ForgetGraph(name);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<OperatorInfo>> Client::ListOperators() const {
  ASSIGN_OR_RETURN(const auto response,
                   shared_->Ask<v1::ListOperatorsResponse>("/opkiln.v1.Kiln/ListOperators",
                                                           v1::ListOperatorsRequest()));
  std::vector<OperatorInfo> operators;
  for (const v1::OperatorInfo& info : response.operators()) operators.push_back(Decode(info));
  return operators;
}

absl::StatusOr<OperatorInfo> Client::GetOperator(const std::string& name) const {
  // On the wire, no name asks for all.
  if (name.empty()) return absl::NotFoundError("the operator's name is empty");
  RETURN_IF_ERROR(CheckText(name));
  v1::ListOperatorsRequest request;
  request.set_name(name);
  ASSIGN_OR_RETURN(const auto response, shared_->AskAbout<v1::ListOperatorsResponse>(
                                            name, "/opkiln.v1.Kiln/ListOperators", request));
  if (response.operators_size() != 1) {
    return BadAnswer(absl::StrCat(response.operators_size(), " operators have one name"));
  }
  return Decode(response.operators(0));
}

absl::StatusOr<ServerStatus> Client::GetStatus(const StatusOptions& options) const {
  v1::GetStatusRequest request;
  request.set_plans(options.plans);
  ASSIGN_OR_RETURN(const auto response,
                   shared_->Ask<v1::GetStatusResponse>("/opkiln.v1.Kiln/GetStatus", request));
  return Decode(response);
}

absl::StatusOr<bool> Client::IsServing() const {
  // These have the wire form of health.proto's messages, which the caller's program may link too.
  using Request = google::protobuf::StringValue;
  using Response = google::protobuf::Int32Value;
  constexpr int kServing = 1;
  ASSIGN_OR_RETURN(const auto response,
                   shared_->Ask<Response>("/grpc.health.v1.Health/Check", Request()));
  return response.value() == kServing;
}

}  // namespace opkiln::inline client
