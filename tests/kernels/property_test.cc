// Random shapes, broadcasts and axes, against loops that share nothing with the compiler.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include "tests/kernels/harness.h"
#include "tests/support/fenced.h"
#include "tests/support/matchers.h"

namespace opkiln::test {
namespace {

using enum DType;
using Ints = std::vector<int64_t>;
using Fold = std::function<double(double, double)>;

// The element of `part` that broadcasts to element `index` of `whole`.
int64_t Source(int64_t index, const Shape& whole, const Shape& part) {
  int64_t source = 0;
  int64_t stride = 1;
  for (size_t back = 1; back <= part.size(); ++back) {
    const int64_t size = part[part.size() - back];
    source += index % whole[whole.size() - back] % size * stride;
    index /= whole[whole.size() - back];
    stride *= size;
  }
  return source;
}

std::vector<double> Reduce(const std::vector<double>& values, const Shape& shape, const Shape& kept,
                           double start, const Fold& fold) {
  std::vector<double> results(NumElements(kept), start);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    double& result = results[Source(i, shape, kept)];
    result = fold(result, values[i]);
  }
  return results;
}

double Larger(double a, double b) { return std::max(a, b); }
double Smaller(double a, double b) { return std::min(a, b); }

class Random : public testing::TestWithParam<int> {
 protected:
  int64_t Below(size_t limit) { return static_cast<int64_t>(random_() % limit); }

  template <typename T>
  T OneOf(const std::vector<T>& choices) {
    return choices[Below(choices.size())];
  }

