// An operator's op_host file, at the time of the build.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "cli/plugin/compiler.h"

namespace opkiln::cli {

struct BuiltHostCode {
  std::string library;
  // What its OpDef says, in the form of OP.json but for the entry. It is empty without one.
  std::string spec;
  // C++ that declares its tiling data for the kernel.
  std::string tiling_declarations;
};

// Compiles the file, and loads it to learn what it registers.
absl::StatusOr<BuiltHostCode> BuildHostCode(const Compiler& compiler, const std::string& path);

// The kernel's one __global__ function, or else `name` in lower case with underscores.
std::string GuessEntry(const std::string& kernel_text, const std::string& name);

}  // namespace opkiln::cli
