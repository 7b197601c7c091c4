// What this process may use, its control group's limits included.
#pragma once

#include <cstdint>
#include <filesystem>

#include "absl/status/status.h"

namespace opkiln {

// `root` is where /proc and /sys are.
int UsableCpus(const std::filesystem::path& root = "/");
int64_t UsableMemoryBytes(const std::filesystem::path& root = "/");

// Fails where a security policy forbids running generated code.
absl::Status CheckExecutableMemory();

}  // namespace opkiln
