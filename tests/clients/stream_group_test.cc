// One thread's streams, against real servers.
#include "clients/cpp/stream_group.h"

#include <map>
#include <numeric>
#include <utility>

#include "gtest/gtest.h"
#include "service/server.h"
#include "tests/clients/support.h"

namespace opkiln {
namespace {

using absl::StatusCode;
using Results = std::map<std::pair<size_t, CallId>, absl::StatusOr<Result>>;

constexpr int64_t kManyChunks = 700'001;

std::vector<int32_t> CountFrom(int32_t start, int64_t count) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), start);
  return values;
}

Call Echo(int32_t start, int64_t count = kManyChunks) {
  return {.op = "Identity",
          .inputs = {Tensor::FromVector({DType::kInt32, {count}}, CountFrom(start, count))},
          .announce = true};
}

void ExpectEcho(const absl::StatusOr<Result>& result, int32_t start, int64_t count = kManyChunks) {
  EXPECT_TRUE(Values<int32_t>(result.value().outputs.at(0)) == CountFrom(start, count)) << start;
}

std::unique_ptr<Server> StartSmallServer() {
  return Server::Start({.listen = "127.0.0.1:0", .metrics = "", .device_memory = 64 * kMiB})
      .value();
}

class StreamGroupTest : public testing::Test {
 protected:
  size_t AddStream(const Server& server, const ClientOptions& options = {}) {
    return group_.Add(Client(server.grpc_address(), options).OpenStream());
  }

  Results WaitFor(size_t calls) {
    Results results;
    while (results.size() < calls) {
      auto [stream, call] = group_.WaitUntil(kNever).value();
      EXPECT_TRUE(results.emplace(std::pair(stream, call.id), std::move(call.result)).second);
    }
    return results;
  }

  std::unique_ptr<Server> server_ = StartSmallServer();
  StreamGroup group_;
};

TEST_F(StreamGroupTest, EachCallOfEachConnectionGetsItsOwnResult) {
  constexpr int kStreams = 5;
  constexpr int kCalls = 20;
  const auto size = [](int call) { return call % 3 == 0 ? 7 : kManyChunks; };
  for (int i = 0; i < kStreams; ++i) AddStream(*server_);
  for (int i = 0; i < kCalls; ++i) group_.Submit(i % kStreams, Echo(i, size(i)));
  const Results results = WaitFor(kCalls);
  for (int i = 0; i < kCalls; ++i) {
    ExpectEcho(results.at({i % kStreams, 1 + i / kStreams}), i, size(i));
  }
  EXPECT_FALSE(group_.WaitUntil(std::chrono::steady_clock::now()));
}

TEST_F(StreamGroupTest, ATimeoutOrACancellationEndsOneCall) {
  for (int i = 0; i < 3; ++i) AddStream(*server_);
  Call hurried = Echo(0);
  hurried.timeout = std::chrono::nanoseconds(1);
  group_.Submit(0, hurried);
  group_.Cancel(1, group_.Submit(1, Echo(1)));
  group_.Submit(2, Echo(2));
  const Results results = WaitFor(3);
  EXPECT_THAT(results.at({0, 1}), Fails(StatusCode::kDeadlineExceeded, ""));
  EXPECT_THAT(results.at({1, 1}), Fails(StatusCode::kCancelled, "cancelled"));
  ExpectEcho(results.at({2, 1}), 2);

  for (int i = 0; i < 3; ++i) group_.Submit(i, Echo(10 + i));
  for (const auto& [key, result] : WaitFor(3)) ExpectEcho(result, 10 + key.first);
}

TEST_F(StreamGroupTest, AServerThatGoesAwayFailsOnlyItsOwnStream) {
  std::unique_ptr<Server> other = StartSmallServer();
  AddStream(*other);
  AddStream(*server_);
  group_.Submit(0, Echo(0));
  ExpectEcho(WaitFor(1).at({0, 1}), 0);
  other.reset();
  for (int i = 0; i < 2; ++i) group_.Submit(i, Echo(i));
  const Results results = WaitFor(2);
  EXPECT_THAT(results.at({0, 2}), Fails(StatusCode::kUnavailable, ""));
  ExpectEcho(results.at({1, 1}), 1);
}

TEST_F(StreamGroupTest, AHeaderThatWaitsForTheNextLeavesEvenIfThatIsCancelled) {
  AddStream(*server_, {.shared_memory = false});
  // A refusal makes the stream ask first from now on.
  for (int i = 0; i < 2; ++i) group_.Submit(0, Echo(i, 10 * kMiB));
  ASSERT_GT(RetryAfterMs(WaitFor(2).at({0, 2}).status()), 0);

  bool opened = false;
  Call held = Echo(1);
  held.on_progress = [&](const Progress&) { opened = true; };
  group_.Submit(0, Echo(0, 1));
  const CallId second = group_.Submit(0, held);
  const CallId third = group_.Submit(0, Echo(2));
  size_t left = 3;
  while (!opened) left -= group_.WaitUntil(std::chrono::steady_clock::now()).has_value();
  group_.Cancel(0, third);
  ExpectEcho(WaitFor(left).at({0, second}), 1);
}

}  // namespace
}  // namespace opkiln
