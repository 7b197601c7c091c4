#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "kernels/dsl/contraction.h"
#include "kernels/ops/families.h"

namespace opkiln {
namespace {

constexpr size_t kMostOperands = 64;
constexpr absl::string_view kEllipsis = "...";
// The labels of the axes that an ellipsis stands for. They broadcast, so they count from the last.
constexpr absl::string_view kUnnamed = "76543210";

// A tensor with a label for each axis.
struct Operand {
  Value value;
  std::string labels;
};

struct Equation {
  std::vector<std::string> inputs;
  std::string output;
  std::map<char, int64_t> sizes;
};

bool Has(absl::string_view labels, char label) { return absl::StrContains(labels, label); }

template <typename Predicate>
std::string Those(std::string labels, Predicate is_kept) {
  std::erase_if(labels, [&](char label) { return !is_kept(label); });
  return labels;
}

// Each label once, in the order of their first places.
std::string Distinct(absl::string_view labels) {
  std::string distinct;
  for (char label : labels) {
    if (!Has(distinct, label)) distinct += label;
  }
  return distinct;
}

class Parser {
 public:
  explicit Parser(const Arguments& in) : in_(in) {}

  Equation Parse() && {
    const std::string text = absl::StrReplaceAll(in_.String("equation"), {{" ", ""}});
    const std::pair<std::string, std::string> sides =
        absl::StrSplit(text, absl::MaxSplits("->", 1));
    const std::vector<std::string> terms = absl::StrSplit(sides.first, ',');
    Require(terms.size() == in_.size(), "has ", terms.size(), " terms, but ", in_.size(),
            " inputs came");
    for (size_t i = 0; in_.ok() && i < terms.size(); ++i) AddInput(terms[i], i);
    if (!in_.ok()) return {};
    equation_.output = absl::StrContains(text, "->") ? GivenOutput(sides.second) : ImpliedOutput();
    return std::move(equation_);
  }

 private:
  template <typename... Parts>
  bool Require(bool holds, const Parts&... message) const {
    return holds ? in_.ok()
                 : in_.Require(false, "the equation ", Quote(in_.String("equation")), " ",
                               message...);
  }

  // The term's labels, with `unnamed` of them in place of its ellipsis.
  std::string Spell(std::string term, size_t unnamed) const {
    const size_t dots = term.find(std::string(kEllipsis));
    if (dots != std::string::npos) term.erase(dots, kEllipsis.size());
    Require(std::ranges::all_of(term, absl::ascii_isalpha),
            "has a term of more than letters and one \"...\"");
    if (dots == std::string::npos) return term;
    return term.insert(dots, std::string(kUnnamed.substr(kUnnamed.size() - unnamed)));
  }

  void AddInput(const std::string& term, size_t input) {
    const Value x = in_[input];
    const std::string labels = Spell(term, x.rank() - std::min(Spell(term, 0).size(), x.rank()));
    if (!Require(labels.size() == x.rank(), "names ", labels.size(), " axes of input ", input,
                 ", which is ", ToString(in_.Desc(input)))) {
      return;
    }
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      const char label = labels[axis];
      int64_t& size = equation_.sizes.try_emplace(label, 1).first->second;
      const bool repeats = labels.find(label) < axis;
      const int64_t other = repeats ? x.size(labels.find(label)) : size;
      Require(x.size(axis) == other || (!repeats && (other == 1 || x.size(axis) == 1)), "needs ",
              Has(kUnnamed, label) ? "an axis of \"...\"" : std::string(1, label), " to be both ",
              other, " and ", x.size(axis), ", at axis ", axis, " of input ", input);
      if (size == 1) size = x.size(axis);
    }
    equation_.inputs.push_back(labels);
    all_ += labels;
  }

  std::string Unnamed() const {
    return Those(std::string(kUnnamed), [&](char label) { return Has(all_, label); });
  }

  std::string GivenOutput(const std::string& term) const {
    Require(Unnamed().empty() || absl::StrContains(term, kEllipsis),
            "has \"...\" in an input, but not in its output");
    std::string labels = Spell(term, Unnamed().size());
    Require(Distinct(labels) == labels, "repeats a letter in its output");
    Require(std::ranges::all_of(labels, [&](char label) { return Has(all_, label); }),
            "has a letter in its output that no input has");
    return labels;
  }

  std::string ImpliedOutput() const {
    std::string once = Those(all_, [&](char label) {
      return !Has(kUnnamed, label) && std::ranges::count(all_, label) == 1;
    });
    std::ranges::sort(once);
    return Unnamed() + once;
  }

