// A model's state, against a real server.
#include "opkiln/stateful.h"

#include "gtest/gtest.h"
#include "service/server.h"
#include "tests/clients/support.h"

namespace opkiln {
namespace {

class StatefulTest : public testing::Test {
 protected:
  static Tensor Ints(std::vector<int32_t> values) {
    const int64_t count = std::ssize(values);
    return Tensor::FromVector({DType::kInt32, {count}}, std::move(values));
  }

  // Appends `x` to `past`, and picks the element `at` of that.
  Stateful Start() {
    const Graph graph = Graph::Create({{"x"}, {"at"}, {"past"}},
                                      {{"present", "Concat", {"past", "x"}, {{"axis", int64_t{0}}}},
                                       {"picked", "Gather", {"present", "at"}}},
                                      {"picked", "present"})
                            .value();
    return {client_, client_.PutGraph(graph).value().hash, {{"present", "past"}}};
  }

  std::unique_ptr<Server> server_ =
      Server::Start({.listen = "127.0.0.1:0", .metrics = "", .device_memory = 256 * kMiB}).value();
  Client client_{server_->grpc_address()};
};

TEST_F(StatefulTest, AStepSeesAllThatHaveSucceeded) {
  Stateful state = Start();
  ASSERT_TRUE(state.Run({.inputs = {Ints({2}), Ints({0}), Ints({1})}}).ok());
  EXPECT_TRUE(absl::IsInvalidArgument(state.Run({.inputs = {Ints({9}), Ints({3})}}).status()));
  const Result result = state.Run({.inputs = {Ints({3, 4}), Ints({0, 1, 2, -1})}}).value();
  ASSERT_EQ(result.outputs.size(), 1);
  EXPECT_EQ(Values<int32_t>(result.outputs[0]), std::vector({1, 2, 3, 4}));
}

TEST_F(StatefulTest, ItIsFreedWithItsObject) {
  {
    Stateful state = Start();
    ASSERT_TRUE(state.Run({.inputs = {Ints({2}), Ints({0}), Ints({1})}}).ok());
    EXPECT_EQ(client_.GetStatus().value().handles, 1);
  }
  EXPECT_EQ(client_.GetStatus().value().handles, 0);
}

}  // namespace
}  // namespace opkiln
