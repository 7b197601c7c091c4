#include <algorithm>
#include <array>
#include <utility>

#include "kernels/dsl/rounding.h"
#include "kernels/ops/families.h"

namespace opkiln {
namespace {

using dsl::Rounding;

struct RoundMode {
  absl::string_view name;
  // ONNX's own modes concern only float8, and have none.
  std::optional<Rounding> rounding;
};

constexpr auto kRoundModes = std::to_array<RoundMode>({
    {"up"},
    {"down"},
    {"nearest"},
    {"none", Rounding::kTiesToEven},
    {"rint", Rounding::kTiesToEven},
    {"floor", Rounding::kFloor},
    {"ceil", Rounding::kCeil},
    {"round", Rounding::kTiesAway},
    {"trunc", Rounding::kTrunc},
    {"odd", Rounding::kOdd},
});

// ONNX's `saturate` too concerns only float8.
std::vector<AttributeDef> WithRounding(std::vector<AttributeDef> attributes) {
  AttributeDef& mode = attributes.emplace_back(Optional("round_mode", AttributeType::kString));
  for (const RoundMode& each : kRoundModes) mode.choices.push_back(each.name);
  attributes.push_back({"saturate", AttributeType::kBool, 1});
  return attributes;
}

Results CastTo(const Arguments& in, DType dtype) {
  const std::optional<Rounding> rounding =
      in.Given("round_mode")
          ? std::ranges::find(kRoundModes, in.String("round_mode"), &RoundMode::name)->rounding
          : std::nullopt;
  return {rounding ? Cast(in[0], dtype, *rounding) : Cast(in[0], dtype)};
}

// A bool is 0 or 1 whatever its byte, so it is converted.
Results BitCast(const Arguments& in) {
  const Value x = in[0];
  const DType dtype = in.Type("to");
  if (!in.Require(SizeOf(dtype) == SizeOf(x.dtype()), "the elements of ", ToString(x.desc()),
                  " do not have the size of ", Name(dtype)))
    return {};
  const bool converts = dtype == x.dtype() || dtype == DType::kBool || x.dtype() == DType::kBool;
  return {converts ? Cast(x, dtype) : Bitcast(x, dtype)};
}

Results Dropout(const Arguments& in) {
  const bool trains = in.Given("training_mode") && in.Bool("training_mode");
  if (trains && (!in.Given("ratio") || in.Float("ratio") != 0)) {
    in.builder().status.Update(absl::UnimplementedError(
        "in training_mode it draws random numbers, so call TrainingDropout"));
  }
  return {in[0], in.builder().Fill(int64_t{1}, DType::kBool, in[0].shape())};
}

}  // namespace

std::vector<Operator> ConversionOperators() {
  return {
      {.name = "Cast",
       .summary =
           "The input as another dtype. Floats saturate into integers, and by default truncate.",
       .inputs = {{"input", kAllDTypes}},
       .outputs = {"output"},
       .attributes = WithRounding({{"to", AttributeType::kDType}}),
       .define = [](const Arguments& in) { return CastTo(in, in.Type("to")); },
       .layouts = Layouts::kElementwise},
      {.name = "CastLike",
       .summary = "Cast to the dtype of target_type.",
       .inputs = {{"input", kAllDTypes}, Separate("target_type", kAllDTypes)},
       .outputs = {"output"},
       .attributes = WithRounding({}),
       .define = [](const Arguments& in) { return CastTo(in, in[1].dtype()); },
       .layouts = Layouts::kElementwise},
      Unary("Identity", "The input.", kAllDTypes, std::identity(), kInputOutput),
      {.name = "Dropout",
       .summary = "For inference: the data, and a mask that is all true.",
       .inputs = {{"data", kFloats},
                  Deciding("ratio", Presence::kOptional, AttributeType::kFloat),
                  Deciding("training_mode", Presence::kOptional, AttributeType::kBool)},
       .outputs = {"output", "mask"},
       .attributes = {Optional("seed", AttributeType::kInt)},
       .define = Dropout,
       .layouts = Layouts::kElementwise},
      {.name = "BitCast",
       .summary = "The same bits as another dtype of that size.",
       .inputs = {{"input", kAllDTypes}},
       .outputs = {"output"},
       .attributes = {{"to", AttributeType::kDType}},
       .define = BitCast},
  };
}

}  // namespace opkiln
