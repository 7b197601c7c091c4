// Keeps the memory of a parsed message in proportion to its size.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/zero_copy_stream.h"
#include "kernels/tensor/byte_size.h"

namespace opkiln {

struct FieldLimit {
  // Beside their contents, the fields may take this much, and `growth` times the message's size.
  int64_t bytes = 16 * kMiB;
  int growth = 4;
};

// The largest graph has this room for its fields, however short its names are.
inline constexpr FieldLimit kFieldsOfGraph{.bytes = 256 * kMiB};

// Fails if a message of this type and size would take far more memory parsed than it does on the
// wire, as one of millions of empty fields would. It builds nothing.
//
// With the default limit, reading a message takes at most 16 MiB plus 8 times its size, and
// planning with attributes at their limit up to 100 MiB more. Lists of integers are the exception,
// since one byte on the wire may stand for 8. A message's lists may decode to 256 MiB, and take 3
// times what they decode to.
absl::Status CheckFields(google::protobuf::io::ZeroCopyInputStream& message, int64_t size,
                         const google::protobuf::Descriptor& type, FieldLimit limit = {});

// Whether a message is too short to fail that check.
bool IsTooShortToCheck(int64_t size);

}  // namespace opkiln
