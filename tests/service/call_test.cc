// Calls under a transport that is only a loop, so that TSan sees every lock.
#include <numeric>
#include <thread>

#include "service/exec/call.h"
#include "tests/support/matchers.h"

namespace opkiln::test {
namespace {

using absl::StatusCode;
using std::chrono::milliseconds;
using testing::HasSubstr;

constexpr int64_t kElements = 1 << 20;
constexpr int64_t kBytes = 4 * kElements;

CallSpec NegOf(int64_t elements) {
  CallSpec spec{.op = "Neg"};
  spec.inputs.emplace_back().desc = {DType::kInt32, {elements}};
  return spec;
}

// One connection: a loop on the calling thread, and its calls.
class Transport : public Call::Owner {
 public:
  void OnProgress(Call& /*call*/) override {}

  Call& Start(ServerCore& core, const CallSpec& spec) {
    Call& call = *calls_.emplace_back(std::make_shared<Call>(core, loop_, *this));
    call.Start(spec);
    call.Advance();
    return call;
  }

  template <typename Condition>
  void RunUntil(Condition holds) {
    const Time patience = Clock::now() + std::chrono::minutes(1);
    while (!holds()) {
      ASSERT_LT(Clock::now(), patience);
      loop_.RunPosted();
      loop_.RunTimers();
      std::this_thread::yield();
    }
  }

  // Sends the elements from `begin` to `end` of 0, 1, 2, …
  static void Send(Call& call, int64_t begin, int64_t end) {
    auto* place = reinterpret_cast<int32_t*>(call.Receive(0, 4 * begin, 4 * (end - begin)));
    if (place != nullptr) std::iota(place, place + (end - begin), static_cast<int32_t>(begin));
    call.Advance();
  }

  // Takes what has been computed, checks it, and gives its bytes.
  static int64_t Read(Call& call) {
    int64_t bytes = 0;
    while (const auto piece = call.TakeOutput(kMiB)) {
      const auto* values = reinterpret_cast<const int32_t*>(piece->bytes.data());
      int64_t wrong = 0;
      for (int64_t i = 0; i < piece->bytes.size() / 4; ++i) {
        wrong += values[i] != -(piece->offset / 4 + i);
      }
      EXPECT_EQ(wrong, 0);
      bytes += piece->bytes.size();
    }
    return bytes;
  }

  void CloseAll() {
    for (const auto& call : calls_) call->Close();
    // A call that is still on the workers comes back through the loop.
    RunUntil(
        [&] { return std::ranges::all_of(calls_, [](auto& c) { return c.use_count() == 1; }); });
    calls_.clear();
  }

 private:
  EventLoop loop_{nullptr};
  std::vector<std::shared_ptr<Call>> calls_;
};

class Calls : public testing::Test {
 protected:
  void Serve(ServerOptions options) {
    options.devices = "Ascend910B";
    options.threads = 3;
    core_ = Must(ServerCore::Create(options));
  }
  void SetUp() override { Serve({.device_memory = 3 * kBytes}); }
  void TearDown() override {
    for (Transport& transport : transports_) transport.CloseAll();
    core_->handles().Expire(Time::max());
    EXPECT_EQ(Usage().used, 0);
    EXPECT_THAT(core_->metrics().Text(), HasSubstr("\nopkiln_requests_in_flight 0"));
  }

  Call& Start(const CallSpec& spec) { return transport().Start(*core_, spec); }
  absl::Status Finish(Call& call) {
    transport().RunUntil([&] { return call.ended(); });
    return call.status();
  }
  Device::Usage Usage() { return core_->devices().devices()[0]->usage(); }
  ServerCore& core() { return *core_; }
  Transport& transport(size_t index = 0) { return transports_.at(index); }

