// What names mean in one graph of a model, or in one call of a function.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "onnx/model.pb.h"
#include "service/onnx/names.h"

namespace opkiln::onnx {

class Scope;

// An attribute, and the scope in which it was written. That is where a graph's names belong.
struct BoundAttribute {
  const AttributeProto* message = nullptr;
  Scope* scope = nullptr;
};
using BoundAttributes = std::map<std::string, BoundAttribute>;

// What the main graph or a function's call shares with the bodies inside it.
struct Frame {
  // By domain.
  std::map<std::string, int64_t> opsets;
  // It goes before the names of nodes and tensors.
  std::string prefix;
  // The function and its attributes. The main graph has neither.
  std::string function;
  BoundAttributes arguments;
};

// Maps the model's names of tensors to the draft's. The frame and the outer scope must outlive it.
class Scope {
 public:
  Scope(const Frame& frame, UniqueNames& names, Scope* outer = nullptr)
      : frame_(frame), names_(names), outer_(outer) {}

  // The name of a tensor that this scope gives. It hides any of the outer scopes.
  std::string Define(const std::string& name) {
    const auto [entry, is_new] = tensors_.try_emplace(name);
    if (is_new) entry->second = names_.Like(frame_.prefix + name);
    return entry->second;
  }

  // A name that nothing gives gets one too, so that linking reports it.
  std::string Find(const std::string& name) {
    return outer_ != nullptr && !tensors_.contains(name) ? outer_->Find(name) : Define(name);
  }

  void Alias(const std::string& name, const std::string& tensor) {
    if (!name.empty()) tensors_[name] = tensor;
  }

  // Replaces references to the function's attributes. One that its caller omits is omitted.
  template <typename Messages>
  BoundAttributes Bind(const Messages& attributes) {
    BoundAttributes bound;
    for (const AttributeProto& attribute : attributes) {
      const auto argument = frame_.arguments.find(attribute.ref_attr_name());
      if (attribute.ref_attr_name().empty()) {
        bound[attribute.name()] = {&attribute, this};
      } else if (argument != frame_.arguments.end()) {
        bound[attribute.name()] = argument->second;
      }
    }
    return bound;
  }

  const Frame& frame() const { return frame_; }

 private:
  const Frame& frame_;
  UniqueNames& names_;
  Scope* const outer_;
  absl::flat_hash_map<std::string, std::string> tensors_{{"", ""}};
};

}  // namespace opkiln::onnx
