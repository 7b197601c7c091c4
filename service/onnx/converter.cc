#include "service/onnx/converter.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "kernels/ops/registry.h"
#include "kernels/tensor/status.h"
#include "service/models/graph_messages.h"
#include "service/onnx/expansion.h"
#include "service/onnx/rules.h"
#include "service/onnx/scope.h"
#include "service/onnx/values.h"
#include "service/onnx/versions.h"
#include "service/request/checks.h"

namespace opkiln::onnx {
namespace {

// A Constant of more elements becomes a weight.
constexpr int64_t kLargestConstant = 64;
constexpr int kDeepestCall = 100;

std::string DomainOf(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

template <typename Imports>
void ImportOpsets(const Imports& imports, Frame& frame) {
  for (const OperatorSetIdProto& each : imports)
    frame.opsets[DomainOf(each.domain())] = each.version();
}

// ONNX's checker lets tools keep their own notes in attributes that are named so.
void DropAnnotations(BoundAttributes& attributes) {
  std::erase_if(attributes, [](const auto& entry) { return absl::StartsWith(entry.first, "__"); });
}

// Leaves out what exporters write and runtimes ignore.
void DropNoise(Node& node) {
  Attributes& attributes = node.attributes;
  const auto auto_pad = attributes.find("auto_pad");
  if (auto_pad == attributes.end()) return;
  if (auto_pad->second == Attribute("")) {
    attributes.erase(auto_pad);
  } else if (auto_pad->second != Attribute("NOTSET") &&
             (node.op == "MaxPool" || node.op == "AveragePool")) {
    attributes.erase("pads");
  }
}

// Refuses a result of a type that no tensor here has.
absl::Status CheckResultType(const std::string& op, const std::string& name,
                             const AttributeProto& attribute) {
  const bool names_type = name == "to" || name == "dtype" || name == "output_dtype";
  const int64_t type = names_type ? attribute.i() : attribute.t().data_type();
  if (type == TensorProto::UNDEFINED || DTypeOf(type).ok()) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat(op, " to ", TypeName(type)));
}

// Whether neither a built-in operator nor a rule has this name.
bool IsMissingOperator(const std::string& name, int64_t opset) {
  const Operator* op = OperatorOrNull(name);
  // An operator without a summary is a part of another.
  return (op == nullptr || op->summary.empty()) && RuleFor(name, opset) == nullptr;
}

class Converter {
 public:
  Converter(const ModelProto& model, StandIns& stand_ins, ExternalData& data)
      : model_(model), stand_ins_(stand_ins), data_(data) {
    for (const FunctionProto& each : model.functions()) {
      functions_[{DomainOf(each.domain()), each.name(), each.overload()}] = &each;
    }
  }

  absl::StatusOr<Draft> Convert(const std::set<std::string>& overridden, Problems& problems) && {
    Frame frame;
    ImportOpsets(model_.opset_import(), frame);
    Scope scope(frame, draft_.tensors);
    // These go first, so that they keep their names.
    for (const ValueInfoProto& input : model_.graph().input()) scope.Define(input.name());
    for (const ValueInfoProto& output : model_.graph().output())
      results_.insert(scope.Define(output.name()));
    RETURN_IF_ERROR(AddGraph(model_.graph(), overridden, scope, draft_.main, problems));
    return std::move(draft_);
  }

 private:
  // An initializer's message, and what it says.
  using Initializer = std::pair<const void*, absl::StatusOr<StoredTensor>>;

  // Where a node's operator comes from, and the function that the node is in, if any.
  struct Context {
    bool is_default_domain = false;
    int64_t opset = 0;
    absl::string_view function;
    // The operator without its domain.
    absl::string_view type;
  };

