// SHA-256.
#pragma once

#include <cstddef>
#include <string>

#include "absl/strings/string_view.h"
#include "kernels/tensor/buffer.h"

namespace opkiln {

inline constexpr size_t kDigestBytes = 32;

std::string Digest(absl::string_view bytes);
std::string Digest(const Buffer& bytes);

// Takes the same time wherever two digests differ.
bool SameDigest(absl::string_view a, absl::string_view b);

}  // namespace opkiln
