// OP.json: what a kernel takes and gives, and how it is launched. docs/ascend-reference.md is its
// reference.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/operator.h"
#include "kernels/sim/findings.h"
#include "service/plugin/expression.h"

namespace opkiln::plugin {

// Of inputs and outputs together, and of scalars.
inline constexpr size_t kMostArguments = 64;

inline constexpr const char* kBlockDim = "block_dim";
// An output's `initial` value, if it is not an input's name.
inline constexpr const char* kZeros = "zeros";

// What `arguments` may name beside the tensors and the scalars.
inline constexpr const char* kWorkspace = "workspace";
inline constexpr const char* kTiling = "tiling";
inline constexpr const char* kNull = "null";

struct Spec {
  struct Tensor {
    std::string name;
    // One for each variant of the kernel.
    std::vector<DType> dtypes;
    // For an output: what it holds before the kernel runs. Empty means nothing.
    std::string initial;
    // For an output: the input whose memory it is, if there is one.
    std::string in_place;
    // For an input: whether a call may omit it. Its address is then null, and its shape [0].
    bool is_optional = false;
  };

  struct Attribute {
    std::string name;
    AttributeType type = AttributeType::kInt;
    std::optional<opkiln::Attribute> default_value;

    // How callers see it.
    AttributeDef definition() const { return {name, type, default_value}; }
    // Expressions have no strings, and no lists of floats.
    bool has_value() const {
      return type != AttributeType::kString && type != AttributeType::kFloatList;
    }
  };

  // An expression, and where in the file it is.
  struct Formula {
    std::string place;
    Expression expression;
  };

  // A scalar argument, or a field of the tiling data.
  struct Field {
    std::string name;
    DType dtype = DType::kUint32;
    bool is_array = false;
    std::vector<Formula> values;
    // In the tiling data, which is laid out as a C struct.
    int64_t offset = 0;
  };

  // Gives a name its value, or without one, must be true.
  struct Step {
    std::string name;
    Formula formula;
  };

  // Checks all that does not depend on a call. An error says where in the file it is.
  static absl::StatusOr<Spec> Parse(const std::string& text);

  size_t variants() const { return outputs.front().dtypes.size(); }

  std::string name;
  std::string summary;
  std::string entry;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<Attribute> attributes;
  // The requirements, `let`, block_dim and the outputs' shapes. Each follows those that it uses.
  std::vector<Step> steps;
  std::vector<Field> scalars;
  std::vector<Field> tiling;
  int64_t tiling_bytes = 0;
  std::string tiling_struct;
  std::optional<Formula> tiling_key;
  std::optional<Formula> workspace;
  // The entry's pointers, if the file gives their order.
  std::vector<std::string> arguments;
  // Whether host code gives the tiling, the blocks, the workspace and the shapes that are missing.
  bool has_host_code = false;
  bool has_auto_sync = true;
  sim::Finding::Kinds allowed;
};

// The names that come from the SoC.
std::map<std::string, Value> ValuesOf(const Soc& soc);

}  // namespace opkiln::plugin
