#include "kernels/shape_inference.h"

#include <algorithm>
#include <utility>

#include "kernels/flow/external.h"
#include "kernels/lower/lowering.h"
#include "kernels/ops/registry.h"
#include "kernels/ops/requirements.h"
#include "kernels/passes/passes.h"
#include "kernels/tensor/element.h"

namespace opkiln {
namespace {

using Node = Graph::Node;

Basis BasisOf(const InferredTensors& tensors) {
  Basis basis;
  for (const auto& tensor : tensors) basis |= tensor ? tensor->basis : Basis();
  return basis;
}

bool HasElements(const InferredTensors& results) {
  return std::ranges::any_of(results, [](const auto& each) { return each->desc.elements() > 0; });
}

// The values go too, since they are those of one case.
InferredTensors RestingOn(const Basis& basis, InferredTensors tensors) {
  for (std::optional<InferredTensor>& tensor : tensors) {
    if (!tensor) continue;
    tensor->basis |= basis;
    tensor->contents.reset();
  }
  return tensors;
}

// What a node gives if it may run either of two branches.
InferredTensors Either(InferredTensors first, const InferredTensors& second) {
  first.resize(std::min(first.size(), second.size()));
  for (size_t i = 0; i < first.size(); ++i) {
    if (!first[i] || !second[i]) {
      first[i] = RestingOn(kInvented, {first[i] ? first[i] : second[i]}).front();
    } else if (first[i]->desc.dtype != second[i]->desc.dtype) {
      first[i].reset();
    } else {
      first[i]->basis |= first[i]->desc == second[i]->desc ? second[i]->basis : kInvented;
      first[i]->contents.reset();
    }
  }
  return first;
}

class ShapeWalker {
 public:
  explicit ShapeWalker(const InferenceOptions& options) : options_(options) {}

  absl::StatusOr<Inference> Run(const Composite& graph, InferredTensors inputs) && {
    found_.outputs = Walk(graph, std::move(inputs));
    if (is_cancelled_) return absl::CancelledError("checking the graph was stopped");
    return std::move(found_);
  }

 private:
  InferredTensors Walk(const Composite& graph, InferredTensors given) {
    std::vector<InferredTensors> results;
    results.reserve(graph.nodes.size());
    const auto follow = [&](const Graph::Edge& edge) {
      const InferredTensors& source = edge.node ? results[*edge.node] : given;
      return std::cmp_less(edge.index, source.size()) ? source[edge.index] : std::nullopt;
    };
    for (const Node& node : graph.nodes) {
      InferredTensors inputs;
      for (const auto& edge : node.inputs) inputs.push_back(edge ? follow(*edge) : std::nullopt);
      std::vector<InferredTensors> captures;
      for (const Graph::Body& body : node.bodies) {
        std::ranges::transform(body.captures, std::back_inserter(captures.emplace_back()), follow);
      }
      results.push_back(is_cancelled_ ? InferredTensors() : Visit(node, inputs, captures));
    }
    InferredTensors outputs;
    for (const Composite::Output& output : graph.outputs) outputs.push_back(follow(output.edge));
    return outputs;
  }

  // `captures` has those of each body.
  InferredTensors Visit(const Node& node, InferredTensors& inputs,
                        const std::vector<InferredTensors>& captures) {
    if (IsExternal(node)) return VisitExternal(node, inputs);
    const Operator& op = *OperatorOrNull(node.op);
    if (node.op == "If" && captures.size() == 2) return Branch(node, inputs, captures);
    if (captures.size() == 1) return Iterate(node, inputs, captures.front());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const InputDef* def = op.InputAt(i);
      const bool is_tensor = def == nullptr || def->kind == InputKind::kTensor;
      if (node.inputs[i] && !inputs[i] && is_tensor) return {};
    }
    return Conclude(node, inputs,
                    op.run ? DescribeHostNode(op, node, inputs) : Lower(op, node, inputs));
  }

  InferredTensors VisitExternal(const Node& node, const InferredTensors& inputs) {
    if (!options_.describe_external) return {};
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (node.inputs[i] && !inputs[i]) return {};
    }
    const Descriptions descs = options_.describe_external(node, {inputs.begin(), inputs.end()});
    if (!descs.ok()) return Conclude(node, inputs, AtExternalNode(node, descs.status()));
    InferredTensors results;
    for (const TensorDesc& desc : *descs)
      results.emplace_back(InferredTensor{{desc}, BasisOf(inputs)});
    return Conclude(node, inputs, std::move(results));
  }

