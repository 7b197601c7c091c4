// The headers that a proxy routes by, and what the client does when replicas go.
#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "clients/cpp/stream_pool.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "gtest/gtest.h"
#include "opkiln/client.h"
#include "opkiln/v1/kiln.grpc.pb.h"
#include "tests/clients/support.h"

namespace opkiln {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::SizeIs;

// Stands for a proxy and its replicas. An RPC goes to the replica that it names, unless that is
// down, and otherwise to one that no RPC has had: "00000001", "00000002" and so on.
class Fleet : public v1::Kiln::Service {
 public:
  Fleet() {
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_);
    server_ = builder.RegisterService(this).BuildAndStart();
  }
  ~Fleet() override { server_->Shutdown(); }

  std::string address() const { return absl::StrCat("127.0.0.1:", port_); }

  // "<method> <route> <replica>" for each RPC since the last look, with "-" for no header.
  std::vector<std::string> NewRpcs() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(rpcs_, {});
  }

  void SetDown(std::string replica) {
    const std::scoped_lock lock(mutex_);
    down_ = std::move(replica);
  }

  // The next `count` calls end their stream with `code`.
  void Break(int count, grpc::StatusCode code = grpc::UNAVAILABLE) {
    break_code_ = code;
    breaks_ = count;
  }

  // From now on, streams end as those of a draining server do.
  void Drain() { draining_ = true; }

  // The next `count` calls are refused, with the retry time that a draining server gives.
  void Refuse(int count) { refusals_ = count; }

  grpc::Status ExecuteStream(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<v1::StreamResponse, v1::StreamRequest>* stream) override {
    const std::string replica = Place("stream", *context);
    for (v1::StreamRequest request; stream->Read(&request);) {
      if (draining_) return {grpc::UNAVAILABLE, "this server is stopping"};
      if (breaks_-- > 0) return {break_code_, "broken"};
      if (refusals_-- > 0) {
        v1::StreamResponse refusal;
        refusal.set_call_id(request.call_id());
        refusal.mutable_error()->set_code(grpc::UNAVAILABLE);
        refusal.mutable_error()->set_retry_after_ms(1);
        stream->Write(refusal);
        continue;
      }
      if (request.batch().empty()) stream->Write(ResponseTo(request, replica));
      for (const std::string& bytes : request.batch()) {
        v1::StreamRequest each;
        EXPECT_TRUE(each.ParseFromString(bytes));
        stream->Write(ResponseTo(each, replica));
      }
    }
    return grpc::Status::OK;
  }

  static v1::StreamResponse ResponseTo(const v1::StreamRequest& request,
                                       const std::string& replica) {
    v1::StreamResponse response;
    response.set_call_id(request.call_id());
    if (std::ranges::any_of(request.header().inputs(), [&](const v1::Tensor& input) {
          return !input.handle().empty() && !input.handle().starts_with(replica);
        })) {
      response.mutable_error()->set_code(grpc::NOT_FOUND);
    } else {
      Answer(request.header(), replica, response);
    }
    return response;
  }

  grpc::Status Execute(grpc::ServerContext* context, const v1::ExecuteRequest* request,
                       v1::ExecuteResponse* response) override {
    Answer(*request, Place("unary", *context), *response);
    if (request->op() == "Short") response->mutable_outputs(0)->set_shape(0, 4);
    return breaks_-- > 0 ? grpc::Status(break_code_, "broken") : grpc::Status::OK;
  }

  grpc::Status Compile(grpc::ServerContext* context, const v1::CompileRequest* /*request*/,
                       v1::CompileResponse* /*response*/) override {
    Place("compile", *context);
    return grpc::Status::OK;
  }

  grpc::Status Release(grpc::ServerContext* context, const v1::ReleaseRequest* request,
                       v1::ReleaseResponse* response) override {
    const std::string replica = Place("release", *context);
    response->set_released(std::ranges::count_if(
        request->handles(),
        [&](const std::string& handle) { return handle.starts_with(replica); }));
    return breaks_-- > 0 ? grpc::Status(break_code_, "broken") : grpc::Status::OK;
  }

  grpc::Status PutGraph(grpc::ServerContext* context, const v1::PutGraphRequest* request,
                        v1::PutGraphResponse* response) override {
    response->set_replica(Place("put", *context));
    response->mutable_graph()->set_hash("sha256:0");
    response->mutable_graph()->add_names(request->name());
    return grpc::Status::OK;
  }

 private:
  template <typename Response>
  static void Answer(const v1::ExecuteRequest& call, const std::string& replica, Response& out) {
    v1::Tensor& output = *out.add_outputs();
    output.set_dtype("int8");
    output.add_shape(0);
    if (call.keep()) output.set_handle(replica + ".x");
    out.mutable_stats();
  }

  std::string Place(absl::string_view method, const grpc::ServerContext& context) {
    const auto header = [&headers = context.client_metadata()](const char* name) {
      const auto found = headers.find(name);
      return found == headers.end() ? "-" : std::string(found->second.begin(), found->second.end());
    };
    std::string named = header("opkiln-replica");
    const std::scoped_lock lock(mutex_);
    rpcs_.push_back(absl::StrCat(method, " ", header("opkiln-route"), " ", named));
    if (named != "-" && named != down_) return named;
    return absl::StrCat(absl::Hex(++replicas_, absl::kZeroPad8));
  }

  std::mutex mutex_;
  std::vector<std::string> rpcs_;
  std::string down_;
  int replicas_ = 0;
  std::atomic<bool> draining_ = false;
  std::atomic<int> refusals_ = 0;
  std::atomic<int> breaks_ = 0;
  std::atomic<grpc::StatusCode> break_code_ = grpc::UNAVAILABLE;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

