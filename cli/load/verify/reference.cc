// The only file of the load harness that uses the compiler or the service's internals.
#include "cli/load/verify/reference.h"

#include <algorithm>
#include <cstring>

#include "kernels/eval/evaluate.h"
#include "kernels/eval/products.h"
#include "kernels/eval/stages.h"
#include "kernels/eval/sweeps.h"
#include "kernels/ops/registry.h"
#include "kernels/passes/passes.h"
#include "kernels/tensor/status.h"
#include "service/rpc/graph_messages.h"

namespace opkiln::cli::load {
namespace {

using ShouldStop = absl::FunctionRef<bool()>;

// The offset of the element with this row-major number, in an array with these strides.
int64_t OffsetOf(int64_t number, const Shape& extents, const Shape& strides) {
  int64_t offset = 0;
  for (size_t axis = extents.size(); axis-- > 0; number /= extents[axis]) {
    offset += number % extents[axis] * strides[axis];
  }
  return offset;
}

// Evaluates a contraction, which eval::EvaluateStage does not. It copies up to 64 rows and a block
// of columns at a time into the dense matrices that eval::AddProducts takes.
void Contract(const Program& program, const Stage& stage, absl::Span<const Buffer> values,
              std::byte* out, ShouldStop should_stop) {
  constexpr int64_t kRows = 16 * eval::kRowsAtOnce;
  const Contraction& sum = *stage.contraction;
  const Stage& left = program.stages[stage.operands[0]];
  const Stage& right = program.stages[stage.operands[1]];
  const Shape outer(stage.shape.begin(), stage.shape.end() - 1);
  const int64_t rows = NumElements(outer);
  const int64_t columns = stage.shape.back();
  const int64_t terms = NumElements(sum.terms);
  const int64_t group = TermsAtOnce(left.dtype);
  const int64_t size = SizeOf(stage.dtype);
  const auto start_of = [&](const Stage& factor, int64_t row) {
    return factor.window.offset + OffsetOf(row, outer, factor.window.strides);
  };
  std::vector<int64_t> left_offsets(terms);
  for (int64_t k = 0; k < terms; ++k) left_offsets[k] = OffsetOf(k, sum.terms, sum.left_strides);
  std::vector<std::byte> gathered(kRows * terms * size);
  std::vector<std::byte> matrix(kRows * terms * size);
  std::vector<std::byte> panel(terms * kCubeLanes * size);
  std::vector<std::byte> sums(kRows * kCubeLanes * size);
  const auto gather = [&](const Stage& factor, int64_t from, int64_t to, int64_t count) {
    const int64_t bytes = SizeOf(factor.dtype);
    std::memcpy(&gathered[to * bytes], values[*factor.source].data() + from * bytes, count * bytes);
  };
  const auto widen = [&](const Stage& factor, std::vector<std::byte>& to, int64_t count) {
    eval::Evaluate(Primitive::kCast, stage.dtype, {{factor.dtype, gathered.data()}}, to.data(),
                   count);
  };
  for (int64_t first = 0, count = 0; first < rows && !should_stop(); first += count) {
    // These rows share their right factor.
    const int64_t right_start = start_of(right, first);
    for (count = 0;
         count < std::min(kRows, rows - first) && start_of(right, first + count) == right_start;
         ++count) {
      const int64_t start = start_of(left, first + count);
      for (int64_t k = 0; k < terms; ++k)
        gather(left, start + left_offsets[k], count * terms + k, 1);
    }
    widen(left, matrix, count * terms);
    for (int64_t column = 0; column < columns; column += kCubeLanes) {
      const int64_t lanes = std::min(kCubeLanes, columns - column);
      // Bytes lie with a column's four terms together, so their lanes are not neighbours.
      const int64_t run = group == 1 ? lanes : 1;
      const int64_t block = right_start + column / kCubeLanes * sum.block_stride;
      for (int64_t k = 0; k < terms; ++k) {
        const int64_t term = block + (k - k % group) * sum.right_stride + k % group;
        for (int64_t lane = 0; lane < lanes; lane += run) {
          gather(right, term + lane * group, k * kCubeLanes + lane, run);
        }
      }
      widen(right, panel, terms * kCubeLanes);
      std::ranges::fill(sums, std::byte{});
      eval::AddProducts({stage.dtype, matrix.data(), panel.data(), count, terms}, sums.data());
      for (int64_t row = 0; row < count; ++row) {
        std::memcpy(out + ((first + row) * columns + column) * size, &sums[row * kCubeLanes * size],
                    lanes * size);
      }
    }
  }
}

// Evaluates a reduction that the Split pass has cut into segments.
void ReduceSegments(const Stage& stage, const Shape& shape, const Buffer& terms, std::byte* out) {
  const eval::AxisRun run = *eval::InnermostRun(shape, stage.axes);
  const int64_t rows = NumElements({shape.begin(), shape.begin() + run.begin});
  const int64_t steps = NumElements({shape.begin() + run.begin, shape.begin() + run.end});
  const int64_t columns = NumElements({shape.begin() + run.end, shape.end()});
  const int64_t step_bytes = columns * SizeOf(stage.dtype);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t step = 0; step < steps; step += stage.segment, out += step_bytes) {
      const std::byte* start = terms.data() + (row * steps + step) * step_bytes;
      eval::Reduce(stage.combiner,
                   {stage.dtype, start, std::min(stage.segment, steps - step), columns, columns},
                   out);
    }
  }
}

