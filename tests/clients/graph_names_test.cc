// Calls by a name that two replicas have. tests/deploy/test_graphs.py uses the real proxy.
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "google/protobuf/empty.pb.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "gtest/gtest.h"
#include "opkiln/client.h"
#include "opkiln/v1/kiln.grpc.pb.h"
#include "tests/clients/support.h"

namespace opkiln {
namespace {

// Stands for a proxy and two replicas that both have the name "prod". A request that names no
// replica goes to the one with the older put.
class TwoPuts : public v1::Kiln::Service {
 public:
  static constexpr const char* kOld = "aaaaaaaa";
  static constexpr const char* kNew = "bbbbbbbb";

  TwoPuts() {
    using google::protobuf::Empty;
    using google::protobuf::MessageLite;
    const auto check = [](TwoPuts*, grpc::ServerContext* context, const Empty*, Empty*) {
      context->AddInitialMetadata("opkiln-replicas", absl::StrCat(kOld, ",", kNew));
      Route(*context);
      return grpc::Status::OK;
    };
    AddMethod(new grpc::internal::RpcServiceMethod(
        "/grpc.health.v1.Health/Check", grpc::internal::RpcMethod::NORMAL_RPC,
        new grpc::internal::RpcMethodHandler<TwoPuts, Empty, Empty, MessageLite, MessageLite>(
            check, this)));
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_);
    server_ = builder.RegisterService(this).BuildAndStart();
  }
  ~TwoPuts() override { server_->Shutdown(); }

  std::string address() const { return absl::StrCat("127.0.0.1:", port_); }

  // Empty if the replica has lost the name.
  std::string HashOn(const std::string& replica) {
    const std::scoped_lock lock(mutex_);
    return hashes_[replica];
  }

  // Leaves the name only on this replica.
  void MoveTo(const std::string& replica) {
    const std::scoped_lock lock(mutex_);
    hashes_ = {{replica, "sha256:moved"}};
  }

  grpc::Status ExecuteStream(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<v1::StreamResponse, v1::StreamRequest>* stream) override {
    const std::string replica = Route(*context);
    for (v1::StreamRequest request; stream->Read(&request);) {
      v1::StreamResponse response;
      response.set_call_id(request.call_id());
      if (!Answer(replica, response)) response.mutable_error()->set_code(grpc::NOT_FOUND);
      stream->Write(response);
    }
    return grpc::Status::OK;
  }

  grpc::Status Execute(grpc::ServerContext* context, const v1::ExecuteRequest* /*request*/,
                       v1::ExecuteResponse* response) override {
    return Answer(Route(*context), *response) ? grpc::Status::OK : Missing();
  }

  grpc::Status SaveGraph(grpc::ServerContext* context, const v1::SaveGraphRequest* /*request*/,
                         grpc::ServerWriter<v1::SaveGraphResponse>* writer) override {
    v1::SaveGraphResponse piece;
    piece.set_data(HashOn(Route(*context)));
    if (piece.data().empty()) return Missing();
    writer->Write(piece);
    return grpc::Status::OK;
  }

  grpc::Status ListGraphs(grpc::ServerContext* context, const v1::ListGraphsRequest* /*request*/,
                          v1::ListGraphsResponse* response) override {
    const std::string replica = Route(*context);
    if (HashOn(replica).empty()) return Missing();
    v1::GraphInfo& graph = *response->add_graphs();
    graph.set_hash(HashOn(replica));
    graph.add_names("prod");
    graph.add_named_at_us(replica == kOld ? 1 : 2);
    return grpc::Status::OK;
  }

  grpc::Status DeleteGraph(grpc::ServerContext* context, const v1::DeleteGraphRequest* request,
                           v1::DeleteGraphResponse* /*response*/) override {
    // Deleting by name could remove a put that has come meanwhile.
    EXPECT_EQ(request->name(), "sha256:old");
    const std::scoped_lock lock(mutex_);
    hashes_.erase(Route(*context));
    return grpc::Status::OK;
  }