 private:
  std::array<Transport, 4> transports_;
  std::unique_ptr<ServerCore> core_;
};

// Negates its first input as often as its second says.
CallSpec NegationsOf(int64_t count, int64_t elements) {
  const GraphSpec body{
      .inputs = {{"i"}, {"c"}, {"a"}}, .nodes = {{"b", "Neg", {"a"}}}, .outputs = {{"c"}, {"b"}}};
  const GraphSpec graph{
      .inputs = {{"x"}, {"n"}},
      .nodes = {{.name = "y", .op = "Loop", .inputs = {"n", "", "x"}, .bodies = {{"body", body}}}},
      .outputs = {{"y"}}};
  CallSpec spec = NegOf(elements);
  spec.graph = std::make_shared<const LinkedGraph>(Must(Link(graph)));
  spec.inputs.push_back({TensorDesc{DType::kInt64}, Buffer::FromString(Int64List({count}).bytes)});
  return spec;
}

TEST_F(Calls, FlowsThatOutgrowTheDeviceTogetherAllEndOrAreCancelled) {
  constexpr int64_t kSome = kElements * 2 / 3;
  std::array<std::jthread, 3> threads;
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([this, &own = transport(i)] {
      for (int round = 0; round < 4; ++round) {
        Call& call = own.Start(core(), NegationsOf(21, kSome));
        Transport::Send(call, 0, kSome);
        if (round % 2 == 0) {
          own.RunUntil([&] { return call.ended(); });
          EXPECT_THAT(call.status(), IsOk());
          EXPECT_EQ(Transport::Read(call), 4 * kSome);
        }
        own.CloseAll();
      }
    });
  }
}

TEST_F(Calls, ResultsLeaveWhileInputsStillArrive) {
  Call& call = Start(NegOf(kElements));
  Transport::Send(call, 0, kElements / 2);
  transport().RunUntil([&] { return call.has_output(); });
  const int64_t early = Transport::Read(call);
  EXPECT_LE(early, kBytes / 2);
  Transport::Send(call, kElements / 2, kElements);
  EXPECT_THAT(Finish(call), IsOk());
  EXPECT_EQ(early + Transport::Read(call), kBytes);
}

TEST_F(Calls, ASmallWarmCallEndsOnItsOwnThreadWithoutWaiting) {
  Call& cold = Start(NegOf(100));
  Transport::Send(cold, 0, 100);
  ASSERT_THAT(Finish(cold), IsOk());
  Call& warm = Start(NegOf(100));
  Transport::Send(warm, 0, 100);
  EXPECT_TRUE(warm.ended());
  EXPECT_EQ(Transport::Read(warm), 400);
}

TEST_F(Calls, ACallWaitsForMemoryUntilAnotherCloses) {
  Call& first = Start(NegOf(kElements));
  Call& second = Start(NegOf(kElements));
  Transport::Send(second, 0, kElements);
  EXPECT_EQ(Usage().queued, 1);
  EXPECT_EQ(Usage().used, 2 * kBytes);
  first.Close();
  EXPECT_THAT(Finish(second), IsOk());
  EXPECT_EQ(Transport::Read(second), kBytes);
  EXPECT_GT(second.stats().queue.count(), 0);
}

TEST_F(Calls, AChunkOutOfPlaceFailsItsCallAndFreesItsMemory) {
  Call& call = Start(NegOf(100));
  Transport::Send(call, 1, 100);
  EXPECT_THAT(call.status(), IsInvalid("has offset 4"));
  EXPECT_EQ(Usage().used, 0);
}

TEST_F(Calls, ATimeoutEndsACallThatWaitsInTheQueue) {
  Start(NegOf(kElements));
  CallSpec spec = NegOf(kElements);
  spec.timeout = milliseconds(1);
  EXPECT_THAT(Finish(Start(spec)), Fails(StatusCode::kDeadlineExceeded, "timeout of 1ms"));
  EXPECT_EQ(Usage().queued, 0);
}

TEST_F(Calls, AStalledCallLosesItsReservation) {
  Serve({.stall_timeout = milliseconds(5)});
  EXPECT_THAT(Finish(Start(NegOf(100))), Fails(StatusCode::kDeadlineExceeded, "sent no byte"));
  EXPECT_EQ(Usage().used, 0);
}

TEST_F(Calls, AKeptOutputIsTheInputOfALaterCall) {
  CallSpec keep = NegOf(1000);
  keep.keep = std::chrono::hours(1);
  Call& upload = Start(keep);
  Transport::Send(upload, 0, 1000);
  ASSERT_THAT(Finish(upload), IsOk());
  const std::string handle = upload.KeepOutputs().at(0);
  upload.Close();
  EXPECT_EQ(Usage().used, 4000);
  Call& download = Start({.op = "Identity", .inputs = {{.handle = handle}}});
  ASSERT_THAT(Finish(download), IsOk());
  EXPECT_EQ(Transport::Read(download), 4000);
}

TEST_F(Calls, ADrainRefusesNewCallsAndLetsOpenOnesFinish) {
  Call& open = Start(NegOf(100));
  core().Drain();
  EXPECT_THAT(Start(NegOf(100)).status(), Fails(StatusCode::kUnavailable, "stopping"));
  Transport::Send(open, 0, 100);
  EXPECT_THAT(Finish(open), IsOk());
}

TEST_F(Calls, ThreadsThatRunAndCancelAtOnceLeaveNothingBehind) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (size_t index = 0; index < 4; ++index) {
    threads.emplace_back([this, &mine = transport(index)] {
      for (int64_t round = 0; round < 30; ++round) {
        const int64_t elements = kElements >> (round % 8);
        Call& call = mine.Start(core(), NegOf(elements));
        Transport::Send(call, 0, elements);
        if (round % 3 != 0) {
          mine.RunUntil([&] { return call.ended(); });
          EXPECT_EQ(Transport::Read(call), 4 * elements) << call.status();
        }
        mine.CloseAll();
      }
    });
  }
  threads.clear();
  EXPECT_LE(Usage().peak, 3 * kBytes);
}

}  // namespace
}  // namespace opkiln::test
