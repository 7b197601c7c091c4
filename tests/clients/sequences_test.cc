// Sequences, optionals, bodies and outputs by name, against a real server.
#include <algorithm>
#include <numeric>

#include "gtest/gtest.h"
#include "opkiln/client.h"
#include "service/server.h"
#include "tests/clients/support.h"

namespace opkiln {
namespace {

class SequencesTest : public testing::Test {
 protected:
  // 0, 1, 2, ... after `start`.
  static Tensor Counting(int64_t count, int32_t start = 0) {
    std::vector<int32_t> values(count);
    std::iota(values.begin(), values.end(), start);
    return Tensor::FromVector({DType::kInt32, {count}}, std::move(values));
  }

  static std::vector<std::vector<int32_t>> Lists(const std::vector<Tensor>& tensors) {
    std::vector<std::vector<int32_t>> lists(tensors.size());
    std::ranges::transform(tensors, lists.begin(), Values<int32_t>);
    return lists;
  }

  // Returns an optional, a sequence with x at its end, and x.
  static Graph Appender() {
    return Graph::Create(
               {{.name = "items", .sequence = true}, {.name = "maybe", .optional = true}, {"x"}},
               {{"longer", "SequenceInsert", {"items", "x"}}},
               {{"maybe", {}, {}, false, true}, {"longer", {}, {}, true}, "x"})
        .value();
  }

  std::unique_ptr<Server> server_ =
      Server::Start(
          {.listen = "127.0.0.1:0", .metrics = "", .device_memory = 256 * kMiB, .threads = 2})
          .value();
  Client client_{server_->grpc_address()};
};

TEST_F(SequencesTest, TheyTravelBothWaysOnAStreamAndInOneMessage) {
  std::vector<Tensor> items{Counting(3), Counting(0), Counting(500'000)};
  for (int i = 0; i < 200; ++i) items.push_back(Counting(5'000, i));
  const Tensor x = Counting(100'000, 7);
  const Buffer room = Buffer::Allocate(x.data.size());
  const Call call{.inputs = {Tensor::Sequence(items), Tensor::None(), x},
                  .output_buffers = {{}, {}, room},
                  .graph = Appender()};
  items.push_back(x);
  for (const Result& result : {client_.Execute(call).value(), client_.ExecuteUnary(call).value()}) {
    ASSERT_EQ(result.outputs.size(), 3);
    EXPECT_EQ(result.outputs[0].kind, Tensor::Kind::kNone);
    EXPECT_EQ(result.outputs[1].kind, Tensor::Kind::kSequence);
    EXPECT_EQ(Lists(result.outputs[1].items), Lists(items));
    EXPECT_EQ(result.outputs[2].data.data(), room.data());
    EXPECT_EQ(Values<int32_t>(result.outputs[2]), Values<int32_t>(x));
  }
}

TEST_F(SequencesTest, KeptOnesAreInputsAndAreReleasedTogether) {
  const Result kept = client_
                          .Execute({.inputs = {Tensor::Sequence({Counting(1)}), {}, Counting(2)},
                                    .keep = true,
                                    .graph = Appender()})
                          .value();
  const Result joined =
      client_
          .Execute(
              {.op = "ConcatFromSequence", .inputs = {kept.outputs.at(1)}, .attrs = {{"axis", 0}}})
          .value();
  EXPECT_THAT(Values<int32_t>(joined.outputs.at(0)), testing::ElementsAre(0, 0, 1));
  EXPECT_EQ(client_.Release(HandlesIn(kept.outputs)).value(), 3);
  EXPECT_EQ(client_.GetStatus().value().handles, 0);
}

TEST_F(SequencesTest, OutputsArePickedByNameAndDescribedWhereTheyCanBe) {
  const GraphInfo info = client_.PutGraph(Appender()).value();
  EXPECT_TRUE(info.inputs.at(0).sequence && info.outputs.at(0).optional);
  const Call call{.op = info.hash,
                  .inputs = {Tensor::Sequence({}), {}, Counting(2)},
                  .output_names = {"x", "longer"}};
  const Result result = client_.Execute(call).value();
  EXPECT_THAT(Values<int32_t>(result.outputs.at(0)), testing::ElementsAre(0, 1));
  EXPECT_EQ(result.outputs.at(1).items.size(), 1);
  EXPECT_THAT(client_.Compile(call).value().is_known, testing::ElementsAre(true, false));
}

TEST_F(SequencesTest, OneThatCannotBeSentIsRefused) {
  const auto length_of = [&](Tensor item) {
    return client_.Execute(
        {.op = "SequenceLength", .inputs = {Tensor::Sequence({std::move(item)})}});
  };
  EXPECT_THAT(length_of(Tensor::None()), IsInvalid("a sequence holds only tensors"));
  EXPECT_THAT(length_of({{DType::kInt32, {2}}}), IsInvalid("input 0: tensor 0: int32[2] takes 8"));
}

TEST_F(SequencesTest, ABodyReadsTheInputsAndWeightsAroundIt) {
  const Graph then = Graph::Create({}, {{"sum", "Add", {"x", "w"}}}, {"sum"}).value();
  const Graph otherwise = Graph::Create({}, {}, {"x"}).value();
  const Node choice{.name = "y",
                    .op = "If",
                    .inputs = {"adds"},
                    .graphs = {{"then_branch", then}, {"else_branch", otherwise}}};
  const Graph graph =
      Graph::Create({{"adds"}, {"x"}}, {choice}, {"y"}, {{"w", Counting(2, 10)}}).value();
  for (const uint8_t adds : {0, 1}) {
    const auto flag = Tensor::FromVector<uint8_t>({DType::kBool, {}}, {adds});
    const Result result = client_.Execute({.inputs = {flag, Counting(2)}, .graph = graph}).value();
    EXPECT_THAT(Values<int32_t>(result.outputs.at(0)),
                testing::ElementsAre(10 * adds, 1 + 11 * adds));
  }
}

TEST_F(SequencesTest, SmallWeightsPastOneMessageAllArrive) {
  std::vector<Weight> weights;
  std::vector<GraphOutput> outputs;
  std::vector<Tensor> expected;
  for (int i = 0; i < 1000; ++i) {
    weights.push_back({"w" + std::to_string(i), expected.emplace_back(Counting(8192, i))});
    outputs.emplace_back(weights.back().name);
  }
  const GraphInfo info = client_.PutGraph(Graph::Create({}, {}, outputs, weights).value()).value();
  EXPECT_EQ(client_.GetStatus().value().handles, 0);
  EXPECT_EQ(Lists(client_.Execute({.op = info.hash}).value().outputs), Lists(expected));
}

}  // namespace
}  // namespace opkiln
