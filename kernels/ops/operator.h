// An operator's definition: the single source of its checks, shapes, kernels and reference.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "kernels/ir/graph.h"
#include "kernels/ops/arguments.h"
#include "kernels/ops/host_arguments.h"

namespace opkiln {

// The most values of an input that decides a shape.
inline constexpr int64_t kLongestList = 4096;
inline constexpr int64_t kMostOutputs = 4096;

enum class AttributeType : uint8_t {
  kInt,
  kBool,
  kFloat,
  kNumber,  // An integer or a float, as it came.
  kIntList,
  kFloatList,
  kDType,
  kString,
  kTensor,
  kGraph,  // One of the node's bodies.
};

absl::string_view Name(AttributeType type);

struct AttributeDef {
  absl::string_view name;
  AttributeType type;
  // Without one, the attribute is required, unless it is optional.
  std::optional<Attribute> default_value;
  // If there are any, a string must be one of these, in any letter case.
  std::vector<absl::string_view> choices;
  bool optional = false;
};

enum class Presence : uint8_t { kRequired, kOptional, kVariadic };

enum class InputRole : uint8_t {
  // Widened to one dtype with the other operands.
  kOperand,
  // An operand that may also come as an attribute: a number of the first input's dtype.
  kScalar,
  // Keeps its own dtype.
  kSeparate,
  // The definition reads its values as an attribute, and it may come as one.
  kDecidesShape,
};

// What an input of a host operator is. Those of other operators are tensors.
enum class InputKind : uint8_t { kTensor, kSequence, kAny };

struct InputDef {
  absl::string_view name;
  DTypeSet dtypes;
  Presence presence = Presence::kRequired;
  InputRole role = InputRole::kOperand;
  // How an input that decides a shape is read, and by which name if not its own.
  AttributeType type = AttributeType::kIntList;
  absl::string_view alias;
  InputKind kind = InputKind::kTensor;

  absl::string_view attribute() const { return alias.empty() ? name : alias; }
};

// How an operator meets formats. But for kOwn, its axes are its inputs' original ones, and a
// result of another rank than the first input is ND.
enum class Layouts : uint8_t {
  kOriginal,     // A result has the first input's original format.
  kChannelwise,  // A result has the first input's format, blocked or not.
  kElementwise,  // The same, and it can run on blocks as they are.
  kRearranging,  // A result is ND.
  kOwn,          // The definition sees inputs as they are stored, and describes its results.
};

// What a channelwise definition does with a first input that could be NC1HWC0 or NDC1HWC0.
enum class Blocks : uint8_t {
  kRefused,
  kTaken,  // It sees the blocks if the input is stored so.
  kNeeded,
};

struct Output {
  // NOLINTNEXTLINE(google-explicit-constructor,misc-explicit-constructor): most are just a value.
  Output(dsl::Value tensor, std::optional<TensorDesc> layout = {})
      : value(tensor), desc(std::move(layout)) {}

  dsl::Value value;
  // For a result that is not laid out like the first input, but for its spatial sizes.
  std::optional<TensorDesc> desc;
};

// May be empty after a refusal.
using Results = std::vector<Output>;

struct Operator {
  absl::string_view name;
  absl::string_view summary;
  std::vector<InputDef> inputs;
  std::vector<absl::string_view> outputs;
  std::vector<AttributeDef> attributes;
  // Gives every output. Those that nobody asks for cost nothing.
  std::function<Results(const Arguments&)> define;
  Layouts layouts = Layouts::kOriginal;
  // Gets the plain descriptions of the inputs up to the first omitted one, of which the first has
  // rank 4 or 5. Nothing else of the node has been checked. Without it, blocks are refused.
  std::function<Blocks(const Graph::Node&, absl::Span<const TensorDesc>)> blocks;
  // The outputs after these are optional.
  int required_outputs = 1;
  // Its one output repeats, as often as the definition says.
  bool variadic_outputs = false;
  // Whether it holds a sum of products. Only a run computes those, so a size that follows from one
  // is not known while planning.
  bool multiplies = false;

  // Whether it treats all axes alike, as long as each input has the result's shape or is one value.
  // That holds for every operator whose layouts are elementwise.
  bool is_pointwise = false;
  // A host operator has this in place of `define`. It runs between plans, on values that exist. It
  // gives at least the outputs that the node asks for.
  std::function<absl::StatusOr<RunValues>(HostArguments&)> run;
  // Its results' dtypes and shapes, for checks at load. It may refuse only what `run` would.
  std::function<Descriptions(const DescribedArguments&)> describe;
  // The compiled operators that only `run` calls. They have no summary, and names like "LSTM.step".
  std::vector<Operator> parts;

  // The definition of the input at this position, or null past the last.
  const InputDef* InputAt(size_t position) const;
};

// Shorthand for the tables of operators.
AttributeDef Optional(absl::string_view name, AttributeType type);
// The first choice is the default.
AttributeDef Choice(absl::string_view name, std::vector<absl::string_view> choices);
InputDef Separate(absl::string_view name, DTypeSet dtypes, Presence presence = Presence::kRequired);
InputDef Deciding(absl::string_view name, Presence presence = Presence::kRequired,
                  AttributeType type = AttributeType::kIntList, absl::string_view alias = "");

// Its inputs keep their own dtypes.
Operator HostOperator(absl::string_view name, absl::string_view summary,
                      std::vector<InputDef> inputs, std::vector<absl::string_view> outputs,
                      std::vector<AttributeDef> attributes,
                      std::function<absl::StatusOr<RunValues>(HostArguments&)> run,
                      std::function<Descriptions(const DescribedArguments&)> describe = nullptr);

// The names of an elementwise operator's one input and its output.
struct Ends {
  absl::string_view input = "X";
  absl::string_view output = "Y";
};
inline constexpr Ends kInputOutput{"input", "output"};

Operator Unary(absl::string_view name, absl::string_view summary, DTypeSet dtypes,
               std::function<dsl::Value(dsl::Value)> formula, Ends ends = {});
Operator Binary(absl::string_view name, absl::string_view summary, DTypeSet dtypes,
                std::function<dsl::Value(dsl::Value, dsl::Value)> formula);

}  // namespace opkiln