Tensor Empty(DType dtype, int64_t columns = 1) { return {.desc = {dtype, {0, columns}}}; }
Tensor Resident(std::string handle) { return {{DType::kInt8, {}}, {}, std::move(handle)}; }
Call Neg(Tensor input = Empty(DType::kInt8)) { return {.op = "Neg", .inputs = {std::move(input)}}; }
Call Kept(std::string op) { return {.op = std::move(op), .keep = true}; }

std::string HandleOf(const absl::StatusOr<Result>& result) {
  return result.value().outputs.at(0).handle;
}

class RoutingTest : public testing::Test {
 protected:
  void Run(const Call& call) const { EXPECT_EQ(client_.Execute(call).status(), absl::OkStatus()); }

  Fleet fleet_;
  Client client_{fleet_.address()};
};

TEST_F(RoutingTest, EachRouteHasOneStreamWhateverTheShapes) {
  for (int64_t columns = 1; columns <= 3; ++columns) {
    const Tensor x = Empty(DType::kFloat32, columns);
    Run({.op = "Add", .inputs = {x, x}});
    Run({.op = "Add", .inputs = {std::nullopt, Empty(DType::kBool), std::nullopt}});
  }
  EXPECT_THAT(fleet_.NewRpcs(), ElementsAre("stream Add:float32,float32 -", "stream Add:,bool, -"));
}

TEST_F(RoutingTest, AnyNameMakesALegalHeader) {
  Run({.op = "my op/é\n-1.0_"});
  Run({.op = std::string(200, 'a')});
  EXPECT_THAT(fleet_.NewRpcs(),
              ElementsAre("stream my_op____-1.0_: -", "stream " + std::string(128, 'a') + " -"));
}

TEST_F(RoutingTest, EveryKindOfRequestNamesItsRouteAndItsHandlesReplica) {
  const Call call = Neg(Resident("abcdef01.x"));
  Run(call);
  EXPECT_TRUE(client_.ExecuteUnary(call).ok());
  EXPECT_TRUE(client_.Compile(call).ok());
  EXPECT_THAT(fleet_.NewRpcs(), ElementsAre("stream Neg:int8 abcdef01", "unary Neg:int8 abcdef01",
                                            "compile Neg:int8 abcdef01"));
}

TEST_F(RoutingTest, GraphGoesByItsOperatorsOrToTheReplicaThatHasItsName) {
  const Graph graph = Graph::Create({}, {{"a", "Constant"}, {"b", "Neg", {"a"}}}, {"b"}).value();
  Run({.graph = graph});
  ASSERT_TRUE(client_.PutGraph(graph, "mine").ok());
  ASSERT_TRUE(client_.PutGraph(graph, "too").ok());
  Run({.op = "mine"});
  EXPECT_THAT(fleet_.NewRpcs(), ElementsAre("stream Constant.Neg: -", "put - -", "put - 00000002",
                                            "stream mine: 00000002"));
}