  absl::Status AddGraph(const GraphProto& graph, const std::set<std::string>& overridden,
                        Scope& scope, Body& body, Problems& problems) {
    RETURN_IF_ERROR(CheckLimit("a graph",
                               graph.initializer_size() + graph.sparse_initializer_size(),
                               kMostWeights, "initializers"));
    RETURN_IF_ERROR(expansion_.Add(graph, scope.frame()));
    std::map<std::string, Initializer> initializers;
    for (const TensorProto& each : graph.initializer()) {
      initializers[each.name()] = {&each, StoredTensor::Of(each)};
    }
    for (const SparseTensorProto& each : graph.sparse_initializer()) {
      initializers[each.values().name()] = {&each, StoredTensor::Of(each)};
    }
    std::set<std::string> undeclared = overridden;
    for (const ValueInfoProto& input : graph.input()) {
      if (initializers.contains(input.name()) && undeclared.erase(input.name()) == 0) continue;
      body.inputs.push_back({scope.Define(input.name())});
      problems.Add(Declare(input.type(), body.inputs.back()), "input", input.name());
    }
    for (const std::string& name : undeclared) {
      const auto found = initializers.find(name);
      if (found == initializers.end()) {
        problems.Add(InvalidArgument("override names ", Quote(name),
                                     ", which is no initializer of the model"));
      } else {
        problems.Add(AddInputLike(found->second.second, scope.Define(name), body), "input", name);
      }
    }
    for (auto& [name, initializer] : initializers) {
      if (overridden.contains(name)) continue;
      Node node{name, "initializer", {}, {scope.Define(name)}};
      scope.Alias(name, AddWeight(std::move(node), std::move(initializer), body));
    }
    RETURN_IF_ERROR(AddNodes(graph.node(), scope, body));
    for (const ValueInfoProto& output : graph.output()) {
      body.outputs.push_back({scope.Find(output.name())});
      problems.Add(Declare(output.type(), body.outputs.back()), "output", output.name());
    }
    return absl::OkStatus();
  }

  static absl::Status AddInputLike(const absl::StatusOr<StoredTensor>& tensor,
                                   const std::string& name, Body& body) {
    RETURN_IF_ERROR(tensor.status());
    if (tensor->four_bit) return DTypeOf(tensor->message->data_type()).status();
    body.inputs.push_back({name, tensor->desc.dtype, ShapePattern{tensor->desc.shape, {}, true}});
    return absl::OkStatus();
  }

  // Gives the weight's name, which is the node's output unless a function has been here before. The
  // node is added only to carry a problem.
  std::string AddWeight(Node node, Initializer initializer, Body& body) {
    auto& [message, stored] = initializer;
    std::string name = node.outputs[0];
    if (!stored.ok()) {
      node.problem = stored.status();
      body.nodes.push_back(std::move(node));
      return name;
    }
    const auto [entry, is_new] = weight_names_.emplace(message, name);
    if (is_new) {
      draft_.weights.push_back({name, node.op == "Constant" ? "Constant" : "initializer",
                                *std::move(stored), &body != &draft_.main});
    }
    return entry->second;
  }

