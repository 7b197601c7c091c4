#include "kernels/interpreter.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "kernels/flow/external.h"
#include "kernels/lower/bind.h"
#include "kernels/ops/host/host_values.h"
#include "kernels/shape_inference.h"
#include "kernels/tensor/layout.h"

namespace opkiln {
namespace {

// A tensor without contents stands for its description.
std::optional<InferredTensor> Described(const RunValue& value) {
  const auto* sequence = std::get_if<Sequence>(&value);
  if (sequence != nullptr && !(*sequence)->tensors.empty())
    return InferredTensor{{(*sequence)->tensors.front().desc}};
  const auto* tensor = std::get_if<RunTensor>(&value);
  if (tensor == nullptr) return std::nullopt;
  const bool has_contents = tensor->contents.size() == tensor->desc.bytes();
  return InferredTensor{
      {tensor->desc, has_contents ? std::optional(tensor->contents) : std::nullopt}};
}

class Interpreter {
 public:
  Interpreter(const PlanRequest& request, FlowHost& host) : request_(request), host_(host) {}

  absl::StatusOr<RunValues> Run(const Flow& flow, RunValues values) {
    values.resize(flow.values);
    const auto read = [&](const Flow::Read& from) -> RunValue {
      if (from.is_last) return std::move(values[from.value]);
      return values[from.value];
    };
    // A body without steps must be a checkpoint too.
    RETURN_IF_ERROR(host_.Checkpoint());
    for (const Flow::Step& step : flow.steps) {
      RunValues inputs;
      inputs.reserve(step.reads.size());
      for (const auto& from : step.reads) inputs.push_back(from ? read(*from) : RunValue());
      RunValues captures;
      for (const Flow::Read& from : step.captures) captures.push_back(read(from));
      ASSIGN_OR_RETURN(RunValues results, RunStep(step, std::move(inputs), std::move(captures)));
      for (size_t i = 0; i < step.writes.size(); ++i) {
        if (step.writes[i]) values[*step.writes[i]] = std::move(results[i]);
      }
    }
    RunValues outputs;
    outputs.reserve(flow.outputs.size());
    for (const Flow::Read& from : flow.outputs) outputs.push_back(read(from));
    return outputs;
  }

  // A carried input that has room becomes a plain array.
  absl::Status Compact(RunValue& value, const Room& room) {
    PlanRequest request = RequestFor({value});
    request.inputs.front()->room = room;
    ASSIGN_OR_RETURN(request.op, FindOperator("Identity"));
    ASSIGN_OR_RETURN(const auto executable, host_.Find(request));
    ASSIGN_OR_RETURN(std::vector<RunTensor> results, host_.Execute(executable, request, {value}));
    value = std::move(results.front());
    return absl::OkStatus();
  }

 private:
  class StepArguments final : public HostArguments {
   public:
    StepArguments(Interpreter& interpreter, const Flow::Step& step, RunValues inputs,
                  RunValues captures)
        : HostArguments(std::move(inputs), step.attributes),
          interpreter_(interpreter),
          step_(step),
          captures_(std::move(captures)) {}

    absl::StatusOr<RunTensor> Allocate(const TensorDesc& desc) override {
      RETURN_IF_ERROR(Validate(desc));
      ASSIGN_OR_RETURN(Buffer contents, interpreter_.host_.Allocate(desc.bytes()));
      return RunTensor{desc, std::move(contents)};
    }
    absl::StatusOr<Charge> Reserve(int64_t bytes) override {
      return interpreter_.host_.Reserve(bytes);
    }
    absl::Status Checkpoint() override { return interpreter_.host_.Checkpoint(); }
    int64_t CountRun() override { return interpreter_.runs_[&step_]++; }

    absl::StatusOr<std::vector<RunTensor>> CallOperator(absl::string_view op, RunValues inputs,
                                                        Attributes attributes,
                                                        int64_t outputs) override {
      return interpreter_.CallOperator(op, inputs, std::move(attributes), outputs);
    }

    const Composite& Body(absl::string_view name) const override { return *Find(name).graph; }

