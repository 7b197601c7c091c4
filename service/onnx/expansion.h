// Bounds the time and the memory of walking a model.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "kernels/tensor/attribute.h"
#include "onnx/model.pb.h"
#include "service/onnx/scope.h"

namespace opkiln::onnx {

// Functions that call each other can stand for any number of nodes, each of any size. So each visit
// is charged here, before it is made. Every method fails once a limit is passed.
class Expansion {
 public:
  absl::Status AddNodes(size_t count);
  absl::Status Add(const NodeProto& node, const Frame& frame);
  // A call of the function in this frame, without its nodes.
  absl::Status Add(const FunctionProto& function, const Frame& frame);
  // A graph in this frame, without its nodes.
  absl::Status Add(const GraphProto& graph, const Frame& frame);
  absl::Status Add(const Attribute& value);

 private:
  void AddItem(size_t bytes);
  absl::Status Check() const;

  int64_t nodes_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace opkiln::onnx
