#include "service/onnx/rules.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "kernels/tensor/status.h"
#include "service/request/checks.h"

namespace opkiln::onnx {
namespace {

using Ints = std::vector<int64_t>;

// The sizes of the axes from `start` on and before `end`.
std::string SizesOf(const Rewrite& to, const std::string& x, int64_t start, int64_t end) {
  return to.Step("Shape", {x}, {{"start", start}, {"end", end}});
}

// Ends the rewrite with the same node, which has these attributes unless it says otherwise.
void EndWithDefaults(Rewrite& to, Attributes defaults) {
  to.node.attributes.merge(defaults);
  to.End(to.node.op, to.node.inputs, to.node.attributes);
}

// All axes from `axis` on count as one. If that is the last, both Reshapes cost nothing.
void Softmax1(Rewrite& to) {
  const std::string x = to.node.inputs[0];
  const auto axis = to.Take<int64_t>("axis", 1);
  to.node.attributes["axis"] = std::max<int64_t>(axis, -1);
  if (axis == -1) {
    EndWithDefaults(to, {});
    return;
  }
  const std::string inner = to.Step("ReduceProd", {to.Step("Shape", {x}, {{"start", axis}})});
  const std::string shape =
      to.Step("Concat", {to.Step("Shape", {x}, {{"end", axis}}), inner}, {{"axis", 0}});
  const std::string rows = to.Step("Reshape", {x, shape}, {{"allowzero", 1}});
  to.End("Reshape", {to.Step(to.node.op, {rows}, to.node.attributes), to.Step("Shape", {x})},
         {{"allowzero", 1}});
}

// The scale and the bias have a value for each group, and not for each channel.
void GroupNormalization18(Rewrite& to) {
  Tensors inputs = to.node.inputs;
  const Attributes attributes = to.node.attributes;
  const std::string groups = to.Integers({to.Take<int64_t>("num_groups", 1)});
  const std::string size = to.Step("Div", {SizesOf(to, inputs[0], 1, 2), groups});
  for (std::string& values : absl::MakeSpan(inputs).subspan(1)) {
    const std::string column = to.Step("Unsqueeze", {values}, {{"axes", Ints{1}}});
    values = to.Step("Reshape", {to.Step("Expand", {column, size})}, {{"shape", Ints{-1}}});
  }
  to.End("GroupNormalization", inputs, attributes);
}

// It trains if it has more outputs than Y.
void BatchNormalization7(Rewrite& to) {
  const bool is_spatial = to.Take<int64_t>("spatial", 1) != 0;
  Node& node = to.node;
  node.attributes["training_mode"] = int64_t{node.outputs.size() > 1};
  if (node.outputs.size() > 3) {
    to.Giving({node.outputs.begin() + 3, node.outputs.end()}).Refuse("with its saved statistics");
    node.outputs.resize(3);
  }
  if (is_spatial) {
    EndWithDefaults(to, {});
    return;
  }
  // Each element of an instance is a channel of its own.
  Tensors flat{to.Step("Flatten", {node.inputs[0]})};
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    flat.push_back(to.Step("Reshape", {node.inputs[i]}, {{"shape", Ints{-1}}}));
  }
  Tensors results;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    results.push_back(to.draft.tensors.Like(node.name + "/flat"));
    const std::string shape = to.Step("Shape", {node.inputs[i == 0 ? 0 : i + 2]});
    Rewrite restored = to.Giving({node.outputs[i]});
    restored.node.name += "/Reshape";
    restored.End("Reshape", {results[i], shape}, {{"allowzero", 1}});
  }
  to.Giving(results).End(node.op, flat, node.attributes);
}

// A mask of one column broadcasts over the keys. Later versions pad it, as any short one.
void Attention23(Rewrite& to) {
  Tensors& inputs = to.node.inputs;
  if (inputs.size() > 3 && !inputs[3].empty()) {
    Tensors keys{SizesOf(to, inputs[1], -2, -1)};
    if (inputs.size() > 4 && !inputs[4].empty()) keys.push_back(SizesOf(to, inputs[4], -2, -1));
    const std::string one = to.Integers({1});
    const std::string columns = to.Step("Shape", {inputs[3]}, {{"start", -1}});
    const std::string width =
        to.Step("Where", {to.Step("Equal", {columns, one}), to.Step("Sum", keys), one});
    inputs[3] = to.Step("Expand", {inputs[3], width});
  }
  EndWithDefaults(to, {});
}

// The mask has the data's dtype.
void Dropout7(Rewrite& to) {
  const std::string x = to.node.inputs[0];
  const Tensors& outputs = to.node.outputs;
  to.Giving({outputs[0]}).End("Identity", {x});
  if (outputs.size() == 1) return;
  const std::string ones =
      to.Step("ConstantOfShape", {to.Step("Shape", {x})}, {{"value", Float32List({1.0})}});
  to.Giving({outputs.begin() + 1, outputs.end()}).End("CastLike", {ones, x});
}

