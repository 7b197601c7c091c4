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

absl::StatusOr<Checker> CheckerOf(const Entry& entry, std::vector<Tensor> first) {
  return Checker::Create(entry, Reference::OfOperator(entry.largest.op), std::move(first));
}

Tensor Filled(const Shape& shape, float value) {
  return Tensor::FromVector({DType::kFloat32, shape}, std::vector(NumElements(shape), value));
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
      {EntryOf("MatMul", {matrix, "float32:[[1,0,2],[4,1,0]]"}), "float32:[[9,2,2],[23,5,6]]",
       "float32:[[9,2,2],[23,5,6.000001]]"},
      {EntryOf("MatMulInteger", {"uint8:[[1,2,3,4,200]]", "int8:[[1,0],[0,1],[1,0],[0,1],[-1,2]]"}),
       "int32:[[-196,406]]", "int32:[[60,-106]]"},
      {EntryOf("Conv", {"float32:[[[1,2,3]]]", "float32:[[[1,10]]]"},
               {{"pads", std::vector<int64_t>{1, 0}}}),
       "float32:[[[10,21,32]]]", "float32:[[[1,12,23]]]"},
      {EntryOf("Neg", {"int8:[[[[1,2]]]]:NHWC"}), "int8:[[[[-1,-2]]]]:NHWC", "int8:[[[[-1,-2]]]]"},
      // Another host's libm and AMX may round these otherwise.
      {EntryOf("Sin", {"float64:1"}), "float64:0.8414709848078967", "float64:0.841470984808"},
      {EntryOf("MatMul", {"bfloat16:[[1,2]]", "bfloat16:[[2],[3]]"}), "bfloat16:[[8.0625]]",
       "bfloat16:[[8.25]]"},
  };
  for (const auto& [entry, right, wrong] : examples) {
    SCOPED_TRACE(entry.largest.op);
    EXPECT_EQ(Must(CheckerOf(entry, {Parse(right)})).method(), CheckMethod::kReference);
    EXPECT_THAT(CheckerOf(entry, {Parse(wrong)}), IsWrong("wrong result"));
  }
}

TEST(Checker, LaterResultsMustHaveTheBitsOfTheFirst) {
  for (const char* op : {"Identity", "Unheard"}) {
    const Entry entry = EntryOf(op, {"float32:[1,0]"});
    const Checker checker = Must(CheckerOf(entry, {Parse("float32:[1,0]")}));
    EXPECT_THAT(checker.Check({}, {Parse("float32:[1,0]")}), IsOk());
    EXPECT_THAT(checker.Check({}, {Parse("float32:[1,-0]")}), IsWrong("element 1 of"));
    EXPECT_THAT(checker.Check({}, {Parse("float32:[[1,0]]")}), IsWrong("float32[1,2]"));
    EXPECT_THAT(checker.Check({}, {}), IsWrong("0 outputs"));
  }
}

TEST(Checker, ChangingShapesWithoutAReferenceAreHeldToTheFirstOfTheirSizes) {
  Entry entry = EntryOf("Unheard", {"float32:[1,0]"});
  entry.changing_axes = {{0, 0, 0}};
  const Checker checker = Must(CheckerOf(entry, {Parse("float32:[1,0]")}));
  EXPECT_THAT(checker.Check({1}, {Parse("float32:[7]")}), IsOk());
  EXPECT_THAT(checker.Check({2}, {Parse("float32:[1,0]")}), IsOk());
  EXPECT_THAT(checker.Check({1}, {Parse("float32:[7]")}), IsOk());
  EXPECT_THAT(checker.Check({1}, {Parse("float32:[8]")}), IsWrong("an earlier result"));
  EXPECT_THAT(checker.Check({1}, {Parse("float32:[8]")}, "another graph"), IsOk());
}

TEST(Checker, SaysWhyItHasNoReference) {
  Entry simulated = EntryOf("Less", {"int8:1", "int8:2"});
  simulated.largest.engine = "sim";
  Entry huge = EntryOf("MatMul", {});
  huge.largest.inputs.assign(2, Tensor{{DType::kFloat32, {20'000, 20'000}}});
  for (const auto& [entry, why] : {std::pair(simulated, "recipe"), std::pair(huge, "over a minute"),
                                   std::pair(EntryOf("Unheard", {"int8:1"}), "plugin")}) {
    const CheckCoverage coverage = Must(CheckerOf(entry, {Parse("int8:9")})).coverage();
    EXPECT_EQ(coverage.method, CheckMethod::kRepeatable);
    EXPECT_THAT(coverage.why_no_reference, testing::HasSubstr(why));
  }
}

TEST(Checker, AnAnswerToACallThatShouldFailIsWrong) {
  EXPECT_THAT(CheckerOf(EntryOf("Gather", {"int8:[1,2]", "int64:2"}), {Parse("int8:0")}),
              IsWrong("out of range"));
}

TEST(Checker, ASlowEvaluationWaitsUntilAfterTheLoad) {
  Entry entry = EntryOf("MatMul", {});
  entry.largest.inputs = {Filled({1024, 4096}, 1), Filled({4096, 1024}, 2)};
  const Tensor wrong = Filled({1024, 1024}, 8192);
  wrong.As<float>().back() = 8190;
  EXPECT_THAT(Must(CheckerOf(entry, {wrong})).CheckPostponed([] { return false; }),
              IsWrong("element 1048575 of"));

  Checker interrupted = Must(CheckerOf(entry, {wrong}));
  EXPECT_THAT(interrupted.CheckPostponed([] { return true; }), IsOk());
  EXPECT_EQ(interrupted.method(), CheckMethod::kRepeatable);
}

TEST(Checker, SamplesComeFromTheWholePeriodAndWrongOnesBecomeErrors) {
  Entry entry = EntryOf("ReduceMax", {"int8:[[1],[2],[3],[4]]", "int64:[1]"});
  entry.changing_axes = {{.input = 0, .axis = 0, .size = 0}};
  Checker checker = Must(CheckerOf(entry, {Parse("int8:[[1],[2],[3],[4]]")}));
  const Tensor right = Parse("int8:[[1],[2],[3]]");
  const Tensor wrong = Parse("int8:[[0],[2],[3]]");
  const Outcome outcome{.latency = Duration(1000), .bytes = 1, .checked = true};
  Measurement measurement{.entries = {Tally()}};
  Random random(1);
  for (int i = 0; i < 4000; ++i) {
    measurement.entries[0].Add(outcome);
    measurement.timeline.Add(outcome);
    checker.OfferSample(outcome, {3}, {i < 3000 ? right : wrong}, random);
  }
  checker.CheckSamples(measurement);
  const Tally total = measurement.Total();
  EXPECT_EQ(total.sampled, 512);
  EXPECT_NEAR(total.wrong, 128, 30);
  EXPECT_EQ(total.errors_by_code.at(absl::StatusCode::kDataLoss).count, total.wrong);
  EXPECT_EQ(total.requests(), 4000);
  EXPECT_EQ(total.bytes, 4000 - total.wrong);
  EXPECT_EQ(measurement.timeline.intervals()[0].errors(), total.wrong);
}

}  // namespace
}  // namespace opkiln::cli::load
