// What a host operator works with: the values of a run, and what the run lends to it.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ir/composite.h"
#include "kernels/ops/node_attributes.h"
#include "kernels/tensor/buffer.h"

namespace opkiln {

// Its contents never change once it is shared. They are all of a buffer and never a slice of one,
// so a result keeps no more memory alive than it is charged for.
struct RunTensor {
  Number NumberAt(int64_t index) const {
    return LoadNumber(desc.dtype, contents.data() + index * SizeOf(desc.dtype));
  }

  TensorDesc desc;
  Buffer contents;
  // Set for a weight or a handle: which of the call's inputs it is.
  std::optional<int> resident;
};

// Counts as device memory for as long as it lives.
using Charge = std::shared_ptr<const void>;

struct TensorList {
  std::deque<RunTensor> tensors;
  // For the list's own memory, which can grow while its tensors stay the same few.
  Charge charge;
  // How many tensors that is enough for.
  size_t capacity = 0;
};

// Never null. Only its sole holder may change the list.
using Sequence = std::shared_ptr<TensorList>;

// An optional is what it holds, or else empty. So is an omitted input.
using RunValue = std::variant<std::monostate, RunTensor, Sequence>;
using RunValues = std::vector<RunValue>;

// A host operator's node before any value exists. A sequence or an optional is described by a
// tensor that it could hold, and counts as omitted if nothing is known of it.
class DescribedArguments : public NodeAttributes {
 public:
  DescribedArguments(std::vector<std::optional<TensorDesc>> inputs, NodeAttributes attributes)
      : NodeAttributes(std::move(attributes)), inputs_(std::move(inputs)) {}

  bool Has(size_t input) const { return input < inputs_.size() && inputs_[input]; }
  const TensorDesc& operator[](size_t input) const { return *inputs_[input]; }

 private:
  std::vector<std::optional<TensorDesc>> inputs_;
};

// Those of a node's first results, with kAnySize for a size that follows from data.
using Descriptions = absl::StatusOr<std::vector<TensorDesc>>;

// The inputs are of the kinds and the dtypes that the operator declares, and no tensor is blocked.
// Any byte but 0 is a true bool.
class HostArguments : public NodeAttributes {
 public:
  HostArguments(RunValues inputs, NodeAttributes attributes)
      : NodeAttributes(std::move(attributes)), inputs_(std::move(inputs)) {}
  virtual ~HostArguments() = default;

  size_t size() const { return inputs_.size(); }
  bool Has(size_t input) const { return input < size() && inputs_[input].index() != 0; }
  const RunTensor& operator[](size_t input) const {
    return *std::get_if<RunTensor>(&inputs_[input]);
  }
  // The operator may move it away.
  RunValue& value(size_t input) { return inputs_[input]; }

  // The contents are uninitialised. Both fail if the device has no room.
  virtual absl::StatusOr<RunTensor> Allocate(const TensorDesc& desc) = 0;
  virtual absl::StatusOr<Charge> Reserve(int64_t bytes) = 0;

  // Lets other calls run, and fails once this one is cancelled. Long work calls it at least once a
  // millisecond. So does each of the calls below.
  virtual absl::Status Checkpoint() = 0;

  // Runs a compiled operator, whose plan is cached as any call's is. An empty input is omitted.
  absl::StatusOr<std::vector<RunTensor>> Call(absl::string_view op, RunValues inputs,
                                              Attributes attributes = {}, int64_t outputs = 0) {
    return CallOperator(op, std::move(inputs), std::move(attributes), outputs);
  }

  // One of the node's bodies. Its first inputs are those that the operator gives it.
  virtual const Composite& Body(absl::string_view name) const = 0;
  // After a last call, no body may be called. That one may change a sequence that it captures.
  virtual absl::StatusOr<RunValues> CallBody(absl::string_view name, RunValues inputs,
                                             bool is_last) = 0;

  // What the body would give for inputs like these, as far as that is known without running it.
  virtual absl::StatusOr<std::vector<std::optional<TensorDesc>>> DescribeBody(
      absl::string_view name, const RunValues& inputs) = 0;

  // How often this node has asked before in this call, as one in a Loop does.
  virtual int64_t CountRun() = 0;

 private:
  virtual absl::StatusOr<std::vector<RunTensor>> CallOperator(absl::string_view op,
                                                              RunValues inputs,
                                                              Attributes attributes,
                                                              int64_t outputs) = 0;

  RunValues inputs_;
};

}  // namespace opkiln
