// Rewrites older versions of operators, and those without a built-in, in terms of the built-in
// ones.
#pragma once

#include <cstdint>

#include "absl/strings/string_view.h"
#include "service/onnx/draft.h"

namespace opkiln::onnx {

// It adds nodes that give the outputs of the rewrite's node, which has passed CheckSignature and
// has an output.
using Rule = void (*)(Rewrite&);

// Most older versions need no rule, and get null: they only lack some attribute or dtype, or have
// an attribute for what is now an input, and a built-in operator takes either.
Rule RuleFor(absl::string_view op, int64_t opset);

}  // namespace opkiln::onnx