  // Sizes sit around the vector widths, the blocks of a sum and the tiles.
  Shape AnyShape(int64_t least_rank = 0) {
    const Ints sizes{1,  1,  2,  3,   7,    8,    9,    15,   16,     17,
                     63, 64, 65, 129, 1023, 1025, 2049, 8200, 300'000};
    Shape shape(least_rank + Below(6 - least_rank), 1);
    for (int64_t& size : shape) {
      const int64_t wanted = OneOf(sizes);
      if (NumElements(shape) * wanted <= 600'000) size = wanted;
    }
    std::ranges::shuffle(shape, random_);
    return shape;
  }

  Shape Shrunk(Shape shape) {
    for (int64_t& size : shape) size = Below(3) == 0 ? 1 : size;
    shape.erase(shape.begin(), shape.begin() + (Below(3) == 0 ? Below(shape.size() + 1) : 0));
    return shape;
  }

  // The result, which must have the same bits on another SoC and on each instruction set.
  Array RunEverywhere(const std::string& op, const std::vector<Array>& inputs,
                      const Attributes& attributes = {}) {
    Array result = RunOp(op, inputs, attributes);
    for (Isa isa : HostIsas()) {
      const Soc& soc = AllSocs()[Below(AllSocs().size())];
      EXPECT_TRUE(RunOp(op, inputs, attributes, soc, isa).Bytes() == result.Bytes())
          << op << " of " << ToString(inputs[0].desc) << " differs on " << TraitsOf(isa).name;
    }
    return result;
  }

  std::mt19937& random() { return random_; }

 private:
  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
};

TEST_P(Random, MapsFollowAnyBroadcast) {
  const auto [op, formula] = OneOf<std::pair<std::string, Fold>>(
      {{"Add", std::plus()}, {"Mul", std::multiplies()}, {"Less", std::less()}, {"Max", Larger}});
  const DType dtype = OneOf(kNumbers.List());
  const Shape shape = AnyShape();
  const Array a = WholeArray({dtype, Shrunk(shape)}, 0, 11, random());
  const Array b = WholeArray({dtype, Shrunk(shape)}, 0, 11, random());
  const Array c = RunEverywhere(op, {a, b});
  for (int64_t i = 0; i < c.desc.elements(); ++i) {
    ASSERT_EQ(c[i], formula(a[Source(i, c.desc.shape, a.desc.shape)],
                            b[Source(i, c.desc.shape, b.desc.shape)]))
        << op << " of " << ToString(a.desc) << " and " << ToString(b.desc) << " at " << i;
  }
}

TEST_P(Random, ReductionsFollowAnyAxes) {
  const Shape shape = AnyShape(1);
  Shape kept = shape;
  Ints axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (Below(2) == 0 && (axis + 1 < std::ssize(shape) || !axes.empty())) continue;
    axes.push_back(axis);
    kept[axis] = 1;
  }
  SCOPED_TRACE(ToString(shape) + " to " + ToString(kept));
  const Array any = WholeArray({OneOf(kNumbers.List()), shape}, 0, 127, random());
  EXPECT_EQ(RunEverywhere("ReduceMax", {any}, {{"axes", axes}}).Values(),
            Reduce(any.Values(), shape, kept, 0, Larger));
  EXPECT_EQ(RunEverywhere("ReduceMin", {any}, {{"axes", axes}}).Values(),
            Reduce(any.Values(), shape, kept, 127, Smaller));
  const Array wide = WholeArray({OneOf<DType>({kInt32, kInt64, kFloat32}), shape}, -9, 9, random());
  EXPECT_EQ(RunEverywhere("ReduceSum", {wide}, {{"axes", axes}}).Values(),
            Reduce(wide.Values(), shape, kept, 0, std::plus()));
  // Whole numbers sum alike in any order, and these do not.
  RunEverywhere("ReduceSum", {RealArray({kFloat32, shape}, random())}, {{"axes", axes}});
}

TEST_P(Random, SoftmaxFollowsAnyAxis) {
  const Shape shape = AnyShape(1);
  const int64_t axis = Below(shape.size());
  Shape kept = shape;
  kept[axis] = 1;
  const Array x = RealArray({kFloat32, shape}, random());
  std::vector<double> weights = x.Values();
  for (double& weight : weights) weight = std::exp(weight);
  const std::vector<double> sums = Reduce(weights, shape, kept, 0, std::plus());
  const Array y = RunEverywhere("Softmax", {x}, {{"axis", axis}});
  for (int64_t i = 0; i < y.desc.elements(); ++i) {
    const double expected = weights[i] / sums[Source(i, shape, kept)];
    ASSERT_NEAR(y[i], expected, expected * 2e-6) << ToString(shape) << " along " << axis;
  }
}

// Bytes that have not come are garbage, so a tile that ran early would show.
TEST_P(Random, TilesRunOnlyOnBytesThatHaveComeAndFinalBytesNeverChange) {
  const Shape shape = AnyShape(1);
  const int64_t axis = Below(shape.size());
  std::vector<Array> inputs{RealArray({kFloat32, shape}, random())};
  const auto [op, attributes] = OneOf<std::pair<std::string, Attributes>>(
      {{"Add", {}},
       {"Softmax", {{"axis", axis}}},
       {"ReduceSum", {{"axes", axis}}},
       {"Transpose", {}},
       {"CumSum", {{"axis", axis}, {"reverse", Below(2)}}},
       {"Concat", {{"axis", axis}}},
       {"TopK", {{"axis", axis}, {"k", 1 + Below(shape[axis])}}}});
  if (op == "Add") inputs.push_back(RealArray({kFloat32, Shrunk(shape)}, random()));
  if (op == "Concat") inputs.push_back(RealArray({kFloat32, shape}, random()));
  const std::string expected = RunOp(op, inputs, attributes).Bytes();

  std::vector<TensorDesc> descs;
  std::vector<Buffer> buffers;
  for (const Array& input : inputs) {
    descs.push_back(input.desc);
    buffers.push_back(Fenced(input.data.size()));
  }
  const Compiled executable = Build(OneNode(op, descs, attributes));
  const jit::Plan& plan = *executable.plan;
  AddBuffers(plan, buffers, Fenced);
  std::vector<int64_t> filled(buffers.size());
  const int output = plan.outputs[0].buffer;
  for (const auto& step : executable.steps) {
    for (int64_t done = 0; done < step->traits().tiles;) {
      const int64_t i = Below(inputs.size());
      filled[i] = std::min(filled[i] + 1 + Below(buffers[i].size() / 3), buffers[i].size());
      std::memcpy(buffers[i].data(), inputs[i].data.data(), filled[i]);
      const int64_t ready = step->TilesReady(filled);
      ASSERT_THAT(step->Run({buffers}, std::exchange(done, ready), ready), IsOk());
      step->NoteFinalBytes(done, absl::MakeSpan(filled));
      ASSERT_EQ(std::memcmp(buffers[output].data(), expected.data(), filled[output]), 0)
          << op << " of " << ToString(shape) << " along " << axis;
    }
  }
  EXPECT_EQ(filled[output], plan.launches.empty() ? 0 : expected.size());
}

INSTANTIATE_TEST_SUITE_P(Seed, Random, testing::Range(0, 150));

}  // namespace
}  // namespace opkiln::test