// The evaluator needs aligned elements, and bools that are 0 or 1.
Buffer Normalised(const Buffer& bytes, DType dtype) {
  const bool is_bool = dtype == DType::kBool;
  if (!is_bool && reinterpret_cast<uintptr_t>(bytes.data()) % SizeOf(dtype) == 0) return bytes;
  Buffer copy = Buffer::Allocate(bytes.size());
  std::transform(bytes.data(), bytes.data() + bytes.size(), copy.data(), [is_bool](std::byte byte) {
    return is_bool ? std::min(byte, std::byte{1}) : byte;
  });
  return copy;
}

// A stage to evaluate, and the stages whose values can be freed after it.
struct Step {
  int id;
  std::vector<int> last_uses;
};

// Leaves out stages that are empty or that nothing needs.
std::vector<Step> StepsOf(const Program& program) {
  std::vector<bool> is_needed(program.stages.size());
  for (const int id : program.outputs) is_needed[id] = true;
  for (const int id : program.checks) is_needed[id] = true;
  std::vector<Step> steps;
  for (int id = static_cast<int>(is_needed.size()) - 1; id >= 0; --id) {
    const Stage& stage = program.stages[id];
    if (!is_needed[id] || NumElements(stage.shape) == 0) continue;
    Step& step = steps.emplace_back(Step{id});
    Stage::ForEachInput(stage, [&](int input) {
      // A contraction's operands only locate its factors, which it reads in place.
      if (stage.contraction) input = *program.stages[input].source;
      if (!is_needed[input]) step.last_uses.push_back(input);
      is_needed[input] = true;
    });
  }
  std::ranges::reverse(steps);
  return steps;
}

}  // namespace

struct Reference::Definition {
  const Operator* op = nullptr;  // Null for a graph.
  LinkedGraph graph;

  // The call's inputs and then the weights, all with their contents.
  std::vector<std::optional<Graph::Input>> InputsOf(const ReferenceCall& call) const {
    std::vector<std::optional<Graph::Input>> inputs;
    inputs.reserve(call.inputs.size() + graph.weights.size());
    for (const std::optional<Tensor>& input : call.inputs) {
      inputs.push_back(input ? std::optional(Graph::Input{input->desc, input->data})
                             : std::nullopt);
    }
    for (const auto& weight : graph.weights)
      inputs.emplace_back(Graph::Input{weight.desc, weight.contents});
    return inputs;
  }

  absl::StatusOr<Graph> GraphOf(const ReferenceCall& call) const {
    const std::vector<std::optional<Graph::Input>> inputs = InputsOf(call);
    if (op == nullptr)
      return graph.composite->Instantiate(inputs, call.attrs, call.out_dtype, call.outputs);
    Graph single{.nodes = {{.op = std::string(op->name),
                            .attributes = call.attrs,
                            .out_dtype = call.out_dtype,
                            .outputs = call.outputs}}};
    for (int i = 0; i < std::ssize(inputs); ++i) {
      single.inputs.push_back(inputs[i].value_or(Graph::Input{{DType::kBool, {0}}}));
      // The server hides other values from a definition, which might pick another formula for them.
      const InputDef* def = op->InputAt(i);
      if (def == nullptr || def->role != InputRole::kDecidesShape)
        single.inputs[i].contents.reset();
      single.nodes[0].inputs.push_back(inputs[i] ? std::optional(Graph::Edge{.index = i})
                                                 : std::nullopt);
    }
    return single;
  }

  // Runs the passes that decide a result's bits. Lowering for `sim` gives plain contractions.
  absl::StatusOr<Compilation> Lower(const ReferenceCall& call) const {
    ASSIGN_OR_RETURN(Graph nodes, GraphOf(call));
    ASSIGN_OR_RETURN(const Engine engine, ParseEngine(call.engine));
    if (engine == Engine::kSim && std::ranges::count(nodes.nodes, "Less", &Graph::Node::op) > 0) {
      return absl::UnimplementedError("the sim engine's Less follows a recipe that is not exact");
    }
    Compilation compilation{std::move(nodes), DefaultSoc(), Engine::kSim};
    RETURN_IF_ERROR(Convert(compilation));
    RETURN_IF_ERROR(Check(compilation));
    RETURN_IF_ERROR(SplitReductions(compilation));
    return compilation;
  }
};

