// Long graphs that are planned in sections, against the same graphs planned whole.
#include <algorithm>
#include <functional>
#include <set>

#include "absl/strings/str_split.h"
#include "kernels/ir/buffers.h"
#include "tests/kernels/harness.h"
#include "tests/support/fenced.h"
#include "tests/support/matchers.h"

namespace opkiln::test {
namespace {

using enum DType;
using Edge = Graph::Edge;
using Ints = std::vector<int64_t>;

// A graph with the values of one call. Its own inputs come before any weight.
class Network {
 public:
  Edge Input(const Array& array) {
    graph_.inputs.emplace_back();
    return Add(array, {array.desc});
  }
  Edge Weight(const Array& array) {
    graph_.weights.emplace_back();
    return Add(array, {array.desc, array.data, /*is_resident=*/true});
  }
  Edge Node(const std::string& op, const std::vector<Edge>& inputs, Attributes attributes = {}) {
    graph_.nodes.push_back({.name = absl::StrCat("n", nodes()),
                            .op = op,
                            .inputs = {inputs.begin(), inputs.end()},
                            .attributes = std::move(attributes)});
    return {nodes() - 1};
  }
  void Output(const Edge& edge) { graph_.outputs.push_back({.edge = edge}); }

  int nodes() const { return static_cast<int>(graph_.nodes.size()); }
  const std::vector<Array>& arrays() const { return arrays_; }
  PlanRequest request() const {
    return {.inputs = inputs_, .graph = std::make_shared<const Composite>(graph_)};
  }

 private:
  Edge Add(const Array& array, Graph::Input input) {
    arrays_.push_back(array);
    inputs_.emplace_back(std::move(input));
    return {.index = static_cast<int>(inputs_.size()) - 1};
  }

  Composite graph_;
  std::vector<std::optional<Graph::Input>> inputs_;
  std::vector<Array> arrays_;
};

struct Sections {
  int count = 0;
  int plans = 0;
};

// By the listing that `opkiln explain` shows. A graph that is planned whole has none.
Sections SectionsOf(const Network& network) {
  std::vector<Listing> listings;
  Must(MakeExecutable(network.request(), {&listings}));
  if (listings.back().title != "Link") return {};
  const std::vector<std::string> lines =
      absl::StrSplit(listings.back().text, '\n', absl::SkipEmpty());
  std::set<std::string> plans;
  for (const std::string& line : lines) plans.insert(line.substr(line.rfind(' ')));
  return {static_cast<int>(lines.size()), static_cast<int>(plans.size())};
}

// A first run, and then a warm one: it has the prepared buffers, and skips the steps that make
// them.
std::vector<Array> RunWarm(const Executable& executable, const std::vector<Array>& inputs) {
  const BufferAssignment& memory = *executable.memory;
  std::vector<Buffer> buffers(inputs.size());
  std::ranges::transform(inputs, buffers.begin(), &Array::data);
  AddBuffers(memory, buffers, Fenced);
  EXPECT_THAT(executable.Run(buffers), IsOk());
  std::vector<Buffer> prepared(memory.preparations.size());
  std::ranges::transform(memory.preparations, prepared.begin(),
                         [&](const auto& preparation) { return buffers[preparation.buffer]; });
  buffers.resize(inputs.size());
  AddBuffers(memory, buffers, Fenced, prepared);
  for (const auto& step : executable.steps) {
    if (step->traits().prepares) continue;
    EXPECT_THAT(step->Run({buffers}, 0, step->traits().tiles), IsOk());
  }
  std::vector<Array> outputs;
  outputs.reserve(memory.outputs.size());
  for (const auto& [desc, buffer, room] : memory.outputs)
    outputs.push_back({desc, buffers[buffer]});
  return outputs;
}

void ExpectTheBitsOfOnePlan(const Network& network) {
  const PlanRequest request = network.request();
  const std::vector<Array> expected = Run(Build(Must(GraphOf(request))), network.arrays());
  const Executable executable = WithCode(Must(MakeExecutable(request)));
  for (const auto& actual :
       {Run(executable, network.arrays()), RunWarm(executable, network.arrays())}) {
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_EQ(actual[i].desc, expected[i].desc);
      EXPECT_TRUE(actual[i].Bytes() == expected[i].Bytes()) << "output " << i << " differs";
    }
  }
}

// Layers of one random recipe, each with its own weights.
class RandomLayers {
 public:
  explicit RandomLayers(uint32_t seed) : values_(seed) {
    const DType dtype = std::array{kFloat32, kFloat32, kFloat16, kBfloat16}[values_() % 4];
    // Planning folds the packing of the narrower matrices, and not that of the wider ones.
    desc_ = {dtype, {values_() % 2 == 0 ? 3 : 17, values_() % 2 == 0 ? 24 : 72}};
    Edge x = network_.Input(RealArray(desc_, values_));
    const Edge bias = network_.Input(RealArray(desc_, values_));
    rows_ = network_.Input(WholeArray({kInt64, {desc_.shape[0]}}, -3, 2, values_));
    mask_ = network_.Node("Tanh", {bias});
    shape_ = network_.Node("Shape", {x});
    shared_ = Matrix();
    const auto recipe = static_cast<uint32_t>(values_());
    const bool returns_each_layer = values_() % 2 == 0;
    for (int layer = 0; network_.nodes() < 260; ++layer) {
      x = Layer(x, std::mt19937(recipe));
      if (returns_each_layer || layer == 2) network_.Output(x);
    }
    network_.Output(network_.Node("ReduceSum", {x}));
    network_.Output(bias);
    network_.Output(x);
    network_.Output(shape_);
  }