void Clip6(Rewrite& to) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  EndWithDefaults(to, {{"min", -kLargest}, {"max", kLargest}});
}

void Pad2(Rewrite& to) { EndWithDefaults(to, {{"constant_value", to.Take("value", 0.0)}}); }

// A negative index is out of range, and does not count from the end.
void OneHot9(Rewrite& to) {
  Tensors& inputs = to.node.inputs;
  const std::string whole = to.Step("Cast", {inputs[0]}, {{"to", "int64"}});
  const std::string beyond = to.Step("Cast", {inputs[1]}, {{"to", "int64"}});
  const std::string is_negative = to.Step("Less", {whole, to.Scalar(int64_t{0}, DType::kInt64)});
  inputs[0] = to.Step("Where", {is_negative, to.Step("Squeeze", {beyond}), whole});
  EndWithDefaults(to, {});
}

void Upsample(Rewrite& to) {
  to.node.op = "Resize";
  to.node.inputs.insert(to.node.inputs.begin() + 1, "");
  EndWithDefaults(to,
                  {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}});
}

// The nearest element is the next one along an axis that shrinks, and else the one before.
void Resize10(Rewrite& to) {
  const auto mode = to.node.attributes.find("mode");
  if (mode != to.node.attributes.end() && mode->second != Attribute("nearest")) {
    Upsample(to);
    return;
  }
  Tensors& inputs = to.node.inputs;
  const std::string one = to.Scalar(1.0, DType::kFloat32);
  inputs[0] = to.Step("Resize", {inputs[0], "", to.Step("Min", {inputs[1], one})},
                      {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "ceil"}});
  inputs[1] = to.Step("Max", {inputs[1], one});
  Upsample(to);
}

void Scatter(Rewrite& to) { to.End("ScatterElements", to.node.inputs, to.node.attributes); }

void Dft17(Rewrite& to) {
  to.node.inputs.resize(2);
  to.node.inputs.push_back(to.Scalar(to.Take<int64_t>("axis", 1), DType::kInt64));
  EndWithDefaults(to, {});
}

void GridSample16(Rewrite& to) {
  const auto mode = to.Take<std::string>("mode", "bilinear");
  EndWithDefaults(to, {{"mode", mode == "bilinear" || mode == "bicubic" ? mode.substr(2) : mode}});
}

// ONNX Runtime had these before ONNX did.
void ContribGridSample(Rewrite& to) {
  to.node.op = "GridSample";
  GridSample16(to);
}
void ContribTrilu(Rewrite& to) { to.End("Trilu", to.node.inputs, to.node.attributes); }

void RoiAlign10(Rewrite& to) {
  EndWithDefaults(to, {{"coordinate_transformation_mode", "output_half_pixel"}});
}

void HammingWindow17(Rewrite& to) {
  EndWithDefaults(to, {{"alpha", 25.0 / 46}, {"beta", 21.0 / 46}});
}

// Every tensor has a batch as its first axis, so this scans the batch with a body that scans.
void Scan8(Rewrite& to) {
  Node& node = to.node;
  if (!node.inputs[0].empty()) {
    to.Refuse("of opset 8 with sequence_lens");
    return;
  }
  const Tensors batches(node.inputs.begin() + 1, node.inputs.end());
  const auto directions = to.Take<Ints>("directions", {});
  node.attributes["scan_input_directions"] = directions;
  Body instance{"body"};
  Node scan{node.name + "/Scan", "Scan", {}, {}, node.attributes, std::exchange(node.bodies, {})};
  for (const std::string& batch : batches) {
    instance.inputs.push_back({scan.inputs.emplace_back(to.draft.tensors.Like(batch))});
  }
  for (const Body& body : scan.bodies) {
    for (const Composite::Declared& output : body.outputs) {
      scan.outputs.push_back(to.draft.tensors.Like(output.name));
      instance.outputs.push_back({scan.outputs.back(), output.dtype});
    }
  }
  instance.nodes.push_back(std::move(scan));
  node.bodies.push_back(std::move(instance));
  to.End("Scan", batches, {{"num_scan_inputs", std::ssize(batches)}});
}

// A node has only so many inputs, so this lets nodes of `op` join the first ones.
Tensors JoinExcess(const Rewrite& to, const std::string& op) {
  Tensors inputs;
  for (const std::string& input : to.node.inputs) {
    if (inputs.size() == kMostInputs) inputs = {to.Step(op, inputs, to.node.attributes)};
    inputs.push_back(input);
  }
  return inputs;
}

void Variadic(Rewrite& to) { to.End(to.node.op, JoinExcess(to, to.node.op), to.node.attributes); }

void Mean(Rewrite& to) {
  const int64_t count = std::ssize(to.node.inputs);
  if (count <= kMostInputs) {
    EndWithDefaults(to, {});
    return;
  }
  const std::string total = to.Step("Sum", JoinExcess(to, "Sum"));
  to.End("Div", {total, to.Step("CastLike", {to.Scalar(count, DType::kInt64), total})});
}