  const Arguments& in_;
  Equation equation_;
  // The labels of every input.
  std::string all_;
};

// A view along the diagonal of each repeated label, and without the axes of size 1.
Operand Simplified(Value x, const std::string& given) {
  const std::string labels =
      Those(Distinct(given), [&](char label) { return x.size(given.find(label)) != 1; });
  const auto [source, walk] = Unwrap(x);
  Shape shape(labels.size());
  Window window{Shape(labels.size()), walk.offset};
  for (size_t axis = 0; axis < given.size(); ++axis) {
    if (!Has(labels, given[axis])) continue;
    shape[labels.find(given[axis])] = x.size(axis);
    window.strides[labels.find(given[axis])] += walk.strides[axis];
  }
  return {View(source, shape, window), labels};
}

// Multiplies operands two at a time, and sums along a label once nothing else needs it.
class Evaluator {
 public:
  Evaluator(const Arguments& in, const Equation& equation) : in_(in), equation_(equation) {
    for (size_t i = 0; i < in.size(); ++i) {
      // A sum of narrow integers wraps alike in 32 bits.
      const bool widens = in.size() > 1 && !IsFloat(in[i].dtype()) && SizeOf(in[i].dtype()) < 4;
      operands_.push_back(
          Simplified(widens ? Cast(in[i], DType::kInt32) : in[i], equation.inputs[i]));
    }
  }

  Value Result() && {
    for (size_t i = 0; i < operands_.size(); ++i)
      operands_[i] = Summed(operands_[i], Needed(operands_[i].labels, i, i));
    while (operands_.size() > 1 && in_.ok()) {
      const auto [first, second] = PairWithLeastResult();
      operands_[first] = Product(first, second);
      operands_.erase(operands_.begin() + second);
    }
    const auto& [value, labels] = operands_.front();
    if (!in_.ok()) return value;
    const Value result = Arrange(value, labels, equation_.output);
    return IsFloat(result.dtype()) ? result : Cast(result, in_[0].dtype());
  }

 private:
  // Those of `labels` that the output has, or an operand other than these two.
  std::string Needed(const std::string& labels, size_t first, size_t second) const {
    std::string others = equation_.output;
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (i != first && i != second) others += operands_[i].labels;
    }
    return Those(Distinct(others), [&](char label) { return Has(labels, label); });
  }

  std::string Kept(size_t first, size_t second) const {
    return Needed(operands_[first].labels + operands_[second].labels, first, second);
  }

  static Operand Summed(const Operand& x, const std::string& kept) {
    AxisSet axes;
    for (size_t axis = 0; axis < x.labels.size(); ++axis) axes[axis] = !Has(kept, x.labels[axis]);
    if (axes.none()) return x;
    return {Squeeze(ReduceSum(x.value, axes), axes),
            Those(x.labels, [&](char label) { return Has(kept, label); })};
  }

  std::pair<size_t, size_t> PairWithLeastResult() const {
    std::pair<size_t, size_t> best{0, 1};
    std::optional<double> least;
    for (size_t second = 1; second < operands_.size(); ++second) {
      for (size_t first = 0; first < second; ++first) {
        double elements = 1;
        for (char label : Kept(first, second))
          elements *= static_cast<double>(equation_.sizes.at(label));
        if (least && *least <= elements) continue;
        least = elements;
        best = {first, second};
      }
    }
    return best;
  }

  Operand Product(size_t first, size_t second) const {
    Operand a = operands_[first];
    Operand b = operands_[second];
    const std::string kept = Kept(first, second);
    if (!kept.empty() && !Has(b.labels, kept.back())) std::swap(a, b);
    const auto lacks = [&](const Operand& x) {
      return Those(kept, [&](char label) { return !Has(x.labels, label); });
    };
    const std::string summed = Those(a.labels, [&](char label) { return !Has(kept, label); });
    const std::string own = lacks(b) + lacks(a);
    // Only where the two have rows or columns of their own can the cube unit use a factor twice.
    const bool contracts = !summed.empty() && !own.empty();
    const std::string order =
        contracts ? Those(kept, [&](char label) { return !Has(own, label); }) + own : kept;
    const std::string all = order + summed;
    if (!in_.Require(all.size() <= AxisSet().size(), "a product of two operands would have ",
                     all.size(), " axes, and the limit is ", AxisSet().size())) {
      return a;
    }
    const Value left = Arrange(a.value, a.labels, all);
    const Value right = Arrange(b.value, b.labels, all);
    if (contracts) return {Contract(left, right, AxisRange(order.size(), all.size())), order};
    const Operand product{left * right, all};
    return in_.ok() ? Summed(product, order) : a;
  }

  const Arguments& in_;
  const Equation& equation_;
  std::vector<Operand> operands_;
};

Results Einsum(const Arguments& in) {
  in.Require(in.size() <= kMostOperands, "got ", in.size(), " inputs, but takes at most ",
             kMostOperands);
  const Equation equation = Parser(in).Parse();
  return in.ok() ? Results{Evaluator(in, equation).Result()} : Results();
}

}  // namespace

std::vector<Operator> EinsumOperators() {
  return {{.name = "Einsum",
           .summary = "Sums of products in Einstein's notation, such as \"bij,bjk->bik\".",
           .inputs = {{"Inputs", kNumbers, Presence::kVariadic}},
           .outputs = {"Output"},
           .attributes = {{"equation", AttributeType::kString}},
           .define = Einsum,
           .layouts = Layouts::kRearranging}};
}

}  // namespace opkiln
