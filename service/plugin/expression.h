#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/soc/soc.h"
#include "service/plugin/formula.h"

namespace opkiln::plugin {

// What names mean in one call. A tensor's value is its shape.
struct Scope {
  const Soc* soc = nullptr;
  std::map<std::string, Value> values;
  std::map<std::string, DType> dtypes;
};

// An expression of OP.json, such as "min(cores, ceil_div(numel(x), 4096))".
// docs/ascend-reference.md gives the language.
struct Expression {
  static absl::StatusOr<Expression> Parse(absl::string_view text);

  std::string text;
  // The names that it uses as numbers or lists, and as tensors.
  std::set<std::string> values;
  std::set<std::string> tensors;
  // The scope must hold all of those.
  std::function<absl::StatusOr<Value>(const Scope&)> evaluate;
};

}  // namespace opkiln::plugin