    absl::StatusOr<RunValues> CallBody(absl::string_view name, RunValues inputs,
                                       bool is_last) override {
      const Flow::Body& body = Find(name);
      const size_t own =
          body.graph->inputs.size() + body.graph->weights.size() - body.captures.size();
      if (inputs.size() != own) {
        return InvalidArgument(name, " has ", own, " inputs, but must have ", inputs.size());
      }
      for (int position : body.captures) inputs.push_back(captures_[position]);
      if (is_last) captures_.clear();
      ASSIGN_OR_RETURN(RunValues results, interpreter_.Run(*body.flow, std::move(inputs)));
      RETURN_IF_ERROR(interpreter_.Unblock(results));
      return results;
    }

    absl::StatusOr<std::vector<std::optional<TensorDesc>>> DescribeBody(
        absl::string_view name, const RunValues& inputs) override {
      const Flow::Body& body = Find(name);
      InferredTensors given;
      for (const RunValue& input : inputs) given.push_back(Described(input));
      given.resize(body.graph->inputs.size() + body.graph->weights.size() - body.captures.size());
      for (int position : body.captures) given.push_back(Described(captures_[position]));
      absl::Status wanted;
      const auto keep_going = [&](int64_t /*work*/) { return (wanted = Checkpoint()).ok(); };
      const auto describe = [&](const Graph::Node& node, const auto& described) {
        return interpreter_.host_.DescribeExternal(
            node, {.inputs = described, .soc = interpreter_.request_.soc});
      };
      const absl::StatusOr<Inference> inference = InferShapes(
          *body.graph, std::move(given), {.keep_going = keep_going, .describe_external = describe});
      RETURN_IF_ERROR(wanted);
      RETURN_IF_ERROR(inference.status());
      std::vector<std::optional<TensorDesc>> outputs;
      for (const auto& output : inference->outputs)
        outputs.push_back(output ? std::optional(Original(output->desc)) : std::nullopt);
      return outputs;
    }

   private:
    const Flow::Body& Find(absl::string_view name) const {
      return *std::ranges::find(step_.bodies, name, &Flow::Body::name);
    }

    Interpreter& interpreter_;
    const Flow::Step& step_;
    RunValues captures_;
  };

  // A request for the same SoC and engine as the call's.
  PlanRequest RequestFor(const RunValues& inputs) const {
    PlanRequest request{.soc = request_.soc,
                        .engine = request_.engine,
                        .multiplier = request_.multiplier,
                        .leeway = request_.leeway};
    request.inputs.reserve(inputs.size());
    for (const RunValue& input : inputs) {
      std::optional<Graph::Input>& added = request.inputs.emplace_back();
      if (const auto* tensor = std::get_if<RunTensor>(&input)) {
        added = {tensor->desc, tensor->contents, tensor->resident.has_value()};
        if (tensor->resident) added->packing = request_.inputs[*tensor->resident]->packing;
      }
    }
    return request;
  }

  absl::StatusOr<RunValues> RunStep(const Flow::Step& step, RunValues inputs, RunValues captures) {
    if (step.segment) return RunSegment(step.segment, std::move(inputs));
    if (!step.external) return RunOnHost(step, std::move(inputs), std::move(captures));
    absl::StatusOr<RunValues> results = RunExternal(step, std::move(inputs));
    if (!results.ok()) return AtExternalNode(*step.external, results.status());
    return results;
  }

  // Blocked tensors stay so, as in a call of the operator alone.
  absl::StatusOr<RunValues> RunExternal(const Flow::Step& step, RunValues inputs) {
    RETURN_IF_ERROR(host_.Checkpoint());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!std::holds_alternative<Sequence>(inputs[i])) continue;
      return InvalidArgument("input ", i, " is ", ToString(inputs[i]), ", but must be a tensor");
    }
    while (!inputs.empty() && inputs.back().index() == 0) inputs.pop_back();
    ASSIGN_OR_RETURN(std::vector<RunTensor> results,
                     host_.CallExternal(*step.external, RequestFor(inputs), inputs));
    if (results.size() < step.writes.size()) {
      return InvalidArgument(step.writes.size(), " outputs were asked for, but it has ",
                             results.size());
    }
    return RunValues(std::make_move_iterator(results.begin()),
                     std::make_move_iterator(results.end()));
  }

