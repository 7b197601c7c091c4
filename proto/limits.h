// The limit of the wire that both ends know, whatever the transport.
#pragma once

#include <cstdint>

#include "kernels/tensor/byte_size.h"

namespace opkiln::wire {

// The largest message that the server takes, and the largest unary response that it gives.
inline constexpr int64_t kMaxMessageBytes = 256 * kMiB;

}  // namespace opkiln::wire
