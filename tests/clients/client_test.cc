// The client against a real server. A StatusOr's value() fails the test if it holds an error.
#include "opkiln/client.h"

#include <algorithm>
#include <map>
#include <thread>

#include "cpp_manual_examples.h"
#include "gtest/gtest.h"
#include "kernels/tensor/status.h"
#include "service/server.h"
#include "tests/clients/examples.h"
#include "tests/clients/ramps.h"
#include "tests/clients/support.h"

namespace opkiln {
namespace {

using absl::StatusCode;
using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

// The parameter says whether calls go through shared memory.
class ClientTest : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override { ASSERT_EQ(client_.SharesMemory(), GetParam()); }

  // Only the runner's own timeout bounds it, so the host's speed does not matter.
  void WaitUntilDevicesAreEmpty() const {
    while (std::ranges::any_of(client_.GetStatus().value().devices, &DeviceStatus::used_bytes)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  std::unique_ptr<Server> server_ = StartServer();
  const ClientOptions options_{.shared_memory = GetParam()};
  Client client_{server_->grpc_address(), options_};
};

INSTANTIATE_TEST_SUITE_P(Transports, ClientTest, testing::Bool(),
                         [](const auto& test) { return test.param ? "SharedMemory" : "Grpc"; });

TEST_P(ClientTest, ExecuteReturnsOutputsAndStats) {
  Call call = AddRamps(3, 10);
  call.soc = "Ascend910";
  const Result first = client_.Execute(call).value();
  EXPECT_EQ(ToString(first.outputs.at(0).desc), "int32[3]");
  EXPECT_THAT(FirstOutput(first), ElementsAre(10, 12, 14));
  EXPECT_EQ(first.stats.cache, "miss");
  EXPECT_EQ(first.stats.device, "Ascend910:0");
  EXPECT_GT(first.stats.compile_time.count(), 0);
  EXPECT_EQ(client_.Execute(call).value().stats.cache, "plan");
}

TEST_P(ClientTest, AttributesOmittedInputsAndSeveralOutputsReachTheServer) {
  const Tensor x = Tensor::FromVector<float>({DType::kFloat32, {2}}, {1, 5});
  const Result result = client_
                            .Execute({.op = "LayerNormalization",
                                      .inputs = {x, x, std::nullopt},
                                      .attrs = {{"epsilon", 0.0}},
                                      .out_dtype = DType::kFloat64,
                                      .outputs = 3})
                            .value();
  EXPECT_THAT(Values<double>(result.outputs.at(0)), ElementsAre(-1, 5));
  EXPECT_THAT(Values<float>(result.outputs.at(1)), ElementsAre(3));
  EXPECT_THAT(Values<float>(result.outputs.at(2)), ElementsAre(0.5));
}

TEST_P(ClientTest, TensorsAroundTheSizesOfAHeaderAndOfAFrameArriveWhole) {
  for (const int64_t count : {0, 1, 255, 256, 257, 1025, 131'071, 131'072, 131'073, 262'145}) {
    EXPECT_EQ(FirstOutput(client_.Execute(AddRamps(count, 7))), Ramp(count, 7, 2)) << count;
  }
}

TEST_P(ClientTest, LargeInputsOfDifferentSizesAndDTypesAreInterleavedCorrectly) {
  constexpr int64_t kRows = 37;
  constexpr int64_t kColumns = 20'011;
  std::vector<uint8_t> condition(kRows * kColumns);
  std::vector<int32_t> expected(condition.size());
  for (int64_t i = 0; i < std::ssize(condition); ++i) {
    condition[i] = i % 3 == 0;
    expected[i] = condition[i] ? i : -(i % kColumns);
  }
  const Shape shape{kRows, kColumns};
  const Call call{.op = "Where",
                  .inputs = {Tensor::FromVector({DType::kBool, shape}, condition),
                             Tensor::FromVector({DType::kInt32, shape}, Ramp(kRows * kColumns, 0)),
                             Ints(Ramp(kColumns, 0, -1))}};
  EXPECT_EQ(FirstOutput(client_.Execute(call)), expected);
}

TEST_P(ClientTest, ProgressRisesToTheTotals) {
  std::vector<Progress> seen;
  Call call = AddRamps(kLarge, 0);
  call.on_progress = [&](const Progress& progress) { seen.push_back(progress); };
  EXPECT_EQ(FirstOutput(client_.Execute(call)), Ramp(kLarge, 0, 2));
  ASSERT_GT(seen.size(), 10);
  EXPECT_TRUE(std::ranges::is_sorted(seen, {}, &Progress::sent));
  EXPECT_TRUE(std::ranges::is_sorted(seen, {}, &Progress::received));
  EXPECT_THAT(seen.back(), testing::FieldsAre(8 * kLarge, 8 * kLarge, 4 * kLarge, 4 * kLarge));
}

TEST_P(ClientTest, OutputLandsInTheCallersBufferIfItFits) {
  const Tensor space = Ints({-1, -1, -1});
  Call call = AddRamps(2, 5);
  call.output_buffers = {space.data};
  EXPECT_EQ(client_.Execute(call).value().outputs.at(0).data.data(), space.data.data());
  EXPECT_THAT(Values<int32_t>(space), ElementsAre(5, 7, -1));

  call.inputs = AddRamps(4, 0).inputs;
  EXPECT_THAT(client_.Execute(call), IsInvalid("takes 16 bytes, but its buffer has 12"));
}

TEST_P(ClientTest, AResidentTensorKeepsItsFormat) {
  const TensorDesc desc{
      DType::kInt32, {1, 1, 1, 2, 16}, Format::kNc1hwc0, {1, 1, 2, 16}, Format::kNhwc};
  const Tensor resident = client_.Upload(Tensor::FromVector(desc, Ramp(32, 0))).value();
  EXPECT_EQ(resident.desc, desc);
  const Call call{.op = "Neg", .inputs = {resident}};
  EXPECT_THAT(client_.Compile(call).value().outputs, ElementsAre(desc));
  for (const auto& result : {client_.Execute(call), client_.ExecuteUnary(call)}) {
    EXPECT_EQ(result.value().outputs.at(0).desc, desc);
    EXPECT_EQ(FirstOutput(result), Ramp(32, 0, -1));
  }
}

TEST_P(ClientTest, APlainFormatComesBackWithoutAnOriginal) {
  const TensorDesc desc{DType::kInt32, {1, 1, 1, 2}, Format::kNhwc};
  const Call call{.op = "Neg", .inputs = {Tensor::FromVector(desc, Ramp(2, 0))}};
  EXPECT_EQ(client_.Execute(call).value().outputs.at(0).desc, desc);
}

TEST_P(ClientTest, ALongInputThatDecidesAShapeTravelsInTheHeader) {
  const Tensor sizes = Tensor::FromVector({DType::kInt64, {1000}}, std::vector<int64_t>(1000, 2));
  const Result result =
      client_.Execute({.op = "Split", .inputs = {Ints(Ramp(2000, 0)), sizes}}).value();
  ASSERT_EQ(result.outputs.size(), 1000);
  EXPECT_THAT(Values<int32_t>(result.outputs.back()), ElementsAre(1998, 1999));
}

TEST_P(ClientTest, AnAttributeMayBeATensor) {
  const TensorValue value{{DType::kInt32, {1}}, {7, 0, 0, 0}};
  EXPECT_THAT(FirstOutput(client_.Execute({.op = "Constant", .attrs = {{"value", value}}})),
              ElementsAre(7));
}

TEST_P(ClientTest, UnaryCallsTakeAndGiveTensorsOfAnySize) {
  for (const int64_t count : {0, 1, 256, 257, 8192, 8193, 262'145}) {
    EXPECT_EQ(FirstOutput(client_.ExecuteUnary(AddRamps(count, 7))), Ramp(count, 7, 2)) << count;
  }
  const Call mixed{.op = "Sub", .inputs = {Ints(Ramp(5000, 0)), Ints({3})}, .keep = true};
  const Tensor resident = client_.ExecuteUnary(mixed).value().outputs.at(0);
  const Tensor space = Ints(Ramp(5000, 0));
  Progress seen;
  const Result result = client_
                            .ExecuteUnary({.op = "Sub",
                                           .inputs = {Ints({0}), resident},
                                           .output_buffers = {space.data},
                                           .on_progress = [&](const Progress& p) { seen = p; }})
                            .value();
  EXPECT_EQ(Values<int32_t>(space), Ramp(5000, 3, -1));
  EXPECT_THAT(seen, testing::FieldsAre(4, 4, 20'000, 20'000));
  EXPECT_EQ(result.stats.device, "Ascend910B:0");
}

TEST_P(ClientTest, UnaryFailuresNameTheCause) {
  EXPECT_THAT(client_.ExecuteUnary({.op = "Sofmax"}), Fails(StatusCode::kNotFound, "Softmax"));
  EXPECT_THAT(client_.ExecuteUnary({.op = "Neg", .inputs = {Tensor{{DType::kInt32, {3}}}}}),
              IsInvalid("takes 12 bytes"));
  const Tensor huge = Tensor::Allocate({DType::kInt8, {257 * kMiB}}).value();
  EXPECT_THAT(client_.ExecuteUnary({.op = "Neg", .inputs = {huge}}),
              Fails(StatusCode::kResourceExhausted, "larger than max"));
}

TEST_P(ClientTest, PipelinedCallsEachGetTheirOwnResult) {
  // More than the server lets one stream have open.
  constexpr int kCalls = 3000;
  const auto size_of = [](CallId id) { return id % 500 == 0 ? 300'000 : 4; };
  Stream stream = client_.OpenStream();
  for (CallId id = 1; id <= kCalls; ++id) ASSERT_EQ(stream.Submit(AddRamps(size_of(id), id)), id);
  EXPECT_EQ(stream.pending(), kCalls);
  const auto results = WaitForAll(stream);
  EXPECT_EQ(results.size(), kCalls);
  for (const auto& [id, result] : results) EXPECT_EQ(FirstOutput(result), Ramp(size_of(id), id, 2));
  EXPECT_EQ(stream.pending(), 0);
}

// Calls wait for others to share their message, and the last ones have none to wait for.
TEST_P(ClientTest, EveryWindowOfCallsRunsToItsEnd) {
  Stream stream = client_.OpenStream();
  for (int window = 1; window <= 20; ++window) {
    for (int calls = window; calls <= 3 * window; ++calls) {
      for (int sent = 0, ended = 0; ended < calls; ++ended) {
        for (; sent < calls && sent - ended < window; ++sent) stream.Submit(AddRamps(4, 1));
        const auto finished =
            stream.WaitUntil(std::chrono::steady_clock::now() + std::chrono::seconds(20));
        ASSERT_TRUE(finished) << "call " << ended << " of " << calls << ", " << window << " open";
        ASSERT_EQ(FirstOutput(finished->result), Ramp(4, 1, 2));
      }
    }
  }
}

TEST_P(ClientTest, FailedCallsLeaveTheStreamUsable) {
  Stream stream = client_.OpenStream();
  stream.Submit({.op = "Sofmax", .inputs = {Ints({1})}});
  stream.Submit({.op = "Add", .inputs = {Ints(Ramp(kLarge, 0)), Ints({1, 2})}});
  stream.Submit({.op = "Neg", .inputs = {Tensor{{DType::kInt32, {3}}, Ints({1}).data}}});
  stream.Submit(AddRamps(6'000'000, 0));
  stream.Submit(AddRamps(2, 1));
  const auto results = WaitForAll(stream);
  EXPECT_THAT(results.at(1), Fails(StatusCode::kNotFound, "did you mean \"Softmax\""));
  EXPECT_THAT(results.at(2), IsInvalid("cannot broadcast"));
  EXPECT_THAT(results.at(3), IsInvalid("input 0: int32[3] takes 12 bytes, but its data has 4"));
  EXPECT_THAT(results.at(4), Fails(StatusCode::kResourceExhausted, "64 MiB"));
  EXPECT_EQ(RetryAfterMs(results.at(4).status()), 0);
  EXPECT_THAT(FirstOutput(results.at(5)), ElementsAre(1, 3));
}

TEST_P(ClientTest, CancelEndsOneCallWhetherOrNotItWasSent) {
  Stream stream = client_.OpenStream();
  const CallId begun = stream.Submit(AddRamps(kLarge, 0));
  const CallId unsent = stream.Submit(AddRamps(2, 0));
  const CallId kept = stream.Submit(AddRamps(2, 1));
  stream.Cancel(begun);
  stream.Cancel(unsent);
  stream.Cancel(unsent);
  const auto results = WaitForAll(stream);
  EXPECT_THAT(results.at(begun), Fails(StatusCode::kCancelled, "cancelled"));
  EXPECT_THAT(results.at(unsent), Fails(StatusCode::kCancelled, "cancelled"));
  EXPECT_THAT(FirstOutput(results.at(kept)), ElementsAre(1, 3));
  WaitUntilDevicesAreEmpty();
}

TEST_P(ClientTest, TimeoutEndsOneCall) {
  Call hasty = AddRamps(kLarge, 0);
  hasty.timeout = std::chrono::nanoseconds(1);
  Stream stream = client_.OpenStream();
  stream.Submit(hasty);
  stream.Submit(AddRamps(2, 1));
  const auto results = WaitForAll(stream);
  EXPECT_THAT(results.at(1), Fails(StatusCode::kDeadlineExceeded, "within 1ns"));
  EXPECT_THAT(FirstOutput(results.at(2)), ElementsAre(1, 3));
}

TEST_P(ClientTest, ResidentTensorsServeAsInputsUntilReleased) {
  const Tensor resident = client_.Upload(Ints(Ramp(kLarge, 0)), {.soc = "Ascend310"}).value();
  EXPECT_EQ(resident.data.size(), 0);
  const Result sum =
      client_.Execute({.op = "Add", .inputs = {resident, Ints({5})}, .keep = true}).value();
  EXPECT_EQ(sum.stats.soc, "Ascend310");
  EXPECT_EQ(Values<int32_t>(client_.Download(sum.outputs.at(0)).value()), Ramp(kLarge, 5));
  EXPECT_EQ(client_.GetStatus().value().handles, 2);

  EXPECT_EQ(client_.Release({resident.handle, sum.outputs[0].handle, "gone"}).value(), 2);
  EXPECT_THAT(client_.Download(resident), Fails(StatusCode::kNotFound, "handle"));
  WaitUntilDevicesAreEmpty();
}

TEST_P(ClientTest, CompileWarmsTheCacheFromDescriptionsAlone) {
  const Tensor described{.desc = {DType::kInt32, {5}}};
  const Compilation compilation =
      client_.Compile({.op = "Add", .inputs = {described, described}}, {.assembly = true}).value();
  EXPECT_THAT(compilation.outputs, ElementsAre(described.desc));
  EXPECT_THAT(compilation.listings, Contains(Field(&Listing::title, "Assembly")));
  EXPECT_EQ(client_.Execute(AddRamps(5, 0)).value().stats.cache, "plan");

  const ServerStatus status = client_.GetStatus({.plans = true}).value();
  EXPECT_EQ(status.compiles, 1);
  EXPECT_THAT(status.plans, ElementsAre(Field(&PlanStatus::key, HasSubstr("Add(int32[5]"))));
}

TEST_P(ClientTest, DescribesOperators) {
  EXPECT_THAT(client_.ListOperators().value(), Contains(Field(&OperatorInfo::name, "Softmax")));
  const OperatorInfo sum = client_.GetOperator("ReduceSum").value();
  EXPECT_THAT(sum.inputs.at(1), testing::FieldsAre("axes", Contains("int64"), true, false, true,
                                                   testing::_, "axes", false));
  EXPECT_THAT(sum.attrs.at(0),
              testing::FieldsAre("keepdims", "bool", "1", true, testing::IsEmpty()));
  EXPECT_THAT(client_.GetOperator(""), Fails(StatusCode::kNotFound, "empty"));
}

TEST_P(ClientTest, TextThatIsNotUtf8IsRefusedAlone) {
  Stream stream = client_.OpenStream();
  stream.Submit(AddRamps(2, 1));
  stream.Submit({.op = "Cast", .inputs = {Ints({1})}, .attrs = {{"to", "caf\xe9"}}});
  const auto results = WaitForAll(stream);
  EXPECT_THAT(FirstOutput(results.at(1)), ElementsAre(1, 3));
  EXPECT_THAT(results.at(2), IsInvalid(R"("caf\xe9" is not UTF-8)"));
  EXPECT_THAT(client_.Compile({.op = "Add", .soc = "\xff"}), IsInvalid("not UTF-8"));
  EXPECT_THAT(client_.GetOperator("\xff"), IsInvalid("not UTF-8"));
  EXPECT_THAT(client_.Release({"\xff"}), IsInvalid("not UTF-8"));
}

TEST_P(ClientTest, ThreadsShareOneClient) {
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([this, thread] {
      for (int i = 0; i < 50; ++i) {
        const int64_t count = i % 10 == 0 ? 200'000 : 3;
        const int32_t start = thread * 100 + i;
        EXPECT_EQ(FirstOutput(client_.Execute(AddRamps(count, start))), Ramp(count, start, 2));
      }
    });
  }
}

TEST_P(ClientTest, StreamOutlivesItsClient) {
  Stream stream = Client(server_->grpc_address(), options_).OpenStream();
  stream.Submit(AddRamps(2, 1));
  EXPECT_THAT(FirstOutput(stream.Wait().value().result), ElementsAre(1, 3));
}

TEST_P(ClientTest, NextCallReachesARestartedServer) {
  const std::string address = server_->grpc_address();
  const Tensor resident = client_.Upload(Ints({1})).value();
  server_.reset();
  server_ = StartServer(address);
  EXPECT_THAT(FirstOutput(client_.Execute(AddRamps(2, 1))), ElementsAre(1, 3));
  EXPECT_THAT(client_.Download(resident), Fails(StatusCode::kNotFound, "handle"));
}

TEST_P(ClientTest, ExecuteWaitsForTheConnectionToARestartedServer) {
  const std::string address = server_->grpc_address();
  EXPECT_TRUE(client_.IsServing().value());
  server_.reset();
  EXPECT_THAT(client_.IsServing(), Fails(StatusCode::kUnavailable, address));
  // gRPC now fails calls at once, until it has connected again.
  server_ = StartServer(address);
  EXPECT_THAT(FirstOutput(client_.Execute(AddRamps(2, 1))), ElementsAre(1, 3));
}

TEST_P(ClientTest, WrongOptionsFailEveryKindOfRequest) {
  const Client client(server_->grpc_address(), {.token = "two\nlines"});
  EXPECT_THAT(client.Execute(AddRamps(2, 1)), IsInvalid("the token is not printable"));
  EXPECT_THAT(client.ExecuteUnary(AddRamps(2, 1)), IsInvalid("the token is not printable"));
  EXPECT_THAT(Client(server_->grpc_address(), {.root_cert = "gone.pem"}).GetStatus(),
              IsInvalid("gone.pem"));
}

TEST_P(ClientTest, StreamFailsWhileTheServerIsAwayAndThenRecovers) {
  const std::string address = server_->grpc_address();
  Stream stream = client_.OpenStream();
  const auto add = [&] {
    stream.Submit(AddRamps(2, 1));
    return stream.Wait().value().result;
  };
  EXPECT_THAT(FirstOutput(add()), ElementsAre(1, 3));
  server_.reset();
  EXPECT_THAT(add(), Fails(StatusCode::kUnavailable, address));
  EXPECT_THAT(client_.GetStatus(), Fails(StatusCode::kUnavailable, address));

  server_ = StartServer(address);
  absl::StatusOr<Result> result = add();
  for (; absl::IsUnavailable(result.status()); result = add()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_THAT(FirstOutput(result), ElementsAre(1, 3));
}

Graph Doubling() {
  return Graph::FromJson(R"({"inputs": [{"name": "x", "dtype": "i32"}], "outputs": [{"name": "y"}],
                             "nodes": [{"name": "y", "op": "Add", "inputs": ["x", "x"]}]})")
      .value();
}

TEST_P(ClientTest, GraphIsRegisteredAgainByEveryKindOfRequest) {
  const Call call{.inputs = {Ints(Ramp(kLarge, 0))}, .graph = Doubling()};
  const std::string hash = client_.Execute(call).value().stats.graph;
  ASSERT_EQ(client_.DeleteGraph(hash), absl::OkStatus());
  EXPECT_EQ(FirstOutput(client_.Execute(call)), Ramp(kLarge, 0, 2));
  ASSERT_EQ(client_.DeleteGraph(hash), absl::OkStatus());
  EXPECT_EQ(FirstOutput(client_.ExecuteUnary(call)), Ramp(kLarge, 0, 2));
  ASSERT_EQ(client_.DeleteGraph(hash), absl::OkStatus());
  EXPECT_EQ(client_.Compile(call, {.plan_only = true}).value().stats.graph, hash);
  ASSERT_EQ(client_.DeleteGraph(hash), absl::OkStatus());
  Stream stream = client_.OpenStream(call);
  stream.Submit(call);
  EXPECT_EQ(FirstOutput(stream.Wait().value().result), Ramp(kLarge, 0, 2));
}

TEST_P(ClientTest, NamedGraphIsListedAndCalled) {
  const std::string hash = client_.PutGraph(Doubling(), "twice").value().hash;
  const GraphInfo listed = client_.ListGraphs().value().at(0);
  EXPECT_EQ(listed.hash, hash);
  EXPECT_THAT(listed.names, ElementsAre("twice"));
  EXPECT_EQ(listed.inputs.at(0).dtype, DType::kInt32);
  EXPECT_THAT(FirstOutput(client_.Execute({.op = "twice", .inputs = {Ints({4})}})), ElementsAre(8));
  EXPECT_THAT(Graph::FromJson(R"({"node": []})"), IsInvalid("node"));
  EXPECT_THAT(Graph::Create({}, {{"a", "Neg", {"\xff"}}}, {"a"}), IsInvalid("UTF-8"));
}

TEST_P(ClientTest, WeightsOfAnySizeGoUpOnceAndComeBackInASavedGraph) {
  constexpr int kCount = 1 << 20;
  const Tensor resident = client_.Upload(Ints({5})).value();
  const Graph graph =
      Graph::Create({{"x", DType::kInt32, ShapePattern{{kAnySize}, {"n"}}}},
                    {{"y", "Sum", {"x", "large", "small", "resident"}}}, {{"y", DType::kInt32}},
                    {{"large", Ints({0})}, {"small", Ints({20})}, {"resident", resident}})
          ->WithWeights({{"large", Ints(Ramp(kCount, 0))}})
          .value();
  const std::string hash = client_.PutGraph(graph, "sum").value().hash;
  EXPECT_EQ(client_.GetStatus().value().handles, 1);
  const GraphInfo info = client_.GetGraph("sum").value();
  EXPECT_EQ(info.weight_bytes, 4 * (kCount + 2));
  EXPECT_EQ(info.inputs.at(0).shape, (ShapePattern{{kAnySize}, {"n"}}));
  EXPECT_EQ(info.outputs.at(0).dtype, DType::kInt32);

  std::vector<Buffer> pieces;
  const auto write = [&](const Buffer& piece) {
    pieces.push_back(piece);
    return absl::OkStatus();
  };
  ASSERT_EQ(client_.SaveGraph("sum", write), absl::OkStatus());
  ASSERT_EQ(client_.DeleteGraph("sum"), absl::OkStatus());
  size_t next = 0;
  const auto read = [&]() -> absl::StatusOr<Buffer> {
    return next < pieces.size() ? pieces[next++] : Buffer();
  };
  EXPECT_EQ(client_.LoadGraph(read, "again").value().hash, hash);
  const Result result =
      client_.Execute({.op = "again", .inputs = {Ints({100})}, .time_kernels = true}).value();
  EXPECT_EQ(FirstOutput(result), Ramp(kCount, 125));
  EXPECT_THAT(result.stats.kernels.at(0).nodes, ElementsAre("Sum \"y\""));

  absl::Status full = absl::DataLossError("the disk failed");
  EXPECT_EQ(client_.SaveGraph("again", [&](const Buffer&) { return full; }), full);
  EXPECT_EQ(client_.LoadGraph([&]() -> absl::StatusOr<Buffer> { return full; }).status(), full);
}

TEST_P(ClientTest, OnlyASimulatedCallHasAProfile) {
  Call call = AddRamps(1000, 5);
  EXPECT_FALSE(client_.Execute(call).value().stats.profile);
  call.engine = "sim";
  call.trace = true;
  const Stats stats = client_.Execute(call).value().stats;
  const Profile& profile = stats.profile.value();
  EXPECT_GT(profile.busy_cycles.at("VECTOR"), 0);
  EXPECT_GE(stats.cycles, profile.busy_cycles.at(profile.limiting_pipe));
  EXPECT_EQ(profile.buffer_capacity_bytes, 192 * kKiB);
  EXPECT_THAT(profile.trace, HasSubstr("traceEvents"));
}

TEST_P(ClientTest, ExamplesOfTheManualPrintWhatTheySay) {
  testing::internal::CaptureStdout();
  absl::Status status = PrintSums(server_->grpc_address());
  status.Update(PrintSquares(client_));
  status.Update(PrintDoubled(client_));
  status.Update(PrintResidentSum(client_));
  status.Update(PrintBlocked(client_));
  status.Update(PrintGaps(client_));
  status.Update(PrintScore(client_));
  status.Update(PrintParts(client_));
  EXPECT_EQ(testing::internal::GetCapturedStdout(),
            "3 7 \n1 4 9 \n3\n60\nint8[1,1,1,1,32]:NC1HWC0:NHWC[1,1,1,3]\n4 4 \n11\n5 6 \n");
  EXPECT_EQ(status, absl::OkStatus());
}

// It has room for one AddRamps(kLarge), and no queue.
std::unique_ptr<Server> StartTightServer() {
  return Server::Start(
             {.listen = "127.0.0.1:0", .metrics = "", .device_memory = 20 * kMiB, .queue_depth = 0})
      .value();
}

TEST(BusyServer, IsSentNoInputThatItWouldDrop) {
  const auto server = StartTightServer();
  const Client client(server->grpc_address(), {.shared_memory = false});
  // It sends no more than its first frame unless it is waited for, and so keeps the memory.
  Stream holder = client.OpenStream();
  holder.Submit(AddRamps(kLarge, 0));
  const auto is_busy = [](const DeviceStatus& device) { return device.used_bytes > 0; };
  while (std::ranges::none_of(client.GetStatus().value().devices, is_busy)) {
    std::this_thread::yield();
  }
  int64_t sent = 0;
  Call call = AddRamps(kLarge, 7);
  call.on_progress = [&](const Progress& progress) { sent = progress.sent; };
  const auto refused = Fails(StatusCode::kResourceExhausted, "queue");

  EXPECT_THAT(client.Execute(call), refused);
  EXPECT_GT(sent, 0);
  EXPECT_THAT(client.Execute(call), refused);
  EXPECT_EQ(sent, 0);
  EXPECT_EQ(FirstOutput(holder.Wait()->result), Ramp(kLarge, 0, 2));
  EXPECT_EQ(FirstOutput(client.Execute(call)), Ramp(kLarge, 7, 2));
}

TEST(BusyServer, HearsOfAnnouncedCallsAheadOfEarlierInputs) {
  const auto server = StartTightServer();
  Stream stream = Client(server->grpc_address(), {.shared_memory = false}).OpenStream();
  Call call = AddRamps(kLarge, 7);
  int64_t sent = 0;
  call.on_progress = [&](const Progress& progress) { sent = progress.sent; };
  const CallId first = stream.Submit(call);
  call.on_progress = [&](const Progress& progress) {
    EXPECT_EQ(progress.sent, 0);
    EXPECT_LT(sent, progress.to_send);
  };
  call.announce = true;
  const CallId second = stream.Submit(call);
  const CallId small = stream.Submit({.op = "Neg", .inputs = {Ints({5})}, .announce = true});

  const auto results = WaitForAll(stream);
  EXPECT_EQ(FirstOutput(results.at(first)), Ramp(kLarge, 7, 2));
  EXPECT_THAT(results.at(second), Fails(StatusCode::kResourceExhausted, "its own stream"));
  EXPECT_THAT(FirstOutput(results.at(small)), ElementsAre(-5));
}

TEST(Tensor, AllocateRefusesWhatCannotExist) {
  EXPECT_THAT(Tensor::Allocate({DType::kInt8, {-1}}), IsInvalid("negative"));
  EXPECT_THAT(Tensor::Allocate({DType::kFloat64, {1 << 24, 1 << 24}}),
              Fails(StatusCode::kResourceExhausted, "2 PiB"));
}

}  // namespace
}  // namespace opkiln