  absl::StatusOr<RunValues> RunSegment(const std::shared_ptr<const Composite>& segment,
                                       RunValues inputs) {
    for (size_t i = 0; i < segment->inputs.size(); ++i) {
      if (std::holds_alternative<RunTensor>(inputs[i])) continue;
      return InvalidArgument(Quote(segment->inputs[i].name), " is ", ToString(inputs[i]),
                             ", but goes to an operator that takes tensors");
    }
    PlanRequest request = RequestFor(inputs);
    request.graph = segment;
    ASSIGN_OR_RETURN(const auto executable, host_.Find(request));
    if (executable->flow) return Run(*executable->flow, std::move(inputs));
    absl::StatusOr<std::vector<RunTensor>> results = host_.Execute(executable, request, inputs);
    if (IsWrongGuess(results.status())) {
      request.leeway.guesses = false;
      ASSIGN_OR_RETURN(const auto careful, host_.Find(request));
      results = host_.Execute(careful, request, inputs);
    }
    RETURN_IF_ERROR(results.status());
    return RunValues(std::make_move_iterator(results->begin()),
                     std::make_move_iterator(results->end()));
  }

  absl::StatusOr<std::vector<RunTensor>> CallOperator(absl::string_view op, const RunValues& inputs,
                                                      Attributes attributes, int64_t outputs = 0) {
    PlanRequest request = RequestFor(inputs);
    ASSIGN_OR_RETURN(request.op, FindOperator(op));
    if (request.op->run) return absl::InternalError(absl::StrCat(op, " is no compiled operator"));
    request.attributes = std::move(attributes);
    request.outputs = outputs;
    ASSIGN_OR_RETURN(const auto executable, host_.Find(request));
    return host_.Execute(executable, request, inputs);
  }

  // Replaces a tensor with the result of an operator.
  absl::Status Apply(absl::string_view op, Attributes attributes, RunTensor& tensor) {
    ASSIGN_OR_RETURN(std::vector<RunTensor> results,
                     CallOperator(op, {tensor}, std::move(attributes)));
    tensor = std::move(results.front());
    return absl::OkStatus();
  }

