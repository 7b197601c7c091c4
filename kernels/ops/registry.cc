#include "kernels/ops/registry.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "kernels/ops/families.h"
#include "kernels/ops/onnx_names.h"

namespace opkiln {
namespace {

using Index = absl::flat_hash_map<absl::string_view, const Operator*>;

const Index& ByName() {
  static const Index* const index = [] {
    auto* names = new Index;
    for (const Family& family : AllFamilies()) {
      for (const Operator& op : family.operators) {
        names->emplace(op.name, &op);
        for (const Operator& part : op.parts) names->emplace(part.name, &part);
      }
    }
    return names;
  }();
  return *index;
}

size_t EditDistance(absl::string_view a, absl::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

// The names that are fewest edits away, where a name that holds the other counts as near.
std::vector<std::string> NearNames(absl::string_view name) {
  const std::string typed = absl::AsciiStrToLower(name.substr(0, 64));
  size_t nearest = 2;
  std::vector<std::string> names;
  for (const auto& [candidate, op] : ByName()) {
    if (op->summary.empty()) continue;  // It is a part of another.
    const std::string known = absl::AsciiStrToLower(candidate);
    const bool overlaps =
        typed.size() >= 3 && (absl::StrContains(known, typed) || absl::StartsWith(typed, known));
    const size_t distance = std::min<size_t>(EditDistance(typed, known), overlaps ? 1 : SIZE_MAX);
    if (distance < nearest) names.clear();
    nearest = std::min(nearest, distance);
    if (distance == nearest && 2 * distance <= typed.size()) names.push_back(Quote(candidate));
  }
  std::ranges::sort(names);
  return names;
}

std::vector<Operator> Multiplying(std::vector<Operator> operators) {
  for (Operator& op : operators) op.multiplies = true;
  return operators;
}

}  // namespace

absl::Span<const Family> AllFamilies() {
  static const auto* const families = new std::vector<Family>{
      {"Arithmetic", ArithmeticOperators()},
      {"Logic", LogicOperators()},
      {"Math", MathOperators()},
      {"Activations", ActivationOperators()},
      {"Conversion", ConversionOperators()},
      {"Reductions", ReductionOperators()},
      {"Normalisation", NormalisationOperators()},
      {"Shape", ShapeOperators()},
      {"Movement", MovementOperators()},
      {"Indexing", IndexingOperators()},
      {"Quantisation", QuantisationOperators()},
      {"Matrices", Multiplying(MatrixOperators())},
      {"Einsum", Multiplying(EinsumOperators())},
      {"Attention", Multiplying(AttentionOperators())},
      {"Convolutions", Multiplying(ConvolutionOperators())},
      {"Pooling", PoolingOperators()},
      {"Resizing", ResizeOperators()},
      {"Formats", FormatOperators()},
      {"Signal", SignalOperators()},
      {"Random", RandomOperators()},
      {"Recurrent", RecurrentOperators()},
      {"Selection", SelectionOperators()},
      {"Sampling", SamplingOperators()},
      {"Losses", LossOperators()},
      {"Layers", Multiplying(LayerOperators())},
      {"Fused", FusedOperators()},
      {"FusedAttention", Multiplying(FusedAttentionOperators())},
      {"Quantised", QuantisedOperators()},
      {"Control", ControlOperators()},
      {"Sequences", SequenceOperators()},
  };
  return *families;
}

const Operator* OperatorOrNull(absl::string_view name) {
  const auto found = ByName().find(name);
  return found != ByName().end() ? found->second : nullptr;
}

absl::StatusOr<const Operator*> FindOperator(absl::string_view name) {
  if (const Operator* op = OperatorOrNull(name)) return op;
  if (IsOnnxOperator(name)) {
    return absl::UnimplementedError(
        absl::StrCat("ONNX's ", name, " does not run here yet; `opkiln ops` lists what does"));
  }
  const std::vector<std::string> near = NearNames(name);
  return absl::NotFoundError(
      absl::StrCat("unknown operator ", Quote(name), "; ",
                   near.empty() ? "`opkiln ops` lists them"
                                : absl::StrCat("did you mean ", absl::StrJoin(near, " or "), "?")));
}

}  // namespace opkiln