  template <typename Messages>
  absl::Status AddNodes(const Messages& nodes, Scope& scope, Body& body) {
    // A node may come before those that it reads, and a body may hide an outer name.
    for (const NodeProto& node : nodes) {
      RETURN_IF_ERROR(expansion_.Add(node, scope.frame()));
      for (const std::string& output : node.output()) scope.Define(output);
    }
    // Constants go first, since one may take an equal one's name.
    for (const bool constants : {true, false}) {
      for (const NodeProto& node : nodes) {
        if ((node.op_type() == "Constant") == constants)
          RETURN_IF_ERROR(AddNode(node, scope, body));
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddNode(const NodeProto& message, Scope& scope, Body& body) {
    const Frame& frame = scope.frame();
    const std::string domain = DomainOf(message.domain());
    const auto named = std::ranges::find_if_not(message.output(), &std::string::empty);
    if (named == message.output().end()) return absl::OkStatus();
    Node node{FitName(frame.prefix + (message.name().empty() ? *named : message.name())),
              FitName(domain.empty() ? message.op_type() : domain + "." + message.op_type())};
    for (const std::string& input : message.input()) node.inputs.push_back(scope.Find(input));
    for (const std::string& output : message.output()) node.outputs.push_back(scope.Find(output));
    // In a function, an output may have the name of an omitted input, and so none.
    if (node.outputs[named - message.output().begin()].empty()) {
      return InvalidArgument("the function ", frame.function, " writes to its input ",
                             Quote(*named));
    }
    BoundAttributes attributes = scope.Bind(message.attribute());
    const auto imported = frame.opsets.find(domain);
    const int64_t opset = imported != frame.opsets.end() ? imported->second : 0;
    node.problem = CheckOpset(domain, opset);
    if (message.op_type().empty()) {
      node.op = "node";
      node.problem = InvalidArgument("it names no operator");
    }
    const auto function = functions_.find({domain, message.op_type(), message.overload()});
    const bool is_missing = function == functions_.end() && IsMissingOperator(node.op, opset);
    if (stand_ins_.Take(node, message.op_type(), is_missing)) {
      DropAnnotations(attributes);
      return AddPlugin(std::move(node), attributes, body);
    }
    if (node.problem.ok() && function != functions_.end()) {
      return Inline(*function->second, std::move(node), std::move(attributes), frame, body);
    }
    DropAnnotations(attributes);
    if (node.problem.ok() && node.op == "Constant") {
      scope.Alias(*named, AddConstant(std::move(node), attributes, body));
      return absl::OkStatus();
    }
    return AddOperator(std::move(node), attributes,
                       {domain.empty(), opset, frame.function, message.op_type()}, body);
  }

  absl::Status AddPlugin(Node node, const BoundAttributes& attributes, Body& body) {
    RETURN_IF_ERROR(AddAttributes(attributes, node));
    while (node.outputs.back().empty()) node.outputs.pop_back();
    body.nodes.push_back(std::move(node));
    return absl::OkStatus();
  }

  absl::Status AddOperator(Node node, const BoundAttributes& attributes, const Context& context,
                           Body& body) {
    const auto& [is_default_domain, opset, function, type] = context;
    const Rule rule = RuleFor(node.op, opset);
    const Operator* op = OperatorOrNull(node.op);
    if (is_default_domain) node.problem.Update(CheckInOpset(node.op, opset));
    const bool is_missing = IsMissingOperator(node.op, opset);
    if (is_missing) node.problem.Update(absl::UnimplementedError(node.op));
    RETURN_IF_ERROR(AddAttributes(attributes, node));
    if (node.problem.ok() && is_default_domain) node.problem = CheckSignature(node, opset);
    // Those of Split count, even if they have no name.
    while (node.outputs.back().empty() && (op == nullptr || !op->variadic_outputs))
      node.outputs.pop_back();
    if (absl::IsUnimplemented(node.problem) && !function.empty()) {
      node.problem =
          absl::UnimplementedError(absl::StrCat(node.problem.message(), " in ", function));
    }
    if (is_missing) Problems::MarkMissingOperator(type, node.problem);
    if (rule == nullptr || !node.problem.ok()) {
      body.nodes.push_back(std::move(node));
      return absl::OkStatus();
    }
    const size_t before = body.nodes.size();
    Rewrite rewrite{draft_, body, std::move(node)};
    rule(rewrite);
    return expansion_.AddNodes(body.nodes.size() - before - 1);
  }

  // The bodies of a node that cannot run are added too, since they may lack more.
  absl::Status AddAttributes(const BoundAttributes& attributes, Node& node) {
    for (const auto& [name, bound] : attributes) {
      const AttributeProto& message = *bound.message;
      if (message.type() == AttributeProto::GRAPH) {
        RETURN_IF_ERROR(AddBody(FitName(name), message.g(), *bound.scope, node));
        continue;
      }
      // An optional's type shows in its value.
      if (node.op == "Optional" && name == "type") continue;
      node.problem.Update(CheckResultType(node.op, name, message));
      if (!node.problem.ok()) continue;
      absl::StatusOr<Attribute> value = DecodeValue(message, data_);
      if (value.ok()) {
        RETURN_IF_ERROR(expansion_.Add(*value));
        node.attributes.emplace(FitName(name), *std::move(value));
      } else {
        node.problem = WithContext("attribute " + FitName(name), value.status());
      }
    }
    DropNoise(node);
    return absl::OkStatus();
  }

  absl::Status AddBody(const std::string& name, const GraphProto& graph, Scope& outer, Node& node) {
    RETURN_IF_ERROR(CheckLimit("the model", ++bodies_, kDeepestBody, "graphs inside each other"));
    Scope scope(outer.frame(), draft_.tensors, &outer);
    Problems problems;
    node.bodies.push_back({name});
    RETURN_IF_ERROR(AddGraph(graph, {}, scope, node.bodies.back(), problems));
    node.problem.Update(problems.first());
    --bodies_;
    return absl::OkStatus();
  }

  // Gives the name of its output, which may now be another.
  std::string AddConstant(Node node, const BoundAttributes& attributes, Body& body) {
    if (attributes.size() != 1 || node.outputs.size() != 1 || !node.inputs.empty()) {
      std::erase(node.outputs, "");
      return AddWeight(std::move(node),
                       {nullptr, InvalidArgument("it takes one attribute and gives one output")},
                       body);
    }
    const auto& [name, bound] = *attributes.begin();
    absl::StatusOr<StoredTensor> stored = TensorOfConstant(name, *bound.message);
    if (stored.ok() && stored->desc.elements() <= kLargestConstant && !stored->four_bit &&
        !results_.contains(node.outputs[0])) {
      const absl::StatusOr<TensorValue> value = ReadValue(*stored, data_);
      if (value.ok()) return draft_.Constant(body, *value, node.name);
      stored = value.status();
    }
    return AddWeight(std::move(node), {bound.message, std::move(stored)}, body);
  }

  absl::StatusOr<StoredTensor> TensorOfConstant(const std::string& name,
                                                const AttributeProto& attribute) {
    if (attribute.type() == AttributeProto::TENSOR ||
        attribute.type() == AttributeProto::SPARSE_TENSOR) {
      return TensorOf(attribute);
    }
    const TensorProto*& list = lists_[&attribute];
    if (list == nullptr) {
      ASSIGN_OR_RETURN(TensorProto tensor, PlainConstant(name, attribute));
      list = &draft_.lists.emplace_back(std::move(tensor));
    }
    return StoredTensor::Of(*list);
  }

  absl::Status Inline(const FunctionProto& function, Node call, BoundAttributes attributes,
                      const Frame& caller, Body& body) {
    const auto is_named = [](const std::string& name) { return !name.empty(); };
    const size_t outputs = std::min<size_t>(call.outputs.size(), function.output_size());
    if (std::ssize(call.inputs) > function.input_size() ||
        std::any_of(call.outputs.begin() + outputs, call.outputs.end(), is_named)) {
      call.problem = InvalidArgument("its function has ", function.input_size(), " inputs and ",
                                     function.output_size(), " outputs");
      body.nodes.push_back(std::move(call));
      return absl::OkStatus();
    }
    if (++calls_ > kDeepestCall) {
      return InvalidArgument("the function ", call.op, " calls itself, or is over ", kDeepestCall,
                             " calls deep");
    }
    Frame frame{caller.opsets, call.name + "/", call.op, std::move(attributes)};
    ImportOpsets(function.opset_import(), frame);
    Scope scope(frame, draft_.tensors);
    frame.arguments.merge(scope.Bind(function.attribute_proto()));
    RETURN_IF_ERROR(expansion_.Add(function, frame));
    call.inputs.resize(function.input_size());
    for (int i = 0; i < function.input_size(); ++i) scope.Alias(function.input(i), call.inputs[i]);
    RETURN_IF_ERROR(AddNodes(function.node(), scope, body));
    for (size_t i = 0; i < outputs; ++i) {
      const std::string result = scope.Find(function.output(static_cast<int>(i)));
      body.nodes.push_back({call.name, "Identity", {result}, {call.outputs[i]}});
    }
    --calls_;
    return expansion_.AddNodes(outputs > 0 ? outputs - 1 : 0);
  }

  const ModelProto& model_;
  StandIns& stand_ins_;
  ExternalData& data_;
  std::map<std::tuple<std::string, std::string, std::string>, const FunctionProto*> functions_;
  Draft draft_;
  Expansion expansion_;
  // The main graph's outputs, which must keep their names.
  absl::flat_hash_set<std::string> results_;
  // By the message that has the tensor.
  absl::flat_hash_map<const void*, std::string> weight_names_;
  absl::flat_hash_map<const AttributeProto*, const TensorProto*> lists_;
  // How many of each the walk is inside.
  int calls_ = 0;
  int bodies_ = 0;
};

}  // namespace

absl::StatusOr<Draft> Convert(const ModelProto& model, const std::set<std::string>& overridden,
                              StandIns& stand_ins, ExternalData& data, Problems& problems) {
  return Converter(model, stand_ins, data).Convert(overridden, problems);
}

}  // namespace opkiln::onnx
