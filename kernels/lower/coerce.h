// Takes attributes in the forms that people give them.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/ops/operator.h"

namespace opkiln {

// The value in the one form that definitions read for this attribute. A number, a list of one and
// a small tensor stand for each other.
absl::StatusOr<Attribute> Coerce(const Attribute& given, const AttributeDef& def);

}  // namespace opkiln
