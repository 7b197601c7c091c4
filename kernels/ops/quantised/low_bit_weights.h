// Weights of under 8 bits.
#pragma once

#include "absl/strings/string_view.h"

namespace opkiln {

// Whether the operator widens such weights. No result of that is kept from one call to the next,
// since saving memory is what they are for.
bool UnpacksBits(absl::string_view op);

}  // namespace opkiln
