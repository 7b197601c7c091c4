// The checker against results worked out by hand. tests/e2e holds it to NumPy and to the server.
#include "cli/load/verify/checker.h"

#include "cli/common/tensors/inputs.h"
#include "gtest/gtest.h"
#include "tests/support/matchers.h"

namespace opkiln::cli::load {
namespace {

using test::IsOk;
using test::Must;

auto IsWrong(const char* why) { return test::Fails(absl::StatusCode::kDataLoss, why); }

Tensor Parse(const std::string& text) { return *Must(ReadInputs({text}, {}, {})).front(); }

Entry EntryOf(const std::string& op, const std::vector<std::string>& inputs,
              Attributes attrs = {}) {
  return {
      .largest = {.op = op, .inputs = Must(ReadInputs(inputs, {}, {})), .attrs = std::move(attrs)}};
}

struct Example {
  Entry entry;
  std::string right;
  std::string wrong;
};

TEST(Checker, TellsTheRightResultFromALikelyMistake) {
  const std::string matrix = "float32:[[1,2],[3,5]]";
  const std::vector<Example> examples{
      {EntryOf("Sub", {"uint8:[[3],[9]]", "uint8:[5,1]"}), "uint8:[[254,2],[4,8]]",
       "uint8:[[0,2],[4,8]]"},
      {EntryOf("Add", {"int64:9007199254740993", "int64:2"}), "int64:9007199254740995",
       "int64:9007199254740996"},
      {EntryOf("Div", {"int8:[-7,1,-128]", "int8:[2,0,-1]"}), "int8:[-3,0,-128]",
       "int8:[-4,0,-128]"},
      {EntryOf("Mul", {"half:60000", "half:2"}), "half:inf", "half:-inf"},
      {EntryOf("Add", {"float32:1", "float32:1"}), "float32:2", "float32:2.000001"},
      {EntryOf("Max", {"float32:[nan,1]", "float32:2"}), "float32:[nan,2]", "float32:[2,2]"},
      {EntryOf("Less", {"half:[1,2]", "half:2"}), "bool:[1,0]", "bool:[1,1]"},
      {EntryOf("Exp", {"float64:1"}), "float64:2.718281828459045", "float64:2.7182817459"},
      {EntryOf("Cast", {"float32:[300,-1.9,nan]"}, {{"to", "int8"}}), "int8:[127,-1,0]",
       "int8:[44,-1,0]"},
      {EntryOf("ReduceSum", {matrix, "int64:[0]"}), "float32:[[4,7]]", "float32:[[3,8]]"},
      {EntryOf("ReduceMean", {matrix}, {{"keepdims", int64_t{0}}}), "float32:2.75",
       "float32:[[2.75]]"},
      {EntryOf("Softmax", {"half:[[0,0],[0,-inf]]"}, {{"axis", int64_t{0}}}),
       "half:[[0.5,1],[0.5,0]]", "half:[[0.5,0.5],[1,0]]"},
      {EntryOf("LayerNormalization", {matrix, "float32:[2,3]", "float32:1"}, {{"epsilon", 0.0}}),
       "float32:[[-1,4],[-1,4]]", "float32:[[-1,4],[-1,4.001]]"},
  };
  for (const auto& [entry, right, wrong] : examples) {
    SCOPED_TRACE(entry.largest.op);
    EXPECT_EQ(Must(Checker::Create(entry, {Parse(right)})).method(), CheckMethod::kReference);
    EXPECT_THAT(Checker::Create(entry, {Parse(wrong)}), IsWrong("wrong result"));
  }
}

TEST(Checker, LaterResultsMustHaveTheBitsOfTheFirst) {
  Random random(1);
  for (const char* op : {"Identity", "Unheard"}) {
    const Entry entry = EntryOf(op, {"float32:[1,0]"});
    const Checker checker = Must(Checker::Create(entry, {Parse("float32:[1,0]")}));
    EXPECT_THAT(checker.Check({}, {Parse("float32:[1,0]")}, random), IsOk());
    EXPECT_THAT(checker.Check({}, {Parse("float32:[1,-0]")}, random), IsWrong("element 1 of"));
    EXPECT_THAT(checker.Check({}, {Parse("float32:[[1,0]]")}, random), IsWrong("float32[1,2]"));
    EXPECT_THAT(checker.Check({}, {}, random), IsWrong("0 outputs"));
  }
}

TEST(Checker, ChangingShapesWithoutAReferenceAreHeldToTheFirstOfTheirSizes) {
  Entry entry = EntryOf("Unheard", {"float32:[1,0]"});
  entry.changing_axes = {{0, 0, 0}};
  const Checker checker = Must(Checker::Create(entry, {Parse("float32:[1,0]")}));
  Random random(1);
  EXPECT_THAT(checker.Check({1}, {Parse("float32:[7]")}, random), IsOk());
  EXPECT_THAT(checker.Check({2}, {Parse("float32:[1,0]")}, random), IsOk());
  EXPECT_THAT(checker.Check({1}, {Parse("float32:[7]")}, random), IsOk());
  EXPECT_THAT(checker.Check({1}, {Parse("float32:[8]")}, random), IsWrong("an earlier result"));
  EXPECT_THAT(checker.Check({1}, {Parse("float32:[8]")}, random, "another graph"), IsOk());
}

TEST(Checker, ClaimsNoReferenceForWhatItHasNoFormula) {
  Entry simulated = EntryOf("Neg", {"int8:1"});
  simulated.largest.engine = "sim";
  for (const Entry& entry :
       {simulated, EntryOf("Unheard", {"int8:1"}),
        EntryOf("Cast", {"half:1"}, {{"to", "int8"}, {"round_mode", "ceil"}})}) {
    EXPECT_EQ(Must(Checker::Create(entry, {Parse("int8:9")})).method(), CheckMethod::kRepeatable);
  }
}

TEST(Checker, SamplesAlwaysCoverTheLastPartAndInTimeEveryOther) {
  Entry entry = EntryOf("ReduceMax", {"int8:[[1],[2],[3],[4]]", "int64:[1]"});
  entry.changing_axes = {{.input = 0, .axis = 0, .size = 0}};
  const Checker checker = Must(Checker::Create(entry, {Parse("int8:[[1],[2],[3],[4]]")}));
  Random random(1);
  const auto times_caught = [&](const char* result) {
    int times = 0;
    for (int i = 0; i < 300; ++i) times += !checker.Check({3}, {Parse(result)}, random).ok();
    return times;
  };
  EXPECT_EQ(times_caught("int8:[[1],[2],[3]]"), 0);
  EXPECT_EQ(times_caught("int8:[[1],[2],[0]]"), 300);
  EXPECT_NEAR(times_caught("int8:[[0],[2],[3]]"), 100, 40);
}

}  // namespace
}  // namespace opkiln::cli::load
