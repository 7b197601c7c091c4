#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/tensor/status.h"
#include "service/plugin/binding.h"
#include "tests/support/matchers.h"

namespace opkiln::plugin {
namespace {

using test::IsInvalid;
using test::Must;
using Table = std::vector<std::pair<std::string, std::string>>;

absl::StatusOr<Value> Evaluate(const std::string& text) {
  ASSIGN_OR_RETURN(const Expression expression, Expression::Parse(text));
  return expression.evaluate(
      {&DefaultSoc(), {{"x", Shape{2, 3, 5}}, {"n", int64_t{7}}}, {{"x", DType::kFloat16}}});
}

// A spec with one input x and one output y, and these keys.
std::string SpecWith(const std::string& keys, const std::string& shape = "shape(x)") {
  return absl::StrCat(
      R"({"name": "Op", "entry": "op", "inputs": [{"name": "x", "dtype": "fp16"}],)",
      R"("outputs": [{"name": "y", "dtype": "fp16", "shape": ")", shape, "\"}]",
      keys.empty() ? "" : ", ", keys, "}");
}

absl::StatusOr<Binding> Bind(const std::string& text, Attributes attributes = {}) {
  ASSIGN_OR_RETURN(const Spec spec, Spec::Parse(text));
  return Binding::Create(spec, {.inputs = {Graph::Input{{DType::kFloat16, {2, 3}}}},
                                .attributes = std::move(attributes)});
}

TEST(Expression, HasTheValuesOfItsReference) {
  for (const auto& [text, value] :
       Table{{"1 + 2 * 3 - 4 - 1", "2"},
             {"(1 + 2) * -3", "-9"},
             {"[n / 2, -n / 2, -n // 2, -n % 2]", "[3,-3,-4,-1]"},
             {"n / 2.0 + 1e-1 * 10 + .5", "5"},
             {"sqrt(2.25)", "1.5"},
             {"[ceil_div(n, 2), ceil_div(8, 2), align_up(n, 4), align_down(n, 4)]", "[4,4,8,4]"},
             {"[min(n, 9, 3), max(n, 9, 3)]", "[3,9]"},
             {"[numel(x), rank(x), sizeof(x), dim(x, 1), shape(x)[-1]]", "[30,3,2,3,5]"},
             {"shape(x)[:-1] + [1] + shape(x)[2:] + shape(x)[2:1] + []", "[2,3,1,5]"},
             {"broadcast(shape(x), [4, 1, 1, 1])", "[4,2,3,5]"},
             {"prod(shape(x)[1:]) * len([0, 0])", "30"},
             {"[n < 7, n <= 7, n > 6.5, n >= 8, shape(x) == [2, 3, 5], n != 7]", "[0,1,1,0,1,0]"},
             {"[1 || 0 && 0, 0 && 1 / 0, 2 || 1 / 0, !n, true]", "[1,0,1,0,1]"},
             {"n < 5 ? 1 / 0 : n < 8 ? 2 : 3", "2"},
             {"[is_soc('Atlas A2'), is_soc(\"910\"), is_soc(ascend910b)]", "[1,0,1]"},
             {"9007199254740993 - 9007199254740992", "1"}}) {
    EXPECT_EQ(ToString(Must(Evaluate(text))), value) << text;
  }
}

TEST(Expression, SaysWhatIsWrong) {
  for (const auto& [text, error] : Table{{"", "expected a value at the end"},
                                         {"1 2", "expected an operator before \"2\""},
                                         {"min(1 2)", "expected , or )"},
                                         {"ceil_div(1)", "ceil_div cannot take 1 arguments"},
                                         {"size(x)", "unknown function \"size\""},
                                         {"4k", "\"4k\" is not a number"},
                                         {"is_soc('999')", "unknown SoC"},
                                         {std::string(40, '('), "nests"},
                                         {std::string(2000, '-'), "at most 1000"},
                                         {"n % 0", "divides 7 by 0"},
                                         {"9223372036854775807 + 1", "overflows"},
                                         {"(-9223372036854775807 - 1) / -1", "overflows"},
                                         {"dim(x, 3)", "[2,3,5] has no item 3"},
                                         {"shape(x) * 2", "expected a number"},
                                         {"[1.0]", "the float 1"},
                                         {"n[0]", "expected a list"}}) {
    EXPECT_THAT(Evaluate(text), IsInvalid(error)) << text;
  }
}

TEST(Spec, TakesCommentsAndAnyLetterCase) {
  const Spec spec = Must(Spec::Parse(R"(// Saved by hand.
      {"Name": "Op", "ENTRY": " op ", "Block-Dim": 8.0, "inputs": [],
       "Outputs": {"name": "y", "DType": ["DT_FLOAT", "BF16"], "shape": [2, "cores"]}})"));
  const Binding binding = Must(Binding::Create(spec, {.out_dtype = DType::kBfloat16}));
  EXPECT_EQ(spec.entry, "op");
  EXPECT_EQ(binding.blocks, 8);
  EXPECT_EQ(binding.variant, 1);
  EXPECT_EQ(ToString(binding.outputs[0]), "bfloat16[2,48]");
}

TEST(Spec, NamesMayComeInAnyOrder) {
  const std::string keys =
      R"j("block_dim": "b", "let": {"b": "numel(y) + a", "a": "ub_bytes / 65536"})j";
  EXPECT_EQ(Must(Bind(SpecWith(keys, "[a, 2]"))).blocks, 9);
}

TEST(Spec, TilingIsLaidOutAsACStruct) {
  const Binding binding = Must(Bind(SpecWith(R"j("tiling": [
      {"name": "a", "dtype": "uint8", "value": 1}, {"name": "b", "dtype": "int32_t", "value": [-1, "numel(x)"]},
      {"name": "c", "dtype": "half", "value": 1}])j")));
  EXPECT_EQ(binding.tiling, std::string("\1\0\0\0\xff\xff\xff\xff\6\0\0\0\0\x3c\0\0", 16));
}

TEST(Spec, SaysWhereItIsWrong) {
  for (
      const auto& [text, error] : Table{
          {"[]", "expected an object"},
          {"{\"name\": }", "it is not JSON"},
          {R"({"name": "Op"})", "\"entry\" is missing"},
          {R"({"name": "../Op"})", "name: a name is"},
          {R"({"name": "Op", "entry": "a", "outputs": [{"name": "y", "dtype": "fp16"}]})",
           "output y: \"shape\" is missing"},
          {R"({"inputs": [{"name": "x", "dtype": "fp17"}]})", "inputs: item 0: dtype: "},
          {R"({"name": "Add", "entry": "a", "outputs": {"name": "y", "dtype": "fp16", "shape": []}})",
           "try AddCustom"},
          {R"({"name": "Op", "entry": "a", "inputs": {"name": "x", "dtype": ["int8", "bool", "half"]},
                "outputs": {"name": "y", "dtype": ["int8", "bool"], "shape": []}})",
           "y lists 2 dtypes"},
          {R"({"name": "Op", "entry": "a", "outputs": {"name": "y", "dtype": "int8", "shape": [], "initial": "x"}})",
           "must be zeros or a required input"},
          {SpecWith(R"("blockdim": 1)"), "unknown key \"blockdim\""},
          {SpecWith(R"("block_dim": "core")"), "block_dim: unknown name \"core\""},
          {SpecWith(R"("workspace": "x")"), "x is a tensor; write shape(x)"},
          {SpecWith(R"("let": {"x": 1})"), "x has two meanings"},
          {SpecWith(R"j("let": {"n": "numel(y)"})j", "[n]"), "circle: the shape of y, let n"},
          {SpecWith(R"("scalars": [{"dtype": "int8"}])"), "\"value\" is missing"},
          {SpecWith(R"("attrs": [{"name": "k", "type": "int", "default": 0.5}])"),
           "default: got 0.5, but its type is int"}}) {
    EXPECT_THAT(Spec::Parse(text), IsInvalid(error)) << text;
  }
}

TEST(Binding, SaysWhichExpressionFailsForWhichInputs) {
  for (const auto& [text, error] :
       Table{{SpecWith(R"j("requires": "rank(x) == 3")j", "[dim(x, 2)]"),
              "Op: it requires rank(x) == 3, but got x = float16[2,3]"},
             {SpecWith("", "[dim(x, 2)]"),
              "the shape of y, \"[dim(x, 2)]\", fails for x = float16[2,3]"},
             {SpecWith("", "numel(x)"), "expected a list"},
             {SpecWith("", "[-1]"), "output y"},
             {SpecWith(R"("block_dim": 0)"), "block_dim is 0"},
             {SpecWith(R"("block_dim": 65536)"), "from 1 to 65535"},
             {SpecWith(R"("workspace": -1)"), "workspace"},
             {SpecWith(R"("scalars": [{"dtype": "uint8", "value": 256}])"), "scalar 0"},
             {SpecWith(R"("attrs": [{"name": "k", "type": "int"}])"), "attribute k is required"}}) {
    EXPECT_THAT(Bind(text), IsInvalid(error)) << text;
  }
  EXPECT_THAT(Bind(SpecWith(R"("attrs": [{"name": "k", "type": "int"}])"), {{"k", 0.5}}),
              IsInvalid("attribute k"));
}

}  // namespace
}  // namespace opkiln::plugin
