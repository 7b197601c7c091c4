// What the C++ client promises of its tensors in shared memory, against a real server.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "opkiln/client.h"
#include "tests/clients/ramps.h"
#include "tests/clients/support.h"
#include "tests/support/temporary_folder.h"

namespace opkiln {
namespace {

// The server is in this process too, so an attached region or a stream counts twice.
int CountSharedMappings() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);)
    count += absl::StrContains(line, "memfd:opkiln");
  return count;
}

class SharedMemoryTest : public testing::Test {
 protected:
  Tensor SharedRamp(int64_t count, int32_t start) const {
    Tensor tensor = client_->Empty({DType::kInt32, {count}}).value();
    std::ranges::copy(Ramp(count, start), tensor.As<int32_t>().begin());
    return tensor;
  }

  // Gives the first output, and how many bytes of input were copied after the first message.
  std::pair<Tensor, int64_t> Run(Call call) const {
    std::vector<int64_t> sent;
    call.on_progress = [&](const Progress& progress) { sent.push_back(progress.sent); };
    Tensor output = client_->Execute(std::move(call)).value().outputs.at(0);
    return {std::move(output), sent.back() - sent.front()};
  }

  std::unique_ptr<Server> server_ = StartServer();
  std::optional<Client> client_{server_->grpc_address()};
};

TEST_F(SharedMemoryTest, EmptyTensorsTheirSlicesAndResultsTravelWithoutACopy) {
  const Tensor x = SharedRamp(kLarge, 0);
  const auto [sum, copied] = Run({.op = "Add", .inputs = {x, x}});
  EXPECT_EQ(Values<int32_t>(sum), Ramp(kLarge, 0, 2));
  EXPECT_EQ(copied, 0);

  const Tensor tail{{DType::kInt32, {kLarge - 3}}, sum.data.Slice(12, 4 * (kLarge - 3))};
  const auto [negated, copied_of_result] = Run({.op = "Neg", .inputs = {tail}});
  EXPECT_EQ(Values<int32_t>(negated), Ramp(kLarge - 3, -6, -2));
  EXPECT_EQ(copied_of_result, 0);

  EXPECT_GT(Run(AddRamps(kLarge, 0)).second, 4 * kLarge);
}

TEST_F(SharedMemoryTest, InputsStayAsTheyWere) {
  const Tensor x = SharedRamp(kLarge, 0);
  EXPECT_EQ(Values<int32_t>(Run({.op = "Neg", .inputs = {x}}).first), Ramp(kLarge, 0, -1));
  const Tensor same = Run({.op = "Identity", .inputs = {x}}).first;
  same.As<int32_t>()[0] = 9;
  EXPECT_EQ(Values<int32_t>(x), Ramp(kLarge, 0));
}

TEST_F(SharedMemoryTest, ADestinationMayOverlapAnInputInAnyWay) {
  constexpr int64_t kCount = 400'000;
  for (const int64_t shift : {0, 1, -1, 100'000, -100'000}) {
    const Tensor all = SharedRamp(3 * kCount, -kCount);
    const Tensor x{{DType::kInt32, {kCount}}, all.data.Slice(4 * kCount, 4 * kCount)};
    const Buffer place = all.data.Slice(4 * (kCount + shift), 4 * kCount);
    const Tensor sum = Run({.op = "Add", .inputs = {x, x}, .output_buffers = {place}}).first;
    EXPECT_EQ(sum.data.data(), place.data());
    EXPECT_EQ(Values<int32_t>(sum), Ramp(kCount, 0, 2)) << shift;
  }
}

TEST_F(SharedMemoryTest, ALargeResultLandsInAnOrdinaryBufferToo) {
  const Tensor space = Ints(Ramp(kLarge + 1, 0));
  Call call = AddRamps(kLarge, 5);
  call.output_buffers = {space.data};
  EXPECT_EQ(Run(call).first.data.data(), space.data.data());
  std::vector<int32_t> expected = Ramp(kLarge, 5, 2);
  expected.push_back(kLarge);
  EXPECT_EQ(Values<int32_t>(space), expected);
}

