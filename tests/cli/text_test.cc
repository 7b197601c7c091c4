// What the command line reads and prints.
#include "cli/common/io/text.h"

#include <cmath>
#include <numeric>

#include "absl/strings/str_join.h"
#include "cli/common/flags/flag_values.h"
#include "cli/common/tensors/description.h"
#include "cli/common/tensors/display.h"
#include "cli/common/tensors/inputs.h"
#include "cli/common/tensors/literal.h"
#include "gtest/gtest.h"
#include "kernels/tensor/text_file.h"
#include "tests/clients/support.h"

namespace opkiln::cli {
namespace {

using std::chrono::milliseconds;
using std::chrono::nanoseconds;
using testing::ElementsAre;

absl::StatusOr<Tensor> Parse(absl::string_view text, DType dtype) {
  ASSIGN_OR_RETURN(const Literal literal, ParseLiteral(text));
  return ToTensor(literal, dtype);
}

TEST(TextFile, AByteOrderMarkDecidesTheEncoding) {
  using std::string_literals::operator""s;
  for (const std::string& bytes :
       {"\xc3\xa9\n"s, "\xef\xbb\xbf\xc3\xa9\r"s, "\xff\xfe\xe9\0\r\0\n\0"s, "\xfe\xff\0\xe9\0\n"s,
        "\xff\xfe\0\0\xe9\0\0\0\n\0\0\0"s}) {
    EXPECT_EQ(DecodeText(bytes).value(), "\xc3\xa9\n");
  }
  EXPECT_EQ(DecodeText("\xff\xfe").value(), "");
  EXPECT_THAT(DecodeText("\xff\xfez").status().message(), testing::HasSubstr("starts as UTF-16"));
}

TEST(TextFile, BytesWithoutAMarkAreKept) {
  for (const char* bytes : {"", "# caf\xe9", "+/v8token"})
    EXPECT_EQ(DecodeText(bytes).value(), bytes);
}

TEST(Literal, NestingGivesTheShape) {
  EXPECT_THAT(ParseLiteral("7").value().shape, ElementsAre());
  EXPECT_THAT(ParseLiteral("[]").value().shape, ElementsAre(0));
  EXPECT_THAT(ParseLiteral("[[], []]").value().shape, ElementsAre(2, 0));
  EXPECT_THAT(ParseLiteral(" [ [1 ,2, 3,],\r\n\t[4,5,6] ] ").value().shape, ElementsAre(2, 3));
  EXPECT_EQ(ParseLiteral("[[[[[[[[1]]]]]]]]").value().shape.size(), 8);
}

TEST(Literal, MistakesAreNamed) {
  EXPECT_THAT(ParseLiteral("[[1,2],[3]]"),
              IsInvalid("ragged: along axis 0, item 0 is a list of shape [2] but item 1 is a list "
                        "of shape [1]"));
  EXPECT_THAT(ParseLiteral("[[1,[]]]"), IsInvalid("axis 1, item 0 is a number but item 1"));
  EXPECT_THAT(ParseLiteral("[1,2"), IsInvalid("expected a comma or ] at the end"));
  EXPECT_THAT(ParseLiteral("[1 2]"), IsInvalid("expected a comma or ] at \"2]\""));
  EXPECT_THAT(ParseLiteral("[1,,2]"), IsInvalid("expected a number or a list at \",2]\""));
  EXPECT_THAT(ParseLiteral("[1]]"), IsInvalid("expected nothing more"));
  EXPECT_THAT(ParseLiteral("[1,two]"), IsInvalid("\"two\" is not a number"));
  EXPECT_THAT(ParseLiteral(std::string(100'000, '[')), IsInvalid("highest rank, 12"));
}

TEST(Literal, IntegersAreExactOrRefused) {
  EXPECT_THAT(Values<int64_t>(
                  Parse("[-9223372036854775808, 9007199254740993, +1e3]", DType::kInt64).value()),
              ElementsAre(INT64_MIN, 9007199254740993, 1000));
  EXPECT_THAT(Values<uint64_t>(Parse("18446744073709551615", DType::kUint64).value()),
              ElementsAre(UINT64_MAX));
  for (const char* text :
       {"9223372036854775808", "-9223372036854775809", "9007199254740993.0", "1.5", "nan", "inf"}) {
    EXPECT_THAT(Parse(text, DType::kInt64), IsInvalid("int64 cannot hold")) << text;
  }
  EXPECT_THAT(Parse("-1", DType::kUint8), IsInvalid("uint8 cannot hold -1"));
}

TEST(Literal, FloatsRoundButDoNotOverflow) {
  EXPECT_THAT(Values<uint16_t>(Parse("[0.1, -0, 65519, -Inf, NaN, True]", DType::kFloat16).value()),
              ElementsAre(0x2e66, 0x8000, 0x7bff, 0xfc00, 0x7e00, 0x3c00));
  // By way of a double, this one rounds to its neighbour.
  EXPECT_THAT(Values<float>(Parse("7.038531e-26", DType::kFloat32).value()),
              ElementsAre(7.038531e-26F));
  EXPECT_THAT(Parse("65520", DType::kFloat16), IsInvalid("float16 cannot hold 65520"));
  EXPECT_THAT(Parse("1e39", DType::kFloat32), IsInvalid("float32 cannot hold 1e39"));
  EXPECT_THAT(Parse("-1e999", DType::kFloat64), IsInvalid("float64 cannot hold -1e999"));
}

TEST(Literal, DescriptionsHaveADTypeAndAShape) {
  EXPECT_EQ(ParseDesc("fp16[4, 3]").value(), (TensorDesc{DType::kFloat16, {4, 3}}));
  EXPECT_EQ(ParseDesc("int8[]").value(), (TensorDesc{DType::kInt8, {}}));
  EXPECT_THAT(ParseDesc("flaot16[4]"), IsInvalid("unknown dtype \"flaot16\""));
  EXPECT_THAT(ParseDesc("int8[-1]"), IsInvalid("negative size"));
  EXPECT_THAT(ParseDesc("int8[[1]]"), IsInvalid("a shape is one list"));
}

TEST(Literal, AttributesTakeTheTypeOfTheirText) {
  using Ints = std::vector<int64_t>;
  EXPECT_EQ(ParseAttribute("-1").value(), Attribute(int64_t{-1}));
  EXPECT_EQ(ParseAttribute("False").value(), Attribute(int64_t{0}));
  EXPECT_EQ(ParseAttribute("1e-5").value(), Attribute(1e-5));
  EXPECT_EQ(ParseAttribute("[0, -2]").value(), Attribute(Ints{0, -2}));
  EXPECT_EQ(ParseAttribute("0,2").value(), Attribute(Ints{0, 2}));
  EXPECT_EQ(ParseAttribute("[]").value(), Attribute(Ints{}));
  EXPECT_EQ(ParseAttribute("[1, 0.5]").value(), Attribute(std::vector<double>{1, 0.5}));
  EXPECT_EQ(ParseAttribute("ij,jk").value(), Attribute(std::string("ij,jk")));
  EXPECT_THAT(ParseAttribute("[1"), IsInvalid("expected a comma"));
}

TEST(Literal, AnAttributeWithADTypeOrNestedListsIsATensor) {
  EXPECT_EQ(ToString(ParseAttribute("int8:[1,-1]").value()), "int8[2]=0x01ff");
  EXPECT_EQ(ToString(ParseAttribute("fp16:1").value()), "float16[]=0x003c");
  EXPECT_EQ(ToString(ParseAttribute("[[2]]").value()), "int64[1,1]=0x0200000000000000");
  EXPECT_EQ(ToString(ParseAttribute("[[0.5]]").value()), "float32[1,1]=0x0000003f");
  EXPECT_EQ(ParseAttribute("a:b").value(), Attribute(std::string("a:b")));
  EXPECT_THAT(ParseAttribute("int8:300"), IsInvalid("cannot hold 300"));
}

TEST(Description, ReadsBackAsItPrints) {
  for (const char* text : {"int8[1,4,5,3]:NHWC", "int8[1,1,4,5,32]:NC1HWC0:NHWC[1,4,5,3]",
                           "float16[2,2,16,16]:FRACTAL_NZ:ND[20,30]"}) {
    EXPECT_EQ(ToString(ParseDesc(text).value()), text);
  }
  EXPECT_EQ(ToString(ParseDesc("fp16[1,1,16,16] : fractal_nz : [2, 3] ").value()),
            "float16[1,1,16,16]:FRACTAL_NZ:ND[2,3]");
  EXPECT_EQ(ParseDesc("int8[1,4,5,3]:NHWC:NHWC[1,4,5,3]"), ParseDesc("int8[1,4,5,3]:NHWC"));
}

TEST(Description, ABadSuffixIsRefusedByItsCause) {
  EXPECT_THAT(ParseDesc("int8[1]:"), IsInvalid("expected a format"));
  EXPECT_THAT(ParseDesc("int8[1]:NHCW"), IsInvalid("unknown format"));
  EXPECT_THAT(ParseDesc("int8[1]:NHWC"), IsInvalid("4 axes"));
  EXPECT_THAT(ParseDesc("int8[1]:NC1HWC0"), IsInvalid("before blocking"));
  EXPECT_THAT(ParseDesc("int8[1]:NC1HWC0[1,3,4,5]"), IsInvalid("expected a colon"));
  EXPECT_THAT(ParseDesc("int8[1]:NC1HWC0:NCHW[1,3,4,5]"), IsInvalid("has shape [1,1,4,5,32]"));
}

TEST(Description, OnlyAFormatIsASuffix) {
  EXPECT_EQ(SplitSuffix("int8:[1]:NHWC").body, "int8:[1]");
  EXPECT_EQ(SplitSuffix("/dev/stdin:nhwc").body, "/dev/stdin");
  EXPECT_EQ(SplitSuffix("12:00.npy:NHCW").body, "12:00.npy");
  for (const char* text : {"int8:3", "x[0]:1.npy", "runs:ND:1/x.npy"}) {
    EXPECT_EQ(SplitSuffix(text).suffix, "") << text;
  }
}

// The descriptions of the inputs that these operands give.
std::string Describe(const std::vector<std::string>& operands, std::vector<ArgumentInfo> inputs,
                     const InputOptions& options = {}) {
  const auto tensors = ReadInputs(operands, {.inputs = std::move(inputs)}, options);
  if (!tensors.ok()) return std::string(tensors.status().message());
  return absl::StrJoin(*tensors, " ", [](std::string* out, const std::optional<Tensor>& tensor) {
    *out += tensor ? ToString(tensor->desc) : "none";
  });
}

TEST(Inputs, LiteralsShareTheDTypeThatTheirTextSuggests) {
  const ArgumentInfo any{.dtypes = {"bool", "int64", "uint64", "float32"}, .variadic = true};
  EXPECT_EQ(Describe({"true", "[false]"}, {any}), "bool[] bool[1]");
  EXPECT_EQ(Describe({"[1,2]", "none", "true"}, {any}), "int64[2] none int64[]");
  EXPECT_EQ(Describe({"1", "9223372036854775808"}, {any}), "uint64[] uint64[]");
  EXPECT_EQ(Describe({"[1,2]", "0.5"}, {any}), "float32[2] float32[]");
  EXPECT_EQ(Describe({"[]"}, {any}), "float32[0]");
  EXPECT_EQ(Describe({"[1,2]"}, {{.dtypes = {"float16", "float32"}}}), "float32[2]");
}

TEST(Inputs, LiteralFollowsATypedInputThatCanStandForIt) {
  EXPECT_EQ(Describe({"2", "half:[1]"}, {}), "float16[] float16[1]");
  EXPECT_EQ(Describe({"int8:[1]", "0.5"}, {}), "int8[1] float32[]");
  EXPECT_EQ(Describe({"int8:[1]", "300"}, {}), "input 1: int8 cannot hold 300");
}

TEST(Inputs, DTypeFlagSparesConditionsAxesAndTypedLiterals) {
  const std::vector<ArgumentInfo> inputs{
      {.dtypes = {"bool"}},
      {},
      {},
      {.dtypes = {"int32", "int64"}, .decides_shape = true, .own_dtype = true}};
  EXPECT_EQ(Describe({"[1,0]", "1", "int8:1", "[0]"}, inputs, {.dtype = DType::kBfloat16}),
            "bool[2] bfloat16[] int8[] int64[1]");
}

TEST(Inputs, DescriptionIsFilledOnlyWhereAnyValuesWillDo) {
  const InputOptions fill{.descriptions = Descriptions::kFillRandomly};
  const auto values = Values<float>(*ReadInputs({"float32[200000]"}, {}, fill).value().at(0));
  EXPECT_EQ(values.size(), 200'000);
  EXPECT_THAT(values, testing::Each(testing::FloatNear(1, 0.5)));
  EXPECT_NE(values[0], values[1]);
  EXPECT_THAT(Describe({"int64[1]"}, {{.decides_shape = true}}, fill),
              testing::HasSubstr("only a shape"));
  EXPECT_THAT(Describe({"int8[1,2]"}, {}), testing::HasSubstr("write int8:[1,2]"));
}

TEST(Format, SmallTensorsPrintAsTheyAreTyped) {
  for (const auto& [text, dtype] : std::vector<std::pair<std::string, DType>>{
           {"-7", DType::kInt8},
           {"[]", DType::kFloat32},
           {"[[], []]", DType::kFloat32},
           {"[[1, 0], [0, 1]]", DType::kBool},
           {"[18446744073709551615]", DType::kUint64},
           {"[0.1, -0, nan, -inf, 1e-45, 3.4028235e+38]", DType::kFloat32},
           {"[0.1, 65504, 6e-08, 0.01563, 3.14]", DType::kFloat16},
           {"[0.1, 256, 2048, 3.39e+38]", DType::kBfloat16},
           {"[0.30000000000000004]", DType::kFloat64}}) {
    EXPECT_EQ(FormatTensor(Parse(text, dtype).value()), text);
  }
}

TEST(Format, EverySixteenBitFloatReadsBack) {
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16}) {
    const int infinity = dtype == DType::kFloat16 ? 0x7c00 : 0x7f80;
    for (int bits = 0; bits <= UINT16_MAX; ++bits) {
      const std::string text = FormatElement(dtype, reinterpret_cast<const std::byte*>(&bits));
      if ((bits & 0x7fff) > infinity) {
        ASSERT_EQ(text, "nan");
      } else {
        ASSERT_THAT(Values<uint16_t>(Parse(text, dtype).value()), ElementsAre(bits)) << text;
      }
    }
  }
}

TEST(Format, LargeTensorsAreSummarised) {
  std::vector<int16_t> ramp(2000);
  std::iota(ramp.begin(), ramp.end(), -1000);
  EXPECT_EQ(FormatTensor(Tensor::FromVector({DType::kInt16, {2, 1000}}, ramp)),
            "int16[2,1000]: -1000, -999, -998, ..., 997, 998, 999 (min -1000, max 999, mean -0.5)");
  std::vector<float> floats(1001, NAN);
  const TensorDesc desc{DType::kFloat32, {1001}};
  EXPECT_THAT(FormatTensor(Tensor::FromVector(desc, floats)), testing::EndsWith("nan (all nan)"));
  floats[1] = 0.1F;
  floats[500] = 0.3F;
  EXPECT_EQ(
      FormatTensor(Tensor::FromVector(desc, floats)),
      "float32[1001]: nan, 0.1, nan, ..., nan, nan, nan (min 0.1, max 0.3, mean 0.2, 999 nan)");
  EXPECT_EQ(FormatTensor({.desc = {DType::kBool, {1'000'000, 0}}}), "bool[1000000,0]: empty");
}

TEST(Text, TableAlignsItsColumns) {
  EXPECT_EQ(FormatTable({{"a", "bb", ""}, {"ccc", "d", "e"}}), "a    bb\nccc  d   e\n");
}

TEST(Text, DurationsHaveThreeDigits) {
  EXPECT_EQ(FormatDuration(nanoseconds(850)), "850 ns");
  EXPECT_EQ(FormatDuration(nanoseconds(999'700)), "1 ms");
  EXPECT_EQ(FormatDuration(nanoseconds(12'345'678)), "12.3 ms");
  EXPECT_EQ(FormatDuration(milliseconds(7'384'200)), "2h3m4s");
}

TEST(Text, DurationsAreReadWithAUnitOrAsSeconds) {
  EXPECT_EQ(ParseDuration("500ms").value(), milliseconds(500));
  EXPECT_EQ(ParseDuration("1m30s").value(), milliseconds(90'000));
  EXPECT_EQ(ParseDuration("2.5").value(), milliseconds(2500));
  EXPECT_THAT(ParseDuration("5 fortnights"), IsInvalid("is not a duration"));
  for (const char* text : {"-1s", "inf", "nan", "9000h"}) {
    EXPECT_THAT(ParseDuration(text), IsInvalid("between 0 and a year")) << text;
  }
}

}  // namespace
}  // namespace opkiln::cli