  // Records whether the node has passed.
  InferredTensors Conclude(const Node& node, const InferredTensors& inputs,
                           absl::StatusOr<InferredTensors> results) {
    if (!results.ok()) {
      AddFault(node, results.status(), inputs);
      return {};
    }
    found_.passed[&node] = HasElements(*results);
    return *std::move(results);
  }

  void AddFault(const Node& node, const absl::Status& status, const InferredTensors& inputs) {
    NodeFault fault{&node, status, BasisOf(inputs)};
    fault.basis |= context_;
    if (IsRefusalOfDTypes(status)) fault.basis = {};
    is_cancelled_ |= absl::IsCancelled(status);
    if (fault.basis.follows_data && fault.basis.may_differ) return;
    for (const auto& input : inputs) fault.inputs += input ? ToString(input->desc) : ",";
    found_.faults.push_back(std::move(fault));
  }

  absl::StatusOr<InferredTensors> Lower(const Operator& op, const Node& node,
                                        InferredTensors& inputs) {
    Graph alone{.nodes = {node}};
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i]) continue;
      const InputDef* def = op.InputAt(i);
      if (def != nullptr && def->role == InputRole::kDecidesShape && !inputs[i]->contents) {
        inputs[i]->contents = Ones(inputs[i]->desc);
        inputs[i]->basis |= kInvented;
      }
      alone.nodes.front().inputs[i] = {.index = static_cast<int>(alone.inputs.size())};
      alone.inputs.push_back({inputs[i]->desc, inputs[i]->contents});
    }
    Compilation compilation{
        .graph = std::move(alone), .soc = DefaultSoc(), .keep_going = options_.keep_going};
    RETURN_IF_ERROR(Convert(compilation));
    RETURN_IF_ERROR(Check(compilation));
    ConstantEvaluator constants(compilation.program, folding_budget_);
    const auto compute = [&](int id) -> absl::StatusOr<std::optional<Buffer>> {
      if (constants.ObstacleTo(id) != ConstantEvaluator::Obstacle::kNone) return std::nullopt;
      const std::variant<Buffer, Fault> values = constants.Compute(id);
      if (const auto* fault = std::get_if<Fault>(&values))
        return Describe(*fault, compilation.plan().nodes);
      return std::get<Buffer>(values);
    };
    const Basis basis = BasisOf(inputs);
    InferredTensors results;
    for (int id : compilation.program.outputs) {
      InferredTensor result{{compilation.plan().outputs[results.size()].desc}, basis};
      ASSIGN_OR_RETURN(result.contents, compute(id));
      // A slice that starts past every guessed size is empty in all trials, but not in all calls.
      result.basis.may_differ |= basis.free_sizes != 0 && result.desc.elements() == 0;
      results.emplace_back(std::move(result));
    }
    if (!HasElements(results)) return results;
    const std::vector<Stage>& stages = compilation.program.stages;
    for (int id = 0; id < std::ssize(stages); ++id) {
      if (stages[id].primitive == Primitive::kCheckIndex) RETURN_IF_ERROR(compute(id).status());
    }
    return results;
  }

  absl::StatusOr<InferredTensors> DescribeHostNode(const Operator& op, const Node& node,
                                                   const InferredTensors& inputs) {
    const bool takes_tensors = std::ranges::all_of(
        op.inputs, [](const InputDef& def) { return def.kind == InputKind::kTensor; });
    const auto describe = [&]() -> Descriptions {
      RunValues values;
      std::vector<std::optional<TensorDesc>> descs;
      for (const auto& input : inputs) {
        values.push_back(input ? RunTensor{input->desc} : RunValue());
        descs.push_back(input ? std::optional(input->desc) : std::nullopt);
      }
      if (takes_tensors) RETURN_IF_ERROR(CheckValues(op, values));
      ASSIGN_OR_RETURN(NodeAttributes attributes, BindAttributes(op, node));
      if (!op.describe) return std::vector<TensorDesc>();
      return op.describe({std::move(descs), std::move(attributes)});
    };
    Descriptions descs = describe();
    if (!descs.ok()) return WithContext(TitleOf(node), descs.status());
    if (node.out_dtype && !descs->empty()) descs->front().dtype = *node.out_dtype;
    InferredTensors results;
    for (TensorDesc& desc : *descs) {
      Basis basis = takes_tensors ? BasisOf(inputs) : kInvented;
      if (std::ranges::count(desc.shape, kAnySize) > 0) {
        const GuessedSize guess = options_.guess(node);
        std::ranges::replace(desc.shape, kAnySize, guess.size);
        basis |= {.free_sizes = guess.bit, .follows_data = true};
      }
      if (const absl::Status valid = Validate(desc); !valid.ok())
        return WithContext(TitleOf(node), valid);
      results.emplace_back(InferredTensor{{std::move(desc)}, basis});
    }
    return results;
  }

  // The faults inside the body rest on `context` too.
  InferredTensors WalkBody(const Graph::Body& body, InferredTensors inputs,
                           const InferredTensors& captures, const Basis& context) {
    inputs.resize(body.graph->inputs.size() + body.graph->weights.size() - captures.size());
    inputs.insert(inputs.end(), captures.begin(), captures.end());
    const Basis outer = context_;
    context_ |= context;
    InferredTensors outputs = Walk(*body.graph, std::move(inputs));
    context_ = outer;
    return outputs;
  }

  InferredTensors Branch(const Node& node, const InferredTensors& inputs,
                         const std::vector<InferredTensors>& captures) {
    const auto which = [&](bool holds) {
      return (node.bodies.front().name == "then_branch") == holds ? 0 : 1;
    };
    const auto walk = [&](bool holds, const Basis& context) {
      return WalkBody(node.bodies[which(holds)], {}, captures[which(holds)], context);
    };
    const auto condition = inputs.empty() ? std::nullopt : inputs.front();
    if (condition && (condition->desc.dtype != DType::kBool || condition->desc.elements() != 1)) {
      AddFault(node,
               InvalidArgument(TitleOf(node), ": cond is ", ToString(condition->desc),
                               ", but must be one bool"),
               inputs);
    } else if (condition && condition->contents && !condition->basis.follows_data) {
      const bool holds = *condition->contents->data() != std::byte{0};
      if (condition->basis.is_fixed()) {
        found_.taken_branches.insert(node.bodies[which(holds)].graph.get());
        return walk(holds, {});
      }
      // Sizes that no trial guesses may take the other branch.
      Basis chosen = condition->basis;
      chosen.may_differ = true;
      walk(!holds, kInvented);
      return RestingOn(chosen, walk(holds, chosen));
    }
    const size_t earlier = found_.faults.size();
    InferredTensors first = walk(true, {});
    const std::optional<NodeFault> of_first = TakeFirstFaultOfShapes(earlier);
    const InferredTensors second = walk(false, {});
    const std::optional<NodeFault> of_second = TakeFirstFaultOfShapes(earlier);
    if (of_first && of_second) {
      found_.faults.push_back(FaultOfBoth(node, *of_first, *of_second));
    } else {
      found_.passed.emplace(&node, true);
    }
    return Either(std::move(first), second);
  }

  // A branch that may never run stops no call, so such faults go. Wrong dtypes are always a
  // mistake.
  std::optional<NodeFault> TakeFirstFaultOfShapes(size_t begin) {
    const auto is_of_shapes = [](const NodeFault& fault) {
      return !IsRefusalOfDTypes(fault.status);
    };
    std::vector<NodeFault>& faults = found_.faults;
    const auto found =
        std::find_if(faults.begin() + static_cast<ptrdiff_t>(begin), faults.end(), is_of_shapes);
    if (found == faults.end()) return std::nullopt;
    NodeFault first = *found;
    faults.erase(std::remove_if(found, faults.end(), is_of_shapes), faults.end());
    return first;
  }

  static NodeFault FaultOfBoth(const Node& node, NodeFault first, const NodeFault& second) {
    const std::optional<Clash> clash = FindClash(first.status);
    const std::optional<Clash> other = FindClash(second.status);
    first.status =
        Abridged(InvalidArgument(TitleOf(node), ": both branches fail: ", first.status.message(),
                                 ", and ", second.status.message()));
    if (clash && other) {
      const std::string place =
          absl::StrCat(clash->place, " ", other->place, " ", other->left, " ", other->right);
      first.status = WithClash(first.status, {place, clash->left, clash->right});
    }
    first.basis |= second.basis;
    return {&node, first.status, first.basis, first.inputs + second.inputs};
  }

  // Loop, Scan and SequenceMap, whose body is checked for its first run.
  InferredTensors Iterate(const Node& node, InferredTensors inputs,
                          const InferredTensors& captures) {
    const Graph::Body& body = node.bodies.front();
    const bool is_loop = node.op == "Loop";
    size_t carried = inputs.size();
    if (is_loop) {
      inputs.resize(std::max<size_t>(inputs.size(), 2));
      carried = inputs.size() - 2;
      inputs[0] = InferredTensor{{{DType::kInt64, ShapeOfLoopCounter(*body.graph, 0)}}};
      inputs[1] = InferredTensor{{{DType::kBool, ShapeOfLoopCounter(*body.graph, 1)}}};
    } else if (node.op == "Scan") {
      carried -= TakeSlices(node, inputs);
    }
    constexpr Basis kFirstRun{.may_differ = true};
    InferredTensors outputs = WalkBody(body, RestingOn(kFirstRun, inputs), captures, kFirstRun);
    if (node.op == "SequenceMap") return RestingOn(kInvented, std::move(outputs));
    if (is_loop && !outputs.empty()) outputs.erase(outputs.begin());
    for (size_t i = carried; i < outputs.size(); ++i) {
      if (!outputs[i] || outputs[i]->desc.shape.size() == kMaxRank) continue;
      outputs[i]->desc.shape.insert(outputs[i]->desc.shape.begin(), 1);
    }
    const size_t steady = KeepsShapes(inputs, is_loop ? 2 : 0, outputs, carried) ? carried : 0;
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = RestingOn(i < steady ? kFirstRun : kInvented, {outputs[i]}).front();
    return outputs;
  }

  // Whether each carried value leaves the body as it came, so that every run is like the first.
  static bool KeepsShapes(const InferredTensors& inputs, size_t first,
                          const InferredTensors& outputs, size_t carried) {
    for (size_t i = 0; i < carried; ++i) {
      const std::optional<InferredTensor>& input = inputs[first + i];
      if (i >= outputs.size() || !input || !outputs[i] || input->desc != outputs[i]->desc ||
          input->basis.follows_data || outputs[i]->basis.follows_data) {
        return false;
      }
    }
    return true;
  }

  // Drops the axis that a Scan runs along from each of its scan inputs, and counts those.
  static size_t TakeSlices(const Node& node, InferredTensors& inputs) {
    const auto attributes = BindAttributes(*OperatorOrNull(node.op), node);
    if (!attributes.ok()) return 0;
    const auto count = std::clamp<int64_t>(attributes->Int("num_scan_inputs"), 0, inputs.size());
    Shape axes = attributes->Ints("scan_input_axes");
    axes.resize(count);
    for (int64_t i = 0; i < count; ++i) {
      std::optional<InferredTensor>& input = inputs[inputs.size() - count + i];
      if (!input) continue;
      if (const absl::StatusOr<size_t> axis = AxisOf(input->desc, axes[i]); axis.ok())
        input->desc.shape.erase(input->desc.shape.begin() + *axis);
    }
    return count;
  }

  const InferenceOptions& options_;
  Inference found_;
  // That of the bodies that the walk is inside.
  Basis context_;
  int64_t folding_budget_ = kFoldingBudget;
  bool is_cancelled_ = false;
};

}  // namespace

absl::StatusOr<Inference> InferShapes(const Composite& graph, InferredTensors inputs,
                                      const InferenceOptions& options) {
  return ShapeWalker(options).Run(graph, std::move(inputs));
}

std::optional<Buffer> Ones(const TensorDesc& desc) {
  if (desc.elements() > kLongestList) return std::nullopt;
  Buffer ones = Buffer::Allocate(desc.bytes());
  FillWithOnes(desc.dtype, absl::MakeSpan(ones.data(), ones.size()));
  return ones;
}

}  // namespace opkiln
