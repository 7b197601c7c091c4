// The inverse of cutting an image into windows, as vector work.
#pragma once

#include <optional>

#include "kernels/ops/sliding.h"

namespace opkiln {

// Adds windows [planes, taps…, places…] into images [planes, sizes…], in the order of their taps.
//
// With a stride s, pixel i × s + r gets only the taps r, r + s, … of the windows i, i − 1, …. So
// each of those few is a view of the padded windows, and their sum needs no scatter. None where
// that would take many views or much padding, or an axis has both a stride and a dilation.
std::optional<dsl::Value> OverlapAdd(const Sliding& sliding, dsl::Value windows);

}  // namespace opkiln
