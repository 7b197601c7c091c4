// A graph that no one plan can hold, as steps that each can.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/ir/composite.h"
#include "kernels/ops/operator.h"

namespace opkiln {

// A plan needs every size before anything runs. Control flow, sequences and sizes that follow from
// data give some only later. So such a graph is cut into segments, which are graphs of compiled
// operators, and host operators or external ones between them. A segment is planned when its inputs
// exist, through the same cache as any call. A flow holds no shape, and so serves every call of its
// graph.
//
//   before: y = Softmax(Gather(Relu(x), NonZero(Greater(x, 0))))
//   after:  v1 = segment(v0)        Greater
//           v2 = NonZero(v1)
//           v3 = segment(v0, v2)    Relu, Gather, Softmax
struct Flow {
  // Values are numbered: the graph's inputs, its weights, and then what the steps write.
  struct Read {
    int value = 0;
    // A value's last reader takes it, so that its memory is freed or reused at once.
    bool is_last = false;
  };

  struct Body {
    std::string name;
    std::shared_ptr<const Composite> graph;
    std::shared_ptr<const Flow> flow;
    // For each value that it captures, the position in its step's `captures`. A body shares what
    // it reads of the graph around it, packed weights included, so nothing is copied.
    std::vector<int> captures;
  };

  struct Step {
    // Either a segment, whose reads are its inputs and then its weights.
    std::shared_ptr<const Composite> segment;
    // Or the node of an external operator. Its edges mean nothing here.
    std::optional<Graph::Node> external;
    // Or a host operator's node.
    const Operator* op = nullptr;
    std::string title;
    NodeAttributes attributes{{}, 0};
    std::optional<DType> out_dtype;
    std::vector<Body> bodies;
    std::vector<Read> captures;

    // An omitted input is none, and so is an output that nothing reads.
    std::vector<std::optional<Read>> reads;
    std::vector<std::optional<int>> writes;
  };

  int values = 0;
  std::vector<Step> steps;
  std::vector<Read> outputs;
};

// As in the example above, with each body below its step.
std::string Print(const Flow& flow);

}  // namespace opkiln