  const Network& network() const { return network_; }

 private:
  Edge Vector() { return network_.Weight(RealArray({desc_.dtype, {desc_.shape[1]}}, values_)); }
  Edge Matrix() {
    return network_.Weight(RealArray({desc_.dtype, {desc_.shape[1], desc_.shape[1]}}, values_));
  }

  Edge Layer(Edge input, std::mt19937 recipe) {
    std::vector<Edge> made{input, mask_};
    Edge x = input;
    for (size_t parts = 2 + recipe() % 7; parts > 0; --parts) {
      const Edge other = made[recipe() % made.size()];
      x = made.emplace_back(Part(x, other, recipe));
    }
    // This keeps the values finite and apart, so that a wrong one shows.
    return network_.Node("LayerNormalization", {network_.Node("Add", {x, input}), Vector()});
  }

  Edge Part(Edge x, Edge other, std::mt19937& recipe) {
    const auto squashed = [&](Edge y) { return network_.Node("Softsign", {y}); };
    const auto turned = [&](Edge y) { return network_.Node("Transpose", {y}); };
    switch (recipe() % 11) {
      case 0:
        return network_.Node("Sub", {x, other});
      case 1:
        return network_.Node("Mul", {x, network_.Node("Abs", {Vector()})});
      case 2:
        return squashed(network_.Node("MatMul", {x, Matrix()}));
      case 3:
        return squashed(network_.Node("MatMul", {x, turned(Matrix())}));
      case 4:
        return squashed(network_.Node("Gemm", {x, shared_, Vector()}));
      case 5: {
        const Edge scores = network_.Node("MatMul", {x, turned(other)});
        return network_.Node("MatMul", {network_.Node("Softmax", {scores}), x});
      }
      case 6:
        return network_.Node("Reshape", {turned(x), shape_});
      case 7:
        return network_.Node("Gather", {x, rows_});
      case 8: {
        const Edge both = network_.Node("Concat", {x, other}, {{"axis", 1}});
        return network_.Node(
            "Slice", {both},
            {{"starts", Ints{5}}, {"ends", Ints{5 + desc_.shape[1]}}, {"axes", Ints{1}}});
      }
      case 9:
        return network_.Node("Add", {x, Vector()});
      default:
        return network_.Node("Reshape", {network_.Node("Flatten", {x}), shape_});
    }
  }

  std::mt19937 values_;
  TensorDesc desc_;
  Network network_;
  Edge rows_;
  Edge mask_;
  Edge shape_;
  Edge shared_;
};

TEST(Sections, RandomLayersGiveTheBitsOfOnePlan) {
  constexpr int kSeeds = 24;
  int sharing = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    const RandomLayers layers(seed);
    ExpectTheBitsOfOnePlan(layers.network());
    const Sections sections = SectionsOf(layers.network());
    sharing += sections.plans < sections.count ? 1 : 0;
  }
  EXPECT_GE(sharing, kSeeds * 3 / 4);
}

// Each layer is `layer` of the one before it, and then a Softmax.
Network ChainOf(int layers, const std::function<Edge(Network&, Edge, int)>& layer) {
  std::mt19937 random(1);
  Network network;
  Edge x = network.Input(RealArray({kFloat32, {4, 32}}, random));
  for (int i = 0; i < layers; ++i) {
    x = network.Node("Softmax", {layer(network, x, i)}, {{"axis", i % 2}});
    if (i % 7 == 0) network.Output(x);
  }
  network.Output(x);
  return network;
}