// Applies the node's body of this name, if it has one, by moving its nodes out.
std::string Modified(Rewrite& to, absl::string_view name, const std::string& x) {
  const auto body = std::ranges::find(to.node.bodies, name, &Body::name);
  if (body == to.node.bodies.end()) return x;
  if (body->inputs.size() != 1 || body->outputs.size() != 1) {
    to.node.problem.Update(InvalidArgument("its ", name, " needs one input and one output"));
    return x;
  }
  to.body.nodes.push_back({to.node.name + "/Identity", "Identity", {x}, {body->inputs[0].name}});
  std::ranges::move(body->nodes, std::back_inserter(to.body.nodes));
  const std::string result = body->outputs[0].name;
  to.node.bodies.erase(body);
  return result;
}

// The query heads that share a head of K and V become more rows, so neither of those is copied.
void FlexAttention(Rewrite& to) {
  const Tensors inputs = to.node.inputs;
  if (inputs.size() != 3) {
    to.node.problem = InvalidArgument("it has ", inputs.size(), " inputs, but takes Q, K and V");
    EndWithDefaults(to, {});
    return;
  }
  const std::string& q = inputs[0];
  const std::string& k = inputs[1];
  const std::string group = to.Step("Div", {SizesOf(to, q, 1, 2), SizesOf(to, k, 1, 2)});
  const std::string rows = to.Step("Mul", {group, SizesOf(to, q, 2, 3)});
  const std::string grouped = to.Step("Concat", {SizesOf(to, k, 0, 2), rows}, {{"axis", 0}});
  const auto reshaped = [&](const std::string& x, const std::string& first_sizes) {
    const std::string shape = to.Step("Concat", {first_sizes, SizesOf(to, x, 3, 4)}, {{"axis", 0}});
    return to.Step("Reshape", {x, shape}, {{"allowzero", 1}});
  };
  const auto product = [&](const std::string& left, const std::string& right) {
    return reshaped(to.Step("MatMul", {reshaped(left, grouped), right}), SizesOf(to, q, 0, 3));
  };
  // A factor in float32 widens 16-bit floats, and leaves float64 as it is.
  const std::string wide = to.Step("Mul", {q, to.Scalar(1.0, DType::kFloat32)});
  std::string scores = product(wide, to.Step("Transpose", {k}, {{"perm", Ints{0, 1, 3, 2}}}));
  if (to.node.attributes.contains("scale")) {
    scores = to.Step("Mul", {scores, to.Scalar(to.Take("scale", 1.0), DType::kFloat32)});
  } else {
    const std::string size = to.Step("CastLike", {SizesOf(to, q, 3, 4), wide});
    scores = to.Step("Div", {scores, to.Step("Sqrt", {size})});
  }
  if (const auto precision = to.Take<int64_t>("softmax_precision", 0); precision != 0) {
    scores = to.Step("Cast", {scores}, {{"to", precision}});
  }
  const std::string weights = to.Step("Softmax", {Modified(to, "score_mod", scores)});
  const std::string y = product(Modified(to, "prob_mod", weights), inputs[2]);
  to.End("CastLike", {y, q}, to.node.attributes);
}

struct RuleRow {
  absl::string_view op;
  Rule rule;
  // The first opset that does without it.
  int64_t end = INT64_MAX;
};

constexpr auto kRules = std::to_array<RuleRow>({
    {"Attention", Attention23, 24},
    {"BatchNormalization", BatchNormalization7, 14},
    {"Clip", Clip6, 11},
    {"Concat", Variadic},
    {"DFT", Dft17, 20},
    {"Dropout", Dropout7, 10},
    {"GridSample", GridSample16, 20},
    {"GroupNormalization", GroupNormalization18, 21},
    {"HammingWindow", HammingWindow17, 29},
    {"Hardmax", Softmax1, 13},
    {"LogSoftmax", Softmax1, 13},
    {"Max", Variadic},
    {"Mean", Mean},
    {"Min", Variadic},
    {"OneHot", OneHot9, 11},
    {"Pad", Pad2, 11},
    {"Resize", Resize10, 11},
    {"RoiAlign", RoiAlign10, 16},
    {"Scan", Scan8, 9},
    {"Scatter", Scatter},
    {"Softmax", Softmax1, 13},
    {"Sum", Variadic},
    {"Upsample", Upsample},
    {"ai.onnx.preview.FlexAttention", FlexAttention},
    {"com.microsoft.GridSample", ContribGridSample},
    {"com.microsoft.Trilu", ContribTrilu},
});

}  // namespace

Rule RuleFor(absl::string_view op, int64_t opset) {
  const auto* row = std::ranges::find(kRules, op, &RuleRow::op);
  return row != kRules.end() && opset < row->end ? row->rule : nullptr;
}

}  // namespace opkiln::onnx
