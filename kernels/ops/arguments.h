// The checked inputs and attributes of one node, as its definition reads them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "kernels/dsl/value.h"
#include "kernels/ops/node_attributes.h"

namespace opkiln {

// An accessor that refuses the node gives a placeholder. Check `ok` before using one as an index.
class Arguments : public NodeAttributes {
 public:
  struct Input {
    dsl::Value value;
    // As it came: with its format, and before any widening.
    TensorDesc desc;
  };

  Arguments(dsl::Builder& builder, std::vector<std::optional<Input>> inputs, Attributes attributes,
            int64_t outputs)
      : NodeAttributes(std::move(attributes), outputs),
        builder_(&builder),
        inputs_(std::move(inputs)) {}

  dsl::Builder& builder() const { return *builder_; }

  size_t size() const { return inputs_.size(); }
  bool Has(size_t input) const { return input < inputs_.size() && inputs_[input]; }
  dsl::Value operator[](size_t input) const { return inputs_[input]->value; }
  const TensorDesc& Desc(size_t input) const { return inputs_[input]->desc; }

  // An attribute as an axis of `x`, counted from the front. It may count `added` new axes too.
  size_t Axis(absl::string_view name, dsl::Value x, size_t added = 0) const;
  // Likewise for a list, in which no axis may come twice.
  Shape AxisList(absl::string_view name, dsl::Value x, size_t added = 0) const;
  AxisSet Axes(absl::string_view name, dsl::Value x, size_t added = 0) const;

  // Refuses the node, with this message, unless `holds`. Says whether all is still well.
  template <typename... Parts>
  bool Require(bool holds, const Parts&... message) const {
    return builder_->Require(holds, message...);
  }
  bool ok() const { return builder_->status.ok(); }
  // Refuses a result that `others`, by broadcasting, made larger than `x`.
  dsl::Value ShapedLike(dsl::Value x, dsl::Value result, absl::string_view others) const;

 private:
  size_t CheckAxis(int64_t axis, dsl::Value x, size_t added) const;

  dsl::Builder* builder_;
  std::vector<std::optional<Input>> inputs_;
};

// The axes from `begin` up to `end`.
AxisSet AxisRange(size_t begin, size_t end);

// The numbers from 0 up to `rank`.
Shape EveryAxis(size_t rank);

// The sizes from `begin` up to `end`.
Shape SizesOf(dsl::Value x, size_t begin, size_t end);

}  // namespace opkiln
