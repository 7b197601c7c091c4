#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "kernels/eval/evaluate.h"
#include "kernels/passes/passes.h"
#include "kernels/sim/engine/instruction_set.h"
#include "kernels/sim/engine/rules.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

using enum Primitive;
constexpr DType kHalf = DType::kFloat16;

// Whether its result is one of its operands, or as short as they are.
bool RoundsNothing(Primitive primitive) {
  constexpr std::array kAll{kMax,   kMin,  kMaxNumber, kAbs,   kNeg,   kCopySign,
                            kFloor, kCeil, kRint,      kTrunc, kSelect};
  return Compares(primitive) || std::ranges::count(kAll, primitive) > 0;
}

bool IsElementwise(Primitive primitive) { return primitive >= kCast && primitive != kCheckIndex; }

// Writes a kernel's expressions anew, each as the first of these that suits: a number, an earlier
// expression, one float16 instruction, itself, a rule's vector instructions, a scalar instruction.
class Legaliser {
 public:
  Legaliser(const VectorUnit& unit, std::vector<uint64_t>& scalars)
      : unit_(unit), scalars_(scalars) {}

  std::vector<Expr> Rewrite(std::vector<Expr> exprs) && {
    std::vector<int> renamed;
    for (Expr& expr : exprs) {
      for (int& operand : expr.operands) operand = renamed[operand];
      const sim::Rule recipe = sim::Recipe(expr, unit_);
      renamed.push_back(recipe ? Inline(recipe, expr) : Add(expr));
    }
    return WithoutUnused();
  }

 private:
  struct Entry {
    Expr expr;
    // What it was asked for as, if that took a rule.
    Expr meaning;
  };

  int Add(const Expr& expr) {
    if (!IsElementwise(expr.primitive)) return AddOther(expr);
    const int first = expr.operands.front();
    if (expr.primitive == kCast && DTypeOf(first) == expr.dtype) return first;
    if (std::ranges::all_of(expr.operands, [&](int id) { return IsScalar(id); })) return Fold(expr);
    if (const std::optional<int> same = FindSame(expr)) return *same;
    if (const std::optional<int> narrow = InFloat16(expr)) return *narrow;
    return AddByRule(expr);
  }

  int AddOther(const Expr& expr) {
    if (expr.primitive == kReduce || expr.primitive == kScan) return AddByRule(expr);
    const int id = Append(expr);
    // A caller's true may be any byte.
    const bool is_raw = expr.reads() && expr.dtype == DType::kBool;
    return is_raw ? Append({.primitive = kCast, .dtype = DType::kBool, .operands = {id}}) : id;
  }

  int AddByRule(const Expr& expr) {
    if (IsVector(expr)) return Append(expr);
    if (const sim::Rule rule = sim::ExactRule(expr, DTypeOf(expr.operands.back()))) {
      const size_t before = entries_.size();
      const int id = Inline(rule, expr);
      const auto is_vector = [&](const Entry& entry) { return IsVector(entry.expr); };
      if (std::all_of(entries_.begin() + before, entries_.end(), is_vector)) {
        if (std::cmp_greater_equal(id, before)) entries_[id].meaning = expr;
        return id;
      }
      entries_.resize(before);
    }
    return Append(expr);
  }

  int Inline(const sim::Rule& rule, const Expr& expr) {
    std::vector<DType> dtypes;
    for (int operand : expr.operands) dtypes.push_back(DTypeOf(operand));
    const dsl::Formula formula = dsl::Trace(dtypes, rule);
    std::vector<int> renamed;
    for (const Stage& stage : formula.stages) {
      Expr step = static_cast<const Expr&>(stage);
      step.origin = expr.origin;
      for (int& operand : step.operands) operand = renamed[operand];
      if (step.primitive == kLoad) {
        renamed.push_back(expr.operands[step.slot]);
      } else if (step.primitive == kScalar) {
        renamed.push_back(AddScalar(step.dtype));
        StoreNumber(stage.value, step.dtype, BytesOf(renamed.back())).IgnoreError();
      } else {
        renamed.push_back(Add(step));
      }
    }
    return renamed[formula.outputs.front()];
  }

  // A float32 operation on float16 values is one float16 instruction, if it rounds nothing or is
  // rounded to float16 at once.
  std::optional<int> InFloat16(const Expr& expr) {
    if (expr.primitive == kCast && expr.dtype == kHalf) {
      const int wide = expr.operands.front();
      if (DTypeOf(wide) != DType::kFloat32) return std::nullopt;
      return IsFloat16(wide) ? AsFloat16(wide) : Narrow(entries_[wide].meaning);
    }
    const std::optional<int> id = RoundsNothing(expr.primitive) ? Narrow(expr) : std::nullopt;
    return id ? std::optional(CastTo(expr.dtype, *id)) : std::nullopt;
  }

