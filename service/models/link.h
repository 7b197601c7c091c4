// From a graph whose tensors have names to one that the compiler takes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ir/composite.h"
#include "service/models/plugin_set.h"
#include "service/models/saved.h"

namespace opkiln {

struct ResidentTensor;

// In bytes, of a node or a tensor. Quote shows this much.
inline constexpr size_t kLongestName = 200;

// A graph as a client writes it. kiln.proto comments each field.
struct GraphSpec {
  struct Weight {
    std::string name;
    TensorDesc desc;
    // The SHA-256 of its contents.
    std::string digest;
    // None while they are still to be read.
    std::optional<Buffer> contents;
    // Set if it came as a handle.
    std::shared_ptr<const ResidentTensor> resident;
  };

  struct Body;

  struct Node {
    std::string name;
    std::string op;
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    Attributes attributes;
    std::optional<DType> out_dtype;
    // Sorted by name.
    std::vector<Body> bodies;
  };

  std::vector<Composite::Declared> inputs;
  std::vector<Weight> weights;
  std::vector<Node> nodes;
  std::vector<Composite::Declared> outputs;
  // The message that it came in, without its weights' contents. It is kept to be saved.
  std::string source;
};

struct GraphSpec::Body {
  std::string name;
  GraphSpec graph;
};

// A graph whose weights are on no device yet.
struct LinkedGraph {
  std::shared_ptr<const Composite> composite;
  // Those of the source, and then those that were Constant nodes.
  std::vector<GraphSpec::Weight> weights;
  GraphSource source;
  // Set if trial calls were made and none passed: where the best of them failed.
  std::string doubt;
};

// Finds what each name stands for, puts each node after those that it reads, makes weights of large
// constants, and takes the hash. An unknown operator, a duplicate name, a dangling input or a cycle
// is reported by name. The rest of a node's faults show only with a call's shapes.
//
// A node may name one of `plugins`. The graph keeps only that name, and each call looks it up.
absl::StatusOr<LinkedGraph> Link(GraphSpec spec, const PluginSet& plugins = {});

// Whether the text is meant as a hash. No operator or name is.
bool IsGraphHash(absl::string_view text);

}  // namespace opkiln
