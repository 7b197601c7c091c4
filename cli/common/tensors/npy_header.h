// The Python dictionary that describes the array in a .npy file.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "kernels/tensor/shape.h"

namespace opkiln::cli {

struct NpyHeader {
  TensorDesc desc;
  bool big_endian = false;
  bool fortran_order = false;
};

// The description has passed Validate.
absl::StatusOr<NpyHeader> ParseNpyHeader(absl::string_view text);

// For little-endian elements in row-major order, without padding.
std::string FormatNpyHeader(const TensorDesc& desc);

}  // namespace opkiln::cli