  std::optional<int> Narrow(Expr expr) {
    if (expr.primitive <= kBitcast || !sim::RunsOnVectorPipe(unit_, expr, kHalf)) return {};
    const auto values = absl::MakeSpan(expr.operands).subspan(expr.primitive == kSelect ? 1 : 0);
    if (!std::ranges::all_of(values, [&](int id) { return IsFloat16(id); })) return {};
    for (int& id : values) id = AsFloat16(id);
    if (!Compares(expr.primitive)) expr.dtype = kHalf;
    return Append(expr);
  }

  // Whether it is a float32 that holds only float16 values.
  bool IsFloat16(int id) {
    if (DTypeOf(id) != DType::kFloat32) return false;
    if (IsScalar(id)) {
      const double value = ToDouble(LoadNumber(DType::kFloat32, BytesOf(id)));
      return ToDouble(LoadNumber(kHalf, BytesOf(AsFloat16(id)))) == value;
    }
    const Expr& meaning = entries_[id].meaning;
    return meaning.primitive == kCast && Holds(kHalf, DTypeOf(meaning.operands.front()));
  }

  int AsFloat16(int id) {
    return CastTo(kHalf, IsScalar(id) ? id : entries_[id].meaning.operands.front());
  }

  int CastTo(DType dtype, int id) {
    return Add({kCast, dtype, {id}, 0, {}, entries_[id].expr.origin});
  }

  int Fold(const Expr& expr) {
    const int id = AddScalar(expr.dtype);
    std::vector<eval::Elements> operands;
    for (int operand : expr.operands) operands.push_back({DTypeOf(operand), BytesOf(operand)});
    eval::Evaluate(expr.primitive, expr.dtype, operands, BytesOf(id), 1);
    return id;
  }

  std::optional<int> FindSame(const Expr& expr) const {
    for (int id = std::ranges::max(expr.operands) + 1; id < std::ssize(entries_); ++id) {
      const Expr& other = entries_[id].meaning;
      const bool is_same = other.primitive == expr.primitive && other.dtype == expr.dtype &&
                           other.operands == expr.operands;
      if (is_same) return id;
    }
    return std::nullopt;
  }

  std::vector<Expr> WithoutUnused() const {
    std::vector<bool> used(entries_.size());
    for (size_t id = entries_.size(); id-- > 0;) {
      used[id] = used[id] || entries_[id].expr.has_access();
      if (!used[id]) continue;
      for (int operand : entries_[id].expr.operands) used[operand] = true;
    }
    std::vector<Expr> exprs;
    std::vector<int> renamed;
    for (size_t id = 0; id < entries_.size(); ++id) {
      renamed.push_back(static_cast<int>(exprs.size()));
      if (!used[id]) continue;
      for (int& operand : exprs.emplace_back(entries_[id].expr).operands)
        operand = renamed[operand];
    }
    return exprs;
  }

  int Append(const Expr& expr) {
    entries_.push_back({expr, expr});
    return static_cast<int>(entries_.size()) - 1;
  }

  int AddScalar(DType dtype) {
    scalars_.push_back(0);
    return Append({kScalar, dtype, {}, static_cast<int>(scalars_.size()) - 1});
  }

  bool IsVector(const Expr& expr) const {
    return expr.primitive == kScalar ||
           sim::RunsOnVectorPipe(unit_, expr, DTypeOf(expr.operands.back()));
  }
  DType DTypeOf(int id) const { return entries_[id].expr.dtype; }
  bool IsScalar(int id) const { return entries_[id].expr.primitive == kScalar; }
  std::byte* BytesOf(int scalar) {
    return reinterpret_cast<std::byte*>(&scalars_[entries_[scalar].expr.slot]);
  }

  const VectorUnit& unit_;
  std::vector<uint64_t>& scalars_;
  std::vector<Entry> entries_;
};

}  // namespace

absl::Status Legalise(Compilation& compilation) {
  for (Kernel& kernel : compilation.kernels) {
    RETURN_IF_ERROR(compilation.Checkpoint(std::ssize(kernel.exprs)));
    if (kernel.loop.contraction) continue;
    kernel.exprs =
        Legaliser(compilation.soc.vector_unit, kernel.scalars).Rewrite(std::move(kernel.exprs));
  }
  return absl::OkStatus();
}

}  // namespace opkiln
