// The C++ text that a plugin is compiled from.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "service/plugin/spec.h"

namespace opkiln::cli {

struct SourceFile {
  std::string path;
  std::string text;
};

// The kernel, between what the spec defines for it and the code that calls its entry. That code
// checks the entry's parameters, and the compiler blames a mismatch on `spec_path`.
std::string WrapKernel(const SourceFile& kernel, const plugin::Spec& spec,
                       absl::string_view spec_path, absl::string_view tiling_declarations,
                       size_t variant);

// The operator's host code, and then the code that calls it.
std::string WrapHostCode(const SourceFile& host);

}  // namespace opkiln::cli