 private:
  static grpc::Status Missing() { return {grpc::NOT_FOUND, "unknown operator"}; }

  // Adds the proxy's header to the response, and returns the replica.
  static std::string Route(grpc::ServerContext& context) {
    context.AddInitialMetadata("opkiln-proxy-buffer", "0");
    const auto named = context.client_metadata().find("opkiln-replica");
    if (named == context.client_metadata().end()) return kOld;
    return {named->second.begin(), named->second.end()};
  }

  template <typename Response>
  bool Answer(const std::string& replica, Response& response) {
    if (HashOn(replica).empty()) return false;
    v1::Tensor& output = *response.add_outputs();
    output.set_dtype("int8");
    output.add_shape(0);
    response.mutable_stats()->set_graph(HashOn(replica));
    return true;
  }

  std::mutex mutex_;
  std::map<std::string, std::string> hashes_{{kOld, "sha256:old"}, {kNew, "sha256:new"}};
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

class GraphNamesTest : public testing::Test {
 protected:
  TwoPuts fleet_;
  Client client_{fleet_.address()};
};

TEST_F(GraphNamesTest, FirstCallThatRanTheOlderPutIsSentAgain) {
  EXPECT_EQ(client_.Execute({.op = "prod"}).value().stats.graph, "sha256:new");
  EXPECT_EQ(fleet_.HashOn(TwoPuts::kOld), "");
}

TEST_F(GraphNamesTest, FirstUnaryCallThatRanTheOlderPutIsSentAgain) {
  EXPECT_EQ(client_.ExecuteUnary({.op = "prod"}).value().stats.graph, "sha256:new");
}

TEST_F(GraphNamesTest, StreamRefusesTheOlderPutsResultAndMoves) {
  Stream stream = client_.OpenStream();
  stream.Submit({.op = "prod"});
  EXPECT_THAT(stream.Wait().value().result, Fails(absl::StatusCode::kNotFound, "replaced"));
  stream.Submit({.op = "prod"});
  EXPECT_EQ(stream.Wait().value().result.value().stats.graph, "sha256:new");
}

TEST_F(GraphNamesTest, HandleOnAnotherReplicaIsNamedAsTheCause) {
  const Call call{.op = "prod", .inputs = {Tensor{{DType::kInt8, {}}, {}, "aaaaaaaa.x"}}};
  const auto apart = Fails(absl::StatusCode::kNotFound,
                           "is on replica bbbbbbbb, but the call's handle is on replica aaaaaaaa");
  EXPECT_THAT(client_.Execute(call), apart);
  Stream stream = client_.OpenStream();
  stream.Submit(call);
  EXPECT_THAT(stream.Wait().value().result, apart);
}

TEST_F(GraphNamesTest, SaveFollowsTheName) {
  std::string saved;
  const auto write = [&](const Buffer& piece) {
    saved.append(reinterpret_cast<const char*>(piece.data()), piece.size());
    return absl::OkStatus();
  };
  EXPECT_EQ(client_.SaveGraph("prod", write), absl::OkStatus());
  fleet_.MoveTo(TwoPuts::kOld);
  EXPECT_EQ(client_.SaveGraph("prod", write), absl::OkStatus());
  EXPECT_EQ(saved, "sha256:newsha256:moved");
}

TEST_F(GraphNamesTest, ListShowsTheNameOnlyOnTheLatestPut) {
  const std::vector<GraphInfo> graphs = client_.ListGraphs().value();
  ASSERT_EQ(graphs.size(), 2);
  EXPECT_THAT(graphs[0].names, testing::IsEmpty());
  EXPECT_EQ(graphs[1].hash, "sha256:new");
  EXPECT_THAT(graphs[1].names, testing::ElementsAre("prod"));
}

}  // namespace
}  // namespace opkiln
