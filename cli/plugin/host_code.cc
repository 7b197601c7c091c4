#include "cli/plugin/host_code.h"

#include <dlfcn.h>

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "cli/plugin/source.h"
#include "kernels/sim/ascendc/include/opkiln_ascendc/tiling_abi.h"
#include "kernels/tensor/status.h"
#include "kernels/tensor/text_file.h"
#include "service/plugin/package.h"

namespace opkiln::cli {

absl::StatusOr<BuiltHostCode> BuildHostCode(const Compiler& compiler, const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  ASSIGN_OR_RETURN(const std::string library, compiler.Compile({path, WrapHostCode({path, text})}));
  void* const loaded = dlopen(library.c_str(), RTLD_NOW);
  const void* const symbol =
      loaded != nullptr ? dlsym(loaded, opkiln_ascendc::kHostSymbol) : nullptr;
  if (symbol == nullptr) return InvalidArgument(Quote(path), " cannot be loaded: ", dlerror());
  const auto& code = *static_cast<const opkiln_ascendc::HostCode*>(symbol);
  if (!code.has_tiling_function()) {
    return InvalidArgument(Quote(path),
                           " has no tiling function: name it TilingFunc, or give it to SetTiling");
  }
  BuiltHostCode built{.spec = code.describe_operator(),
                      .tiling_declarations = code.declare_tiling()};
  if (absl::StrContains(built.spec, R"("dynamic": true)")) {
    return InvalidArgument(
        Quote(path),
        " has a DYNAMIC input or output, and opkiln has no lists of tensors for plugins");
  }
  ASSIGN_OR_RETURN(built.library, plugin::ReadWholeFile(library));
  return built;
}

std::string GuessEntry(const std::string& kernel_text, const std::string& name) {
  std::set<std::string> entries;
  const std::vector<absl::string_view> parts = absl::StrSplit(kernel_text, "__global__");
  for (const absl::string_view part : absl::MakeSpan(parts).subspan(1)) {
    const absl::string_view head =
        absl::StripTrailingAsciiWhitespace(part.substr(0, part.find('(')));
    entries.emplace(head.substr(head.find_last_of(" \t\r\n") + 1));
  }
  if (entries.size() == 1) return *entries.begin();
  std::string entry;
  for (const char c : name) {
    if (absl::ascii_isupper(c) && !entry.empty()) entry += '_';
    entry += absl::ascii_tolower(c);
  }
  return entry;
}

}  // namespace opkiln::cli