TEST_F(SharedMemoryTest, AResidentTensorDoesNotFollowTheMemoryThatItCameFrom) {
  const Tensor x = SharedRamp(kLarge, 0);
  const Tensor resident = client_->Upload(x).value();
  std::ranges::fill(x.As<int32_t>(), 0);
  EXPECT_EQ(Values<int32_t>(client_->Download(resident).value()), Ramp(kLarge, 0));
}

TEST_F(SharedMemoryTest, ResultsOutliveLaterCallsTheServerAndTheClient) {
  const int mappings = CountSharedMappings();
  std::vector<Tensor> results;
  for (int i = 0; i < 20; ++i) {
    results.push_back(Run(AddRamps(50'000, i)).first);
    Run(AddRamps(50'000, -1));
  }
  server_.reset();
  client_.reset();
  for (int i = 0; i < 20; ++i) EXPECT_EQ(Values<int32_t>(results[i]), Ramp(50'000, i, 2));
  EXPECT_EQ(CountSharedMappings(), mappings + 20);
  results.clear();
  EXPECT_EQ(CountSharedMappings(), mappings);
}

TEST_F(SharedMemoryTest, CallsInARowReuseTheirRegions) {
  Run(AddRamps(50'000, 0));
  const int mappings = CountSharedMappings();
  for (int i = 0; i < 50; ++i) Run(AddRamps(50'000 - i, i));
  EXPECT_EQ(CountSharedMappings(), mappings);
}

TEST_F(SharedMemoryTest, PastTheLimitOnRegionsTensorsAreCopied) {
  std::vector<Tensor> held;
  held.reserve(1100);
  for (int i = 0; i < 1100; ++i) held.push_back(SharedRamp(9000, i));
  EXPECT_EQ(Values<int32_t>(Run({.op = "Sub", .inputs = {held.back(), held[0]}}).first),
            Ramp(9000, 1099, 0));
  EXPECT_EQ(Values<int32_t>(Run(AddRamps(kLarge, 3)).first), Ramp(kLarge, 3, 2));
}

TEST_F(SharedMemoryTest, TheDestinationOfACallThatWasGivenUpGoesToNoOtherTensor) {
  const Tensor x = SharedRamp(kLarge, 0);
  Run({.op = "Neg", .inputs = {x}});
  Stream stream = client_->OpenStream();
  for (int round = 0; round < 10; ++round) {
    const CallId id =
        stream.Submit({.op = "Neg", .inputs = {x}, .output_buffers = {SharedRamp(kLarge, 0).data}});
    stream.Cancel(id);
    stream.Wait();
    const Tensor next = client_->Empty(x.desc).value();
    std::ranges::fill(next.As<int32_t>(), 7);
    stream.Submit({.op = "Neg", .inputs = {x}});
    EXPECT_TRUE(stream.Wait().value().result.ok());
    EXPECT_EQ(std::ranges::count(next.As<int32_t>(), 7), kLarge);
  }
}

TEST_F(SharedMemoryTest, NoLateWriteReachesTheBufferOfACallThatWasGivenUp) {
  constexpr int64_t kCount = 4'000'001;
  const Tensor x = SharedRamp(kCount, 0);
  Run({.op = "Neg", .inputs = {x}});
  Stream stream = client_->OpenStream();
  for (int round = 0; round < 5; ++round) {
    const Tensor y = SharedRamp(kCount, 0);
    const CallId id = stream.Submit({.op = "Neg", .inputs = {x}, .output_buffers = {y.data}});
    stream.WaitUntil(std::chrono::steady_clock::now() + std::chrono::microseconds(100 * round));
    stream.Cancel(id);
    stream.Wait();
    std::ranges::fill(y.As<int32_t>(), 7);
    EXPECT_EQ(std::ranges::count(Run({.op = "Neg", .inputs = {y}}).first.As<int32_t>(), -7),
              kCount);
    EXPECT_EQ(std::ranges::count(y.As<int32_t>(), 7), kCount);
  }
}

TEST_F(SharedMemoryTest, ABufferMayOverlapAnInputOverGrpcToo) {
  constexpr int64_t kCount = 8'000'000;
  const Tensor all = Ints(Ramp(kCount + kCount / 2, 0));
  const Tensor x{{DType::kInt32, {kCount}}, all.data.Slice(0, 4 * kCount)};
  const Client remote(server_->grpc_address(), {.shared_memory = false});
  ASSERT_TRUE(remote.Execute({.op = "Neg", .inputs = {x}}).ok());
  const Call call{
      .op = "Neg", .inputs = {x}, .output_buffers = {all.data.Slice(2 * kCount, 4 * kCount)}};
  EXPECT_TRUE(FirstOutput(remote.Execute(call)) == Ramp(kCount, 0, -1));
}

TEST_F(SharedMemoryTest, TensorsOfAnotherClientOrOfAnEarlierServerAreCopied) {
  const Tensor x = SharedRamp(kLarge, 0);
  const std::string address = server_->grpc_address();
  const Call negate{.op = "Neg", .inputs = {x}};
  EXPECT_EQ(FirstOutput(Client(address).Execute(negate)), Ramp(kLarge, 0, -1));

  server_.reset();
  server_ = StartServer(address);
  EXPECT_EQ(FirstOutput(client_->Execute(negate)), Ramp(kLarge, 0, -1));
  EXPECT_TRUE(client_->SharesMemory());
  EXPECT_EQ(Run({.op = "Neg", .inputs = {SharedRamp(kLarge, 0)}}).second, 0);
}

TEST_F(SharedMemoryTest, AStreamMovesToSharedMemoryByItself) {
  const int mappings = CountSharedMappings();
  Stream stream = client_->OpenStream();
  for (int i = 0; i < 3; ++i) {
    stream.Submit(AddRamps(2, i));
    EXPECT_EQ(FirstOutput(stream.Wait().value().result), Ramp(2, i, 2));
  }
  EXPECT_EQ(CountSharedMappings(), mappings + 2);
}

TEST_F(SharedMemoryTest, AForkedChildsTensorDoesNotChangeWhenItsParentLetsGo) {
  std::optional<Tensor> x = SharedRamp(50'000, 1);
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const pid_t child = fork();
  if (child == 0) {
    char go = 0;
    _exit(read(ends[0], &go, 1) == 1 && x->As<int32_t>()[0] == 1 ? 0 : 1);
  }
  x.reset();
  x = SharedRamp(50'000, 2);
  ASSERT_EQ(write(ends[1], "", 1), 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  for (const int end : ends) close(end);
}

TEST_F(SharedMemoryTest, ItWorksThroughAUnixSocketAndCanBeTurnedOff) {
  const test::TemporaryFolder folder;
  const std::string address = absl::StrCat("unix:", (folder.path() / "socket").string());
  const auto server = StartServer(address);
  for (const bool is_on : {true, false}) {
    const int mappings = CountSharedMappings();
    const Client client(address, {.shared_memory = is_on});
    EXPECT_EQ(client.SharesMemory(), is_on);
    EXPECT_EQ(FirstOutput(client.Execute(AddRamps(kLarge, 0))), Ramp(kLarge, 0, 2));
    EXPECT_EQ(CountSharedMappings() > mappings, is_on);
  }
}

TEST_F(SharedMemoryTest, EmptyRefusesWhatCannotExistAndNeedsNoServer) {
  EXPECT_THAT(client_->Empty({DType::kInt8, {-1}}), IsInvalid("negative"));
  EXPECT_EQ(client_->Empty({DType::kInt8, {0}}).value().data.size(), 0);
  const Client orphan(server_->grpc_address());
  server_.reset();
  EXPECT_EQ(orphan.Empty({DType::kInt8, {kLarge}}).value().data.size(), kLarge);
}

}  // namespace
}  // namespace opkiln