absl::StatusOr<Reference> Reference::OfOperator(const std::string& name) {
  const Operator* op = OperatorOrNull(name);
  if (op == nullptr)
    return absl::NotFoundError("it is a plugin, or an operator of another release");
  return Reference(std::make_shared<const Definition>(Definition{op}));
}

absl::StatusOr<Reference> Reference::OfSavedGraph(std::deque<Buffer> pieces,
                                                  const std::string& hash) {
  SavedGraphReader reader([&pieces](std::byte* to, int64_t size) -> absl::StatusOr<int64_t> {
    while (!pieces.empty() && pieces.front().size() == 0) pieces.pop_front();
    if (pieces.empty()) return 0;
    Buffer& piece = pieces.front();
    const int64_t count = std::min(size, piece.size());
    std::memcpy(to, piece.data(), count);
    piece = piece.Slice(count, piece.size() - count);
    return count;
  });
  ASSIGN_OR_RETURN(const GraphSource source, reader.ReadHeader());
  ASSIGN_OR_RETURN(LinkedGraph graph, rpc::DecodeSavedGraph(source));
  if (graph.composite->hash != hash) return absl::AbortedError("it is not the graph that ran");
  for (GraphSpec::Weight& weight : graph.weights) {
    if (weight.contents) continue;
    ASSIGN_OR_RETURN(const Tensor tensor, Tensor::Allocate(weight.desc));
    RETURN_IF_ERROR(reader.ReadWeight(weight.name, weight.digest, tensor.data));
    weight.contents = tensor.data;
  }
  return Reference(std::make_shared<const Definition>(Definition{nullptr, std::move(graph)}));
}

absl::StatusOr<EvaluationCost> Reference::CostOf(const ReferenceCall& call) const {
  // EvaluateStage may hold an index and three broadcast operands for each element.
  constexpr double kScratchBytes = 20;
  // A contraction copies each left term once, and multiplies this many in the same time.
  constexpr double kProductsPerUnit = 64;
  ASSIGN_OR_RETURN(const Compilation compilation, definition_->Lower(call));
  const Program& program = compilation.program;
  const auto bytes_of = [&](int id) {
    return program.IsGiven(id) ? 0 : static_cast<double>(program.stages[id].desc().bytes());
  };
  EvaluationCost cost;
  double live_bytes = 0;
  for (const auto& [id, last_uses] : StepsOf(program)) {
    const Stage& stage = program.stages[id];
    live_bytes += bytes_of(id);
    if (!program.IsGiven(id) && stage.primitive != Primitive::kReshape) {
      const auto elements = static_cast<double>(NumElements(stage.shape));
      cost.work += elements;
      if (stage.contraction) {
        const double products = elements * NumElements(stage.contraction->terms);
        cost.work += products / kProductsPerUnit + products / stage.shape.back();
      }
      cost.peak_bytes = std::max(cost.peak_bytes, live_bytes + kScratchBytes * elements);
    }
    for (const int done : last_uses) live_bytes -= bytes_of(done);
  }
  return cost;
}

absl::StatusOr<ReferenceResult> Reference::Evaluate(const ReferenceCall& call,
                                                    ShouldStop should_stop) const {
  ASSIGN_OR_RETURN(const Compilation compilation, definition_->Lower(call));
  const Program& program = compilation.program;
  const std::vector<std::optional<Graph::Input>> inputs = definition_->InputsOf(call);
  ReferenceResult expected;
  std::vector<Buffer> values(program.stages.size());
  for (const auto& [id, last_uses] : StepsOf(program)) {
    const Stage& stage = program.stages[id];
    Buffer& value = values[id];
    if (stage.primitive == Primitive::kLoad) {
      value = Normalised(*inputs[stage.slot]->contents, stage.dtype);
    } else if (stage.primitive == Primitive::kConstant) {
      value = Normalised(stage.contents, stage.dtype);
    } else if (stage.primitive == Primitive::kReshape) {
      value = values[*stage.source];
    } else if (stage.contraction) {
      value = Buffer::Allocate(stage.desc().bytes());
      Contract(program, stage, values, value.data(), should_stop);
      expected.bfloat16_sums += stage.origin.dtype == DType::kBfloat16;
    } else if (stage.segment != 0) {
      value = Buffer::Allocate(stage.desc().bytes());
      const int terms = stage.operands[0];
      ReduceSegments(stage, program.stages[terms].shape, values[terms], value.data());
    } else {
      value = Buffer::Allocate(stage.desc().bytes());
      if (const auto fault = eval::EvaluateStage(program, id, values, value.data())) {
        return compilation.plan.Describe(*fault);
      }
      expected.libm_calls +=
          stage.dtype == DType::kFloat64 && TraitsOf(stage.primitive).library != nullptr;
    }
    if (should_stop()) return absl::CancelledError("the evaluation was stopped");
    for (const int done : last_uses) values[done] = {};
  }
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    expected.outputs.push_back({compilation.plan.outputs[i].desc, values[program.outputs[i]]});
  }
  return expected;
}

}  // namespace opkiln::cli::load
