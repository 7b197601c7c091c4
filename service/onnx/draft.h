// The graph that an import makes, until it is known to be one that can run.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "kernels/ir/composite.h"
#include "opkiln/v1/kiln.pb.h"
#include "service/onnx/names.h"
#include "service/onnx/stored_tensor.h"

namespace opkiln::onnx {

struct Body;
using Tensors = std::vector<std::string>;

// No two tensors of a draft have one name, even in different bodies. "" is an omitted one.
struct Node {
  std::string name;
  std::string op;
  Tensors inputs;
  Tensors outputs;
  Attributes attributes;
  std::vector<Body> bodies;
  // Why it cannot run. That matters only if the model's outputs need it.
  absl::Status problem;
};

// The main graph, or one that a node runs.
struct Body {
  // Its attribute's name.
  std::string name;
  std::vector<Composite::Declared> inputs;
  std::vector<Node> nodes;
  std::vector<Composite::Declared> outputs;
  // The output of the node that gives each small constant, by the constant's text.
  absl::flat_hash_map<std::string, std::string> constants;
};

struct Weight {
  std::string name;
  // For errors: "initializer" or "Constant".
  absl::string_view kind;
  StoredTensor stored;
  // Whether it was hoisted out of a body.
  bool is_hoisted = false;
  // These are set once it has been read.
  std::optional<Buffer> contents;
  std::string digest;
};

struct Draft {
  // Equal constants of a body share a node. Exporters write hundreds, and each costs planning.
  std::string Constant(Body& body, const TensorValue& value, absl::string_view name = "constant");

  // Drops the nodes and the weights that the outputs do not need.
  void Prune();

  // The weights have only their descriptions.
  v1::Graph Encode() const;

  UniqueNames tensors;
  Body main;
  std::vector<Weight> weights;
  // The messages of weights that the model has as lists of numbers.
  std::deque<TensorProto> lists;
};

// Stands in for what would have given this tensor, so that the rest of a refused model can be
// checked. It is an empty optional, of which a trial call knows nothing.
inline Node Unknown(const std::string& tensor) { return {tensor, "Optional", {}, {tensor}}; }

// Visits the bodies inside `body`, and then that one. So `visit` may replace its body's nodes.
void ForEachBody(Body& body, absl::FunctionRef<void(Body&)> visit);

// Adds the nodes that stand for `node` to a body.
struct Rewrite {
  // Adds a node on the way, and gives its output.
  std::string Step(const std::string& op, Tensors inputs, Attributes attributes = {}) const;
  // Adds the node that has the name, the outputs and the bodies.
  void End(const std::string& op, Tensors inputs, Attributes attributes = {});
  // `what` follows the operator's name.
  void Refuse(absl::string_view what);
  // The same node with other outputs.
  Rewrite Giving(Tensors outputs) const;

  std::string Scalar(Number value, DType dtype) const;
  std::string Integers(const std::vector<int64_t>& values) const;
  // An attribute, which must be of this type.
  template <typename T>
  T Take(const std::string& name, T otherwise) {
    const auto entry = node.attributes.extract(name);
    if (!entry) return otherwise;
    if (const T* value = std::get_if<T>(&entry.mapped())) return *value;
    node.problem.Update(absl::InvalidArgumentError("attribute " + name + " has the wrong type"));
    return otherwise;
  }

  Draft& draft;
  Body& body;
  Node node;
};

}  // namespace opkiln::onnx
