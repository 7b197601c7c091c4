// Keeps the memory of a parsed message in proportion to its size.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/zero_copy_stream.h"

namespace opkiln {

// Fails if a message of this type and size would take far more memory parsed than it does on the
// wire, as one of millions of empty fields would. It builds nothing. Beside their contents, the
// fields may take 16 MiB, and `growth` times the message's size.
absl::Status CheckFields(google::protobuf::io::ZeroCopyInputStream& message, int64_t size,
                         const google::protobuf::Descriptor& type, int growth = 4);

// Whether a message is too short to fail that check.
bool IsTooShortToCheck(int64_t size);

}  // namespace opkiln
