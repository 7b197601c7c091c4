// NumPy's .npy files. Two opaque bytes ("<V2") are bfloat16, as ml_dtypes saves it.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "opkiln/tensor.h"

namespace opkiln::cli {

// Reads versions 1 to 3 of the format, in C or Fortran order and in either byte order.
// Safe on untrusted bytes. The tensor may share them.
absl::StatusOr<Tensor> ParseNpy(Buffer bytes);

// The path "-" is standard input. The tensor may be read-only. Errors name the path.
absl::StatusOr<Tensor> ReadNpy(const std::string& path);

// The path "-" is standard output. A file is replaced atomically. Errors name the path.
absl::Status WriteNpy(const std::string& path, const Tensor& tensor);

}  // namespace opkiln::cli
