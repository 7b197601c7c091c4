#include "kernels/lower/lowering.h"

#include "absl/strings/cord.h"
#include "absl/strings/str_join.h"
#include "kernels/dsl/channels_last.h"
#include "kernels/dsl/formats.h"
#include "kernels/dsl/panels.h"
#include "kernels/ir/plan.h"
#include "kernels/lower/turned_inputs.h"
#include "kernels/ops/registry.h"
#include "kernels/tensor/layout.h"

namespace opkiln {
namespace {

// A node of a few bytes can add a thousand stages. These keep the memory of planning in proportion
// to the graph.
constexpr size_t kStagesOfAnyGraph = size_t{1} << 18;
constexpr size_t kStagesForEachNode = 128;

// The one rounding of a node. It stays when the next node is fused in.
dsl::Value Rounded(dsl::Value result, DType dtype) {
  // Another dtype starts from the result's working one, however wide the definition computed.
  if (dtype != result.dtype() && result.stage().dtype == DType::kFloat64) {
    result = Cast(result, dsl::Working(result.dtype()));
  }
  return Cast(result, dtype);
}

// How many of the definition's results the node has.
absl::StatusOr<size_t> CountOutputs(const Graph::Node& node, const Operator& op, size_t results) {
  if (node.outputs == 0) return op.variadic_outputs ? results : op.required_outputs;
  if (std::cmp_less_equal(node.outputs, results)) return node.outputs;
  return InvalidArgument(node.outputs, " outputs were asked for, but it has ", results,
                         op.variadic_outputs ? "" : ": " + absl::StrJoin(op.outputs, ", "));
}

// The first input, or on blocks, the first that is no single value.
std::optional<TensorDesc> Leader(const Operator& op, const Arguments& in) {
  for (size_t i = 0; op.layouts == Layouts::kElementwise && i < in.size(); ++i) {
    if (in.Has(i) && IsBlocked(in.Desc(i).format)) return in.Desc(i);
  }
  if (op.layouts == Layouts::kRearranging || !in.Has(0)) return std::nullopt;
  return in.Desc(0);
}

TensorDesc DescOfResult(const Output& output, const Operator& op, const Arguments& in) {
  TensorDesc desc = output.value.desc();
  std::optional<TensorDesc> layout = output.desc ? output.desc : Leader(op, in);
  if (!output.desc) {
    if (!layout || layout->shape.size() != desc.shape.size()) return desc;
    if (IsBlocked(layout->format)) layout = WithStoredShape(*layout, desc.shape);
  }
  return {desc.dtype, desc.shape, layout->format, layout->ori_shape, layout->ori_format};
}

constexpr absl::string_view kNeedsRunPayload = "opkiln/needs-run";

absl::Status NeedsRun(absl::string_view message) {
  absl::Status status = absl::UnimplementedError(message);
  status.SetPayload(kNeedsRunPayload, {});
  return status;
}

}  // namespace

size_t MostStages(const Graph& graph) {
  return std::max(kStagesOfAnyGraph, kStagesForEachNode * graph.nodes.size());
}

bool IsNeedForRun(const absl::Status& status) {
  return status.GetPayload(kNeedsRunPayload).has_value();
}

Lowering::Lowering(const Graph& graph, Program& program, dsl::Target target)
    : builder_{.program = &program, .target = target, .most_stages = MostStages(graph)},
      constants_(program, folding_budget_),
      nodes_(graph.nodes.size()) {
  const std::vector<Graph::Input>& inputs = graph.inputs;
  results_.reserve(graph.nodes.size());
  titles_.reserve(graph.nodes.size());
  inputs_.reserve(inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const Graph::Input& input = inputs[i];
    const bool is_plain = !input.packing && !input.room;
    inputs_.push_back({{Load(input, i), input.desc}, is_plain ? input.contents : std::nullopt});
  }
  NoteCarries(graph);
  builder_.evaluate = [this](int id) -> std::optional<Buffer> {
    if (constants_.ObstacleTo(id) != ConstantEvaluator::Obstacle::kNone) return std::nullopt;
    const std::variant<Buffer, Fault> result = constants_.Compute(id);
    const Buffer* elements = std::get_if<Buffer>(&result);
    return elements != nullptr ? std::optional(*elements) : std::nullopt;
  };
}

dsl::Value Lowering::Load(const Graph::Input& input, int slot) {
  const TensorDesc& desc = input.desc;
  const auto load = [&](const Shape& shape) {
    return dsl::Value(builder_, {{Primitive::kLoad, desc.dtype, {}, slot}, shape}, desc.dtype);
  };
  if (input.packing)
    return FromPanels(load({input.packing->elements()}), desc.shape, input.packing);
  if (const std::optional<Room>& room = input.room)
    return Slice(load(room->ArrayOf(desc.shape)), room->axis, 0, desc.shape[room->axis]);
  const dsl::Value value = load(desc.shape);
  if (!input.contents) return value;
  builder_.program->stages.back().contents = *input.contents;
  // A definition may have a cheaper formula for a number that it can see.
  const bool is_number = desc.elements() == 1 && IsFloat(desc.dtype);
  return is_number ? builder_.Constant(ValueOf(desc, *input.contents)) : value;
}

// An input whose values decide a shape must stay a plain array.
void Lowering::NoteCarries(const Graph& graph) {
  for (const auto [output, input] : graph.carries) {
    const std::optional<int> node = graph.outputs[output].node;
    const Graph::Input& carried = graph.inputs[input];
    if (!node || carried.contents || carried.desc.format != Format::kNd) continue;
    const dsl::Value value = inputs_[input].value;
    growable_.insert({*node, {value.id(), {Unwrap(value).value.id(), carried.room}}});
  }
}

std::optional<dsl::Notes::Growing> Lowering::TakeGrown(dsl::Value output) {
  const auto grown = builder_.notes.grown.extract(output.id());
  return grown ? std::optional(grown.mapped()) : std::nullopt;
}

absl::Status Lowering::AddNode(const Graph::Node& node) {
  ASSIGN_OR_RETURN(const Operator* op, FindOperator(node.op));
  builder_.node = std::ssize(results_);
  titles_.push_back(TitleOf(node));
  builder_.notes.growable.clear();
  const auto [first, end] = growable_.equal_range(static_cast<int>(builder_.node));
  for (auto each = first; each != end; ++each) builder_.notes.growable.insert(each->second);
  if (op->run) return NeedsRun(titles_.back() + " runs on the host, and so is in no plan");
  absl::StatusOr<std::vector<NodeInput>> results = Lower(node, *op);
  if (!results.ok()) return WithContext(titles_.back(), results.status());
  results_.push_back(*std::move(results));
  // Stages are slow to move, so their list grows at once to the length that the nodes so far
  // suggest.
  std::vector<Stage>& stages = builder_.program->stages;
  if (results_.size() < nodes_ && 8 * stages.size() > 7 * stages.capacity()) {
    const size_t likely = stages.size() * nodes_ / results_.size() * 5 / 4;
    stages.reserve(std::max(std::min(likely, builder_.most_stages), 2 * stages.size()));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<NodeInput>> Lowering::Lower(const Graph::Node& node,
                                                       const Operator& op) {
  std::vector<std::optional<NodeInput>> inputs;
  inputs.reserve(node.inputs.size());
  for (const std::optional<Graph::Edge>& edge : node.inputs) {
    std::optional<NodeInput>& input = inputs.emplace_back();
    if (!edge) continue;
    ASSIGN_OR_RETURN(input, Follow(*edge));
    const InputDef* def = op.InputAt(inputs.size() - 1);
    if (def != nullptr && def->role == InputRole::kDecidesShape && !input->contents) {
      RETURN_IF_ERROR(Compute(*def, *input));
    }
  }
  std::vector<Stage>& stages = builder_.program->stages;
  const size_t turned_rank = TurnChannelsLast(op, node, inputs);
  const size_t binding = stages.size();
  ASSIGN_OR_RETURN(const Arguments arguments, Bind(op, std::move(inputs), node, builder_));
  const size_t bound = stages.size();
  const DType dtype = arguments.Has(0) ? arguments[0].dtype() : DType::kFloat32;
  Results defined = op.define(arguments);
  RETURN_IF_ERROR(builder_.status);
  ASSIGN_OR_RETURN(const size_t count, CountOutputs(node, op, defined.size()));
  std::vector<NodeInput> results;
  for (size_t i = 0; i < count; ++i) {
    dsl::Value& value = defined[i].value;
    value = Rounded(value, i == 0 && node.out_dtype ? *node.out_dtype : value.dtype());
    RETURN_IF_ERROR(builder_.status);
    if (turned_rank > 0 && value.rank() == turned_rank) value = WithChannelsFirst(value);
    const TensorDesc desc =
        turned_rank > 0 ? value.desc() : DescOfResult(defined[i], op, arguments);
    if (const absl::Status valid = Validate(desc); !valid.ok())
      return WithContext("its result", valid);
    Stamp({op.name, dtype, std::ssize(results_)});
    if (IsBlocked(desc.format) && op.layouts != Layouts::kOwn) value = ClearPadding(value, desc);
    Stamp({"padding", dtype, std::ssize(results_)});
    results.push_back({{value, desc}});
  }
  RETURN_IF_ERROR(builder_.status);
  for (size_t id = binding; id < bound; ++id) {
    if (stages[id].primitive == Primitive::kCast) stages[id].origin.node = kInsertedCast;
  }
  return results;
}

absl::Status Lowering::Compute(const InputDef& def, NodeInput& input) {
  const ConstantEvaluator::Obstacle obstacle = constants_.ObstacleTo(input.value.id());
  if (obstacle == ConstantEvaluator::Obstacle::kUnknownInput) return absl::OkStatus();
  if (obstacle == ConstantEvaluator::Obstacle::kTooCostly) {
    if (input.desc.elements() > kLargestFolded) return absl::OkStatus();
    return NeedsRun(
        absl::StrCat(def.name, " decides a shape, but follows from a matrix product or from over ",
                     kLargestFolded, " values, which only a run computes"));
  }
  const std::variant<Buffer, Fault> result = constants_.Compute(input.value.id());
  if (const Fault* fault = std::get_if<Fault>(&result)) return Describe(*fault, titles_);
  input.contents = std::get<Buffer>(result);
  return absl::OkStatus();
}

void Lowering::Stamp(Origin origin) {
  std::vector<Stage>& stages = builder_.program->stages;
  for (; stamped_ < stages.size(); ++stamped_) stages[stamped_].origin = origin;
}

std::vector<Graph::Edge> Lowering::OutputsOf(int node) const {
  std::vector<Graph::Edge> edges(results_[node].size());
  for (int i = 0; i < std::ssize(edges); ++i) edges[i] = {node, i};
  return edges;
}

absl::StatusOr<NodeInput> Lowering::Follow(const Graph::Edge& edge) const {
  const auto index = static_cast<size_t>(edge.index);
  if (!edge.node && index < inputs_.size()) return inputs_[index];
  const auto node = static_cast<size_t>(edge.node.value_or(-1));
  if (node < results_.size() && index < results_[node].size()) return results_[node][index];
  return InvalidArgument("an edge comes from no input and no earlier node");
}

int AsOutput(Program& program, int id) {
  const Primitive owner = program.stages[program.Owner(id)].primitive;
  const TensorDesc desc = program.stages[id].desc();
  const bool copies =
      owner == Primitive::kConstant || (owner == Primitive::kLoad && desc.dtype == DType::kBool);
  return copies ? program.Add({{Primitive::kCast, desc.dtype, {id}}, desc.shape}) : id;
}

std::string TitleOf(const Graph::Node& node) {
  return node.name.empty() ? node.op : node.op + " " + Quote(node.name);
}

}  // namespace opkiln