TEST_F(RoutingTest, StreamHasTheRouteOfItsSampleOrNone) {
  for (Stream& stream : std::array{client_.OpenStream(Neg()), client_.OpenStream()}) {
    stream.Submit({.op = "Abs"});
    EXPECT_TRUE(stream.Wait().value().result.ok());
  }
  EXPECT_THAT(fleet_.NewRpcs(), ElementsAre("stream Neg:int8 -", "stream - -"));
}

TEST_F(RoutingTest, StreamFollowsItsHandlesFromReplicaToReplica) {
  Stream stream = client_.OpenStream();
  for (const char* handle : {"", "aaaaaaaa.x", "", "aaaaaaaa.y", "bbbbbbbb.x"}) {
    stream.Submit(Neg(*handle == '\0' ? Empty(DType::kInt8) : Resident(handle)));
  }
  while (const auto call = stream.Wait()) EXPECT_TRUE(call->result.ok()) << call->id;
  EXPECT_THAT(fleet_.NewRpcs(),
              ElementsAre("stream - -", "stream - aaaaaaaa", "stream - bbbbbbbb"));
}

TEST_F(RoutingTest, ReleaseAsksEachReplicaForItsOwnEvenIfOneFails) {
  const std::vector<std::string> handles{"aaaaaaaa.x", "bbbbbbbb.x", "aaaaaaaa.y", "no\nhexes.x"};
  EXPECT_EQ(client_.Release(handles).value(), 3);
  EXPECT_THAT(fleet_.NewRpcs(),
              ElementsAre("release - -", "release - aaaaaaaa", "release - bbbbbbbb"));
  fleet_.Break(1);
  EXPECT_THAT(client_.Release(handles), Fails(StatusCode::kUnavailable, "broken"));
  EXPECT_THAT(fleet_.NewRpcs(), SizeIs(3));
}

TEST_F(RoutingTest, HandlesStayTogetherHoweverTheyAreMade) {
  EXPECT_EQ(HandleOf(client_.ExecuteUnary(Kept("A"))), "00000001.x");
  EXPECT_EQ(client_.Upload(Empty(DType::kInt8)).value().handle, "00000001.x");
  EXPECT_EQ(HandleOf(client_.Execute({.inputs = {Resident("aaaaaaaa.x")}, .keep = true})),
            "aaaaaaaa.x");
  Stream stream = client_.OpenStream();
  stream.Submit(Neg());
  stream.Submit(Kept("B"));
  EXPECT_EQ(HandleOf(stream.Wait().value().result), "");
  EXPECT_EQ(HandleOf(stream.Wait().value().result), "00000001.x");
}

TEST_F(RoutingTest, FirstHandlesOfSeveralThreadsStayTogether) {
  std::vector<std::jthread> threads(8);
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread(
        [this, i] { EXPECT_EQ(HandleOf(client_.Execute(Kept(absl::StrCat(i)))), "00000001.x"); });
  }
}

TEST_F(RoutingTest, AdoptsTheReplicaThatAnswersForALostOne) {
  EXPECT_EQ(HandleOf(client_.Execute(Kept("A"))), "00000001.x");
  fleet_.SetDown("00000001");
  EXPECT_EQ(HandleOf(client_.Execute(Kept("B"))), "00000002.x");
  EXPECT_EQ(HandleOf(client_.Execute(Kept("A"))), "00000002.x");
  EXPECT_EQ(HandleOf(client_.Execute(Kept("C"))), "00000002.x");
}

TEST_F(RoutingTest, HandleWorksAgainOnceItsReplicaIsBack) {
  const Call call = Neg(Resident("aaaaaaaa.x"));
  fleet_.SetDown("aaaaaaaa");
  EXPECT_THAT(client_.Execute(call), Fails(StatusCode::kNotFound, ""));
  fleet_.SetDown("");
  Run(call);
}

TEST_F(RoutingTest, CallOutlastsAStreamThatBreaksInAnyWay) {
  for (const auto code : {grpc::UNAVAILABLE, grpc::CANCELLED, grpc::INTERNAL, grpc::UNKNOWN}) {
    fleet_.Break(1, code);
    Run({.op = absl::StrCat(code)});
    EXPECT_THAT(fleet_.NewRpcs(), SizeIs(2)) << code;
  }
}

