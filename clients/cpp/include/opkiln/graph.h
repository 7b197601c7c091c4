// Operators made of built-in ones. proto/opkiln/v1/kiln.proto comments each field.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/tensor/attribute.h"
#include "kernels/tensor/shape_pattern.h"
#include "opkiln/tensor.h"

namespace opkiln::inline client {

struct GraphInput {
  std::string name;
  // None means any.
  std::optional<DType> dtype;
  std::optional<ShapePattern> shape;
  // Whether it is a sequence of such tensors, and whether it may be empty.
  bool sequence = false;
  bool optional = false;
};

struct GraphOutput : GraphInput {
  // NOLINTBEGIN(google-explicit-constructor,misc-explicit-constructor): most are just a name.
  GraphOutput(const char* tensor) : GraphInput{tensor} {}
  GraphOutput(std::string tensor, std::optional<DType> its_dtype = {},
              std::optional<ShapePattern> its_shape = {}, bool is_sequence = false,
              bool is_optional = false)
      : GraphInput{std::move(tensor), its_dtype, std::move(its_shape), is_sequence, is_optional} {}
  // NOLINTEND(google-explicit-constructor,misc-explicit-constructor)
};

struct Weight {
  std::string name;
  // Its contents, which must not change while the graph is used, or a handle.
  Tensor tensor;
};

struct Node;

// A graph, ready to send. The server checks it. Thread-safe, and cheap to copy.
class Graph {
 public:
  class Encoded;

  static absl::StatusOr<Graph> Create(const std::vector<GraphInput>& inputs,
                                      const std::vector<Node>& nodes,
                                      const std::vector<GraphOutput>& outputs,
                                      const std::vector<Weight>& weights = {});

  // From Protobuf's JSON form of the Graph message, and from its binary form.
  static absl::StatusOr<Graph> FromJson(const std::string& text);
  static absl::StatusOr<Graph> FromBinary(const std::string& bytes);

  // A graph that has these too, in place of any weights of the same names.
  absl::StatusOr<Graph> WithWeights(const std::vector<Weight>& weights) const;

  // For the client's own use.
  Encoded& encoded() const { return *encoded_; }

 private:
  explicit Graph(std::shared_ptr<Encoded> encoded) : encoded_(std::move(encoded)) {}

  std::shared_ptr<Encoded> encoded_;
};

struct Node {
  std::string name;
  std::string op;
  std::vector<std::string> inputs;
  Attributes attrs;
  // Without any, the first output has the node's name.
  std::vector<std::string> outputs;
  std::optional<DType> out_dtype;
  // The bodies of If, Loop, Scan and SequenceMap, by their attributes' names. A body may read the
  // names of the graphs around it, and the outermost one has all the weights.
  std::map<std::string, Graph> graphs;
};

struct GraphInfo {
  std::string hash;
  std::vector<std::string> names;
  std::vector<GraphInput> inputs;
  std::vector<GraphOutput> outputs;
  int64_t nodes = 0;
  int64_t bytes = 0;
  int64_t weights = 0;
  int64_t weight_bytes = 0;
  std::string device;
  bool read_only = false;
};

}  // namespace opkiln::inline client
