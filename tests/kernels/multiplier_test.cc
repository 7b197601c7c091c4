// Products of narrow factors with each multiplier that the host has, whether or not it is the best.
#include <cmath>

#include "absl/strings/match.h"
#include "tests/kernels/harness.h"
#include "tests/support/matchers.h"

namespace opkiln::test {
namespace {

using enum DType;

class EachMultiplier : public testing::TestWithParam<Multiplier> {
 protected:
  void SetUp() override {
    if (!HasMultiplier(WidestIsa(), GetParam())) GTEST_SKIP() << "this host lacks it";
  }

  static Isa WidestIsa() {
    return GetParam() == Multiplier::kShortSums ? HostIsas().back() : HostIsas().front();
  }

  // The sums themselves, before any rounding to 16 bits.
  static Compiled Product(const std::string& op, const Array& a, const Array& b,
                          Multiplier multiplier, const Attributes& attributes = {}) {
    Graph graph = OneNode(op, {a.desc, b.desc}, attributes);
    graph.nodes[0].out_dtype = kFloat64;
    return Build(graph, DefaultSoc(), WidestIsa(), multiplier);
  }

  static void ExpectExact(const std::string& op, const Array& a, const Array& b) {
    const int64_t terms = a.desc.shape[1];
    const int64_t columns = b.desc.shape[1];
    const std::vector<double> lefts = a.Values();
    const std::vector<double> rights = b.Values();
    const Array y = test::Run(Product(op, a, b, GetParam()), {a, b})[0];
    for (int64_t i = 0; i < y.desc.elements(); ++i) {
      double sum = 0;
      for (int64_t k = 0; k < terms; ++k) {
        sum += lefts[i / columns * terms + k] * rights[k * columns + i % columns];
      }
      ASSERT_EQ(y[i], sum) << ToString(a.desc) << " by " << ToString(b.desc) << " at " << i;
    }
  }

  std::mt19937& random() { return random_; }

 private:
  std::mt19937 random_{1};
};

TEST_P(EachMultiplier, SizesAroundEveryBlockAreExact) {
  const std::vector<Shape> all_sizes{{7, 16, 16},   {16, 32, 17},  {17, 33, 32},   {32, 63, 33},
                                     {33, 64, 48},  {48, 66, 49},  {49, 128, 64},  {9, 130, 65},
                                     {257, 70, 20}, {8, 20, 1030}, {40, 8192, 16}, {7, 8300, 19}};
  for (const Shape& sizes : all_sizes) {
    const Shape left{sizes[0], sizes[1]};
    const Shape right{sizes[1], sizes[2]};
    ExpectExact("MatMul", WholeArray({kBfloat16, left}, -9, 9, random()),
                WholeArray({kBfloat16, right}, -9, 9, random()));
    ExpectExact("MatMulInteger", WholeArray({kUint8, left}, 0, 255, random()),
                WholeArray({kInt8, right}, -128, 127, random()));
  }
}

// The terms take several calls, between which each group of rows keeps its sums.
TEST_P(EachMultiplier, EveryHeightOfPatchIsExact) {
  for (int64_t rows = 1; rows <= 20; ++rows) {
    for (const DType dtype : {kFloat32, kFloat64, kBfloat16}) {
      ExpectExact("MatMul", WholeArray({dtype, {rows, 1500}}, -9, 9, random()),
                  WholeArray({dtype, {1500, 117}}, -9, 9, random()));
    }
  }
}

TEST_P(EachMultiplier, NoSumOfBytesSaturates) {
  for (const double weight : {-128, -65, -64, 64, 65, 127}) {
    for (const size_t first : {0, 1430}) {
      std::vector<double> weights = WholeArray({kInt8, {44, 70}}, -64, 64, random()).Values();
      std::fill_n(weights.begin() + first, 140, weight);
      ExpectExact("MatMulInteger", WholeArray({kUint8, {23, 44}}, 254, 255, random()),
                  MakeArray({kInt8, {44, 70}}, weights));
    }
  }
}

TEST_P(EachMultiplier, SubnormalFactorsAndSumsAreKept) {
  const auto scaled = [&](const Shape& shape, int exponent) {
    std::vector<double> values = WholeArray({kBfloat16, shape}, -3, 3, random()).Values();
    for (double& value : values) value = std::ldexp(value, exponent);
    return MakeArray({kBfloat16, shape}, values);
  };
  for (const auto& [left, right] : {std::pair(-132, 40), {40, -132}, {-70, -70}, {-63, -64}}) {
    ExpectExact("MatMul", scaled({41, 38}, left), scaled({38, 70}, right));
  }
}

TEST_P(EachMultiplier, ConvolutionsEqualThoseOfVectors) {
  const Attributes attributes{{"pads", std::vector<int64_t>{1, 0, 2, 1}},
                              {"strides", std::vector<int64_t>{2, 1}}};
  for (const int64_t channels : {3, 16, 21, 64}) {
    for (const auto& [op, of_x, of_w] :
         {std::tuple("Conv", kBfloat16, kBfloat16), std::tuple("ConvInteger", kUint8, kInt8)}) {
      const Array x = WholeArray({of_x, {2, channels, 9, 7}}, 0, 9, random());
      const Array w = WholeArray({of_w, {50, channels, 3, 3}}, -9, 9, random());
      EXPECT_EQ(test::Run(Product(op, x, w, GetParam(), attributes), {x, w})[0].Values(),
                test::Run(Product(op, x, w, Multiplier::kVectors, attributes), {x, w})[0].Values())
          << op << " of " << channels << " channels";
    }
  }
}

TEST_P(EachMultiplier, TheCodeUsesItsInstruction) {
  const auto uses = [&](const std::string& op, DType left, DType right, const char* instruction) {
    const Compiled product = Product(op, WholeArray({left, {32, 32}}, 0, 9, random()),
                                     WholeArray({right, {32, 32}}, 0, 9, random()), GetParam());
    return absl::StrContains(Must(Assemble(product.plan->launches.back().routine, WidestIsa())),
                             instruction);
  };
  EXPECT_EQ(uses("MatMul", kBfloat16, kBfloat16, "vdpbf16ps"), GetParam() == Multiplier::kPairs);
  EXPECT_EQ(uses("MatMul", kBfloat16, kBfloat16, "tdpbf16ps"), GetParam() == Multiplier::kMatrices);
  EXPECT_EQ(uses("MatMulInteger", kUint8, kInt8, "vpmaddubsw"),
            GetParam() == Multiplier::kShortSums);
}

INSTANTIATE_TEST_SUITE_P(Cube, EachMultiplier,
                         testing::Values(Multiplier::kVectors, Multiplier::kShortSums,
                                         Multiplier::kPairs, Multiplier::kMatrices));

}  // namespace
}  // namespace opkiln::test
