// Whole files, pipes and the standard streams, which the path "-" names.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/tensor/buffer.h"

namespace opkiln::cli {

// Gives the next `size` bytes, or fewer if they are the last. They may be read-only.
using ByteSource = std::function<absl::StatusOr<Buffer>(int64_t size)>;

// Gives slices of `bytes`.
ByteSource SourceOf(Buffer bytes);

// A regular file is mapped, so that reading it copies nothing.
absl::StatusOr<ByteSource> OpenForReading(const std::string& path);

// A regular file ends up with all of `parts` or as it was. A pipe or a device is written in place.
absl::Status WriteFile(const std::string& path, absl::Span<const Buffer> parts);

// Like WriteFile, for the bytes that `produce` passes to its sink. It fails if `produce` does.
using ByteSink = absl::FunctionRef<absl::Status(const Buffer&)>;
absl::Status WriteFileFrom(const std::string& path,
                           absl::FunctionRef<absl::Status(ByteSink)> produce);

// Like WriteFile, for text. An error names the path.
absl::Status WriteText(const std::string& path, std::string text);

// Makes its parents too.
absl::Status MakeFolder(const std::string& path);

}  // namespace opkiln::cli