TEST_F(RoutingTest, CallThatMayStopServersReachesNoFourthOne) {
  Run(Neg());
  fleet_.Break(100);
  // First on the stream that is open already, and then on new ones only.
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(client_.Execute(Neg()), Fails(StatusCode::kUnavailable, "three servers"));
    EXPECT_THAT(fleet_.NewRpcs(), SizeIs(3));
  }
}

TEST_F(RoutingTest, CallThatWritesOverItsInputIsNotSentAgain) {
  const Tensor x = Tensor::FromVector<int32_t>({DType::kInt32, {2}}, {1, 2});
  fleet_.Break(1);
  EXPECT_THAT(client_.Execute({.op = "Neg", .inputs = {x}, .output_buffers = {x.data}}),
              Fails(StatusCode::kUnavailable, ""));
  EXPECT_THAT(fleet_.NewRpcs(), SizeIs(1));
}

TEST_F(RoutingTest, RefusalsWithARetryTimeDoNotCountAsLostServers) {
  fleet_.Refuse(4);
  Run(Neg());
  EXPECT_THAT(fleet_.NewRpcs(), SizeIs(5));
}

TEST_F(RoutingTest, OtherCallsAndOtherFailuresAreNotRetried) {
  const auto broken = Fails(StatusCode::kUnavailable, "broken");
  fleet_.Break(100);
  EXPECT_THAT(client_.Execute(Kept("A")), broken);
  EXPECT_THAT(client_.Execute(Neg(Resident("aaaaaaaa.x"))), broken);
  EXPECT_THAT(client_.ExecuteUnary(Neg()), broken);
  EXPECT_THAT(Client(fleet_.address(), {.retry_time = {}}).Execute(Neg()), broken);
  fleet_.Break(100, grpc::UNAUTHENTICATED);
  EXPECT_THAT(client_.Execute(Neg()), Fails(StatusCode::kUnauthenticated, "broken"));
  EXPECT_THAT(fleet_.NewRpcs(), SizeIs(5));
}

TEST_F(RoutingTest, RetriesBackOffAndEnd) {
  fleet_.Drain();
  EXPECT_THAT(client_.Execute(Neg()), Fails(StatusCode::kUnavailable, "stopping"));
  EXPECT_THAT(fleet_.NewRpcs(), SizeIs(testing::AllOf(testing::Gt(2), testing::Lt(15))));

  // Pauses of 10, 20 and 40 ms fit, and a slow host fits fewer.
  Call hasty = Neg();
  hasty.timeout = std::chrono::milliseconds(100);
  EXPECT_FALSE(client_.Execute(hasty).ok());
  EXPECT_THAT(fleet_.NewRpcs(), SizeIs(testing::Le(4)));
}

TEST_F(RoutingTest, ShortUnaryResultDoesNotPassForAWholeOne) {
  EXPECT_THAT(client_.ExecuteUnary({.op = "Short"}),
              Fails(StatusCode::kInternal, "output 0 has 0 of 4 bytes"));
}

TEST_F(RoutingTest, IdleStreamsAreBoundedAndTheLeastRecentlyUsedGoes) {
  for (size_t route = 0; route <= StreamPool::kMostIdle; ++route) Run({.op = absl::StrCat(route)});
  fleet_.NewRpcs();
  Run({.op = "1"});
  Run({.op = "0"});
  EXPECT_THAT(fleet_.NewRpcs(), ElementsAre("stream 0: -"));
}

TEST_F(RoutingTest, EvenABusyStreamRetires) {
  StreamPool pool(std::make_shared<Channel>(fleet_.address(), ClientOptions()));
  const auto streams_opened_at = [&](int second) {
    StreamPool::Entry entry = pool.Take({"route"}, Clock::time_point(std::chrono::seconds(second)));
    entry.pipeline->Submit(Neg());
    EXPECT_TRUE(entry.pipeline->WaitUntil(kNever).value().result.ok());
    pool.Return(std::move(entry));
    return fleet_.NewRpcs().size();
  };
  EXPECT_EQ(streams_opened_at(0), 1);
  EXPECT_EQ(streams_opened_at(59), 0);
  EXPECT_EQ(streams_opened_at(61), 1);
  EXPECT_EQ(streams_opened_at(62), 0);
}

}  // namespace
}  // namespace opkiln
