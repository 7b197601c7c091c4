// The checked attributes of one node, as its operator reads them.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "kernels/tensor/attribute.h"

namespace opkiln {

// An accessor needs an attribute that is there, and of its type.
class NodeAttributes {
 public:
  NodeAttributes(Attributes attributes, int64_t outputs)
      : attributes_(std::move(attributes)), outputs_(outputs) {}

  // How many outputs the node asks for, or 0.
  int64_t outputs() const { return outputs_; }
  const Attributes& attributes() const { return attributes_; }

  bool Given(absl::string_view name) const { return attributes_.contains(std::string(name)); }
  int64_t Int(absl::string_view name) const { return Get<int64_t>(name); }
  bool Bool(absl::string_view name) const { return Int(name) != 0; }
  double Float(absl::string_view name) const { return Get<double>(name); }
  Number Numeric(absl::string_view name) const { return NumberOf(Find(name)); }
  // Empty if it was not given.
  Shape Ints(absl::string_view name) const {
    if (!Given(name)) return {};
    const auto& list = Get<std::vector<int64_t>>(name);
    return {list.begin(), list.end()};
  }
  const std::vector<double>& Floats(absl::string_view name) const {
    return Get<std::vector<double>>(name);
  }
  DType Type(absl::string_view name) const { return *ParseDType(String(name)); }
  const std::string& String(absl::string_view name) const { return Get<std::string>(name); }
  const TensorValue& Tensor(absl::string_view name) const { return Get<TensorValue>(name); }

 private:
  const Attribute& Find(absl::string_view name) const {
    return attributes_.find(std::string(name))->second;
  }
  template <typename T>
  const T& Get(absl::string_view name) const {
    return *std::get_if<T>(&Find(name));
  }

  Attributes attributes_;
  int64_t outputs_;
};

}  // namespace opkiln