  absl::Status Unblock(RunValues& values) {
    for (RunValue& value : values) {
      auto* tensor = std::get_if<RunTensor>(&value);
      if (tensor == nullptr || !IsBlocked(tensor->desc.format)) continue;
      RETURN_IF_ERROR(Apply("TransData",
                            {{"dst_format", std::string(Name(tensor->desc.ori_format))}}, *tensor));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<RunValues> RunOnHost(const Flow::Step& step, RunValues inputs,
                                      RunValues captures) {
    absl::StatusOr<RunValues> results = [&]() -> absl::StatusOr<RunValues> {
      RETURN_IF_ERROR(host_.Checkpoint());
      RETURN_IF_ERROR(CheckValues(*step.op, inputs));
      RETURN_IF_ERROR(Unblock(inputs));
      StepArguments arguments(*this, step, std::move(inputs), std::move(captures));
      ASSIGN_OR_RETURN(RunValues given, step.op->run(arguments));
      const size_t wanted = std::max<size_t>(step.writes.size(), step.attributes.outputs());
      if (given.size() < wanted) {
        return InvalidArgument(wanted, " outputs were asked for, but it has ", given.size());
      }
      if (!step.out_dtype) return given;
      ASSIGN_OR_RETURN(RunTensor first, AsTensor(given.front(), "the output for out_dtype"));
      RETURN_IF_ERROR(Apply("Cast", {{"to", std::string(Name(*step.out_dtype))}}, first));
      given.front() = std::move(first);
      return given;
    }();
    if (!results.ok()) return WithContext(step.title, results.status());
    return results;
  }

  const PlanRequest& request_;
  FlowHost& host_;
  absl::flat_hash_map<const Flow::Step*, int64_t> runs_;
};

// A sequence's tensors follow its own entry among the request's inputs.
absl::StatusOr<RunValues> GroupInputs(const PlanRequest& request) {
  const auto tensor_at = [&](int i) {
    const Graph::Input& input = *request.inputs[i];
    return RunTensor{input.desc, *input.contents,
                     input.is_resident ? std::optional(i) : std::nullopt};
  };
  RunValues values;
  for (int i = 0; i < std::ssize(request.inputs); ++i) {
    const auto length = request.sequences.find(i);
    if (length == request.sequences.end()) {
      values.push_back(request.inputs[i] ? tensor_at(i) : RunValue());
      continue;
    }
    auto sequence = std::make_shared<TensorList>();
    for (const int last = i + length->second; i < last;) {
      const TensorDesc& desc = sequence->tensors.emplace_back(tensor_at(++i)).desc;
      const TensorDesc& first = sequence->tensors.front().desc;
      if (desc.dtype == first.dtype && !IsBlocked(desc.format)) continue;
      return InvalidArgument("input ", values.size(), " holds ", ToString(desc),
                             ", but a sequence's tensors have plain formats and one dtype, here ",
                             Name(first.dtype));
    }
    values.emplace_back(std::move(sequence));
  }
  return values;
}

// `check` takes a description, and the sizes of the named axes.
template <typename Check>
absl::Status CheckDeclared(absl::string_view role, const Composite::Declared& declared,
                           const RunValue& value, NamedSizes& named, Check check) {
  const auto* tensor = std::get_if<RunTensor>(&value);
  const auto* sequence = std::get_if<Sequence>(&value);
  if (tensor != nullptr && !declared.is_sequence) return check(tensor->desc, named);
  if (sequence != nullptr && declared.is_sequence) {
    for (const RunTensor& each : (*sequence)->tensors) {
      // The tensors of a sequence need not agree with each other on a named size.
      NamedSizes own;
      RETURN_IF_ERROR(check(each.desc, own));
    }
    return absl::OkStatus();
  }
  if (value.index() == 0 && declared.is_optional) return absl::OkStatus();
  const std::string title = absl::StrCat("the graph's ", role, " ", Quote(declared.name));
  if (value.index() == 0) return InvalidArgument(title, " is missing");
  return InvalidArgument(title, " is ", ToString(value), ", but must be a ",
                         declared.is_sequence ? "sequence" : "tensor");
}

}  // namespace

absl::StatusOr<RunValues> Interpret(const Flow& flow, const PlanRequest& request, FlowHost& host) {
  ASSIGN_OR_RETURN(RunValues inputs, GroupInputs(request));
  Interpreter interpreter(request, host);
  if (!request.graph) return interpreter.Run(flow, std::move(inputs));
  const Composite& graph = *request.graph;
  RETURN_IF_ERROR(graph.CheckInputCount(inputs.size() - graph.weights.size()));
  NamedSizes named;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    // Only a graph that once had one plan has any room, and that has no sequences.
    if (request.inputs[i] && request.inputs[i]->room)
      RETURN_IF_ERROR(interpreter.Compact(inputs[i], *request.inputs[i]->room));
    const Composite::Input& input = graph.inputs[i];
    RETURN_IF_ERROR(CheckDeclared("input", input, inputs[i], named,
                                  std::bind_front(&Composite::Input::Check, &input)));
  }
  ASSIGN_OR_RETURN(RunValues results, interpreter.Run(flow, std::move(inputs)));
  for (size_t i = 0; i < results.size(); ++i) {
    const Composite::Output& output = graph.Picked(request.picks, i);
    // An output that declares nothing may be of any kind.
    if (!output.dtype && !output.shape && !output.is_sequence) continue;
    RETURN_IF_ERROR(CheckDeclared("output", output, results[i], named,
                                  [&](const TensorDesc& desc, NamedSizes& sizes) {
                                    return output.Check(desc, sizes, i == 0 && request.out_dtype);
                                  }));
  }
  return results;
}

}  // namespace opkiln
