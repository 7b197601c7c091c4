// The compiler's input: operators, by their public names, and the tensors between them.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/ir/room.h"
#include "kernels/tensor/attribute.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/shape.h"

namespace opkiln {

struct Composite;
struct Packing;

struct Graph {
  struct Input {
    TensorDesc desc;
    // Needed only where the values decide a shape.
    std::optional<Buffer> contents;
    // Whether it outlives the call, so that what follows from it alone is worth keeping.
    bool is_resident = false;
    // Either says that its buffer is no plain array. Only a weight is packed, and only a tensor
    // that is carried has room.
    std::shared_ptr<const Packing> packing;
    std::optional<Room> room;

    // Of its buffer.
    int64_t bytes() const;
  };

  // Output `index` of an earlier node, or with no node, input `index` of the graph.
  struct Edge {
    std::optional<int> node;
    int index = 0;

    auto operator<=>(const Edge&) const = default;
  };

  // A graph that a node runs, such as a Loop's.
  struct Body {
    // Its attribute's name.
    std::string name;
    std::shared_ptr<const Composite> graph;
    // What it reads of the graph around it. These are its last inputs, and then all its weights.
    std::vector<Edge> captures;
  };

  struct Node {
    // Calls `visit` with each edge that it reads, its bodies' too. Deduces const from `node`.
    template <typename Self, typename Visit>
    static void ForEachEdge(Self& node, Visit visit) {
      for (auto& edge : node.inputs) {
        if (edge) visit(*edge);
      }
      for (auto& body : node.bodies) {
        for (auto& edge : body.captures) visit(edge);
      }
    }

    // For messages. It may be empty.
    std::string name;
    std::string op;
    // An omitted optional input has no edge.
    std::vector<std::optional<Edge>> inputs;
    Attributes attributes;
    // Replaces the dtype of the first output.
    std::optional<DType> out_dtype;
    // How many outputs it has, from the first. 0 means the required ones.
    int64_t outputs = 0;
    // By the compiler.
    bool is_inserted = false;
    std::vector<Body> bodies;
  };

  // An output that becomes an input of the next call. No one else holds that input, so the node
  // that makes the output may append to it in place.
  struct Carry {
    int output = 0;
    int input = 0;
    auto operator<=>(const Carry&) const = default;
  };

  std::vector<Input> inputs;
  std::vector<Node> nodes;
  // None means those of the last node.
  std::vector<Edge> outputs;
  std::vector<Carry> carries;
};

// Keeps the nodes that the outputs need.
Graph Prune(Graph graph);

}  // namespace opkiln