TEST(Sections, LayersThatDifferInOneNumberDoNotShareItsValue) {
  const Network by_attribute = ChainOf(200, [](Network& network, Edge x, int i) {
    const double alpha = i == 98 ? 9.5 : 9;
    return network.Node("LeakyRelu", {network.Node("Neg", {x})}, {{"alpha", alpha}});
  });
  ExpectTheBitsOfOnePlan(by_attribute);
  EXPECT_GT(SectionsOf(by_attribute).count, 1);
  const Network by_weight = ChainOf(1100, [](Network& network, Edge x, int i) {
    return network.Node("Mul", {x, network.Weight(MakeArray({kFloat32, {}}, {9 + i / 1e3}))});
  });
  ExpectTheBitsOfOnePlan(by_weight);
  const Sections sections = SectionsOf(by_weight);
  EXPECT_GT(sections.count, 1);
  EXPECT_EQ(sections.plans, sections.count);
}

TEST(Sections, LayersWhoseWeightsDecideOtherShapesGetOtherPlans) {
  const Network reshapes = ChainOf(200, [](Network& network, Edge x, int i) {
    const double rows = i == 98 ? 8 : 4;
    const Edge shape = network.Weight(MakeArray({kInt64, {2}}, {-rows, 1}));
    return network.Node("Reshape", {x, network.Node("Neg", {shape})});
  });
  ExpectTheBitsOfOnePlan(reshapes);
  EXPECT_GT(SectionsOf(reshapes).count, 1);
}

TEST(Sections, AProductIsNeverCutOffFromItsPackedWeights) {
  std::mt19937 random(2);
  Network network;
  Edge x = network.Input(RealArray({kFloat32, {1, 64}}, random));
  const Edge bytes = network.Input(WholeArray({kUint8, {64 * 32}}, 0, 255, random));
  const Edge scales = network.Input(RealArray({kFloat32, {2, 64}}, random));
  const Edge codes = network.Node("Unpack4Bit", {bytes}, {{"shape", Ints{64, 64}}});
  const Edge weights =
      network.Node("DequantizeLinear", {codes, scales}, {{"axis", 0}, {"block_size", 32}});
  for (int i = 0; i < 100; ++i) {
    x = network.Node("MatMul", {network.Node("Softsign", {x}), weights});
  }
  network.Output(x);
  ExpectTheBitsOfOnePlan(network);
}

TEST(Sections, AnImageIsNeverCutOutOfItsBlocks) {
  std::mt19937 random(3);
  Network network;
  const Edge image = network.Input(RealArray({kFloat32, {1, 16, 9, 9}}, random));
  const Edge filters = network.Weight(RealArray({kFloat32, {16, 16, 1, 1}}, random));
  Edge x = network.Node("Conv", {image, filters});
  for (int i = 0; i < 200; ++i) {
    x = network.Node("MaxPool", {x}, {{"kernel_shape", Ints{1, 1}}});
  }
  network.Output(network.Node("GlobalAveragePool", {x}));
  ExpectTheBitsOfOnePlan(network);
  EXPECT_EQ(SectionsOf(network).count, 0);
}

TEST(Sections, PlanningTenTimesTheLayersIsLessThanTenTimesTheWorkAndCanStop) {
  const auto attention = [](int layers) {
    std::mt19937 random(4);
    Network network;
    Edge x = network.Input(RealArray({kFloat32, {1, 2, 8, 8}}, random));
    for (int i = 0; i < layers; ++i) x = network.Node("Attention", {x, x, x});
    network.Output(x);
    return network.request();
  };
  const auto work_of = [](const PlanRequest& request) {
    int64_t total = 0;
    Must(MakeExecutable(request,
                        {.keep_going = [&](int64_t work) { return (total += work) >= 0; }}));
    return total;
  };
  const PlanRequest longer = attention(4000);
  const int64_t work = work_of(longer);
  EXPECT_LT(work, 5 * work_of(attention(400)));
  for (const int64_t allowed : {int64_t{0}, work / 2, work - 1}) {
    int64_t left = allowed;
    EXPECT_THAT(MakeExecutable(longer, {.keep_going = [&](int64_t w) { return (left -= w) >= 0; }}),
                Fails(absl::StatusCode::kCancelled, "stopped"));
  }
}

}  // namespace
}  // namespace opkiln::test
