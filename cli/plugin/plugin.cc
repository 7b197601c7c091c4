#include <iostream>
#include <memory>

#include "absl/strings/str_split.h"
#include "cli/commands.h"
#include "cli/common/flags/flag_values.h"
#include "cli/plugin/build.h"
#include "kernels/sim/findings.h"

namespace opkiln::cli {
namespace {

Setter PassOn(const char* flag, BuildOptions& options) {
  return [flag, &options](absl::string_view value) {
    if (value.empty()) return InvalidArgument("it is empty");
    options.preprocessor_flags.push_back(absl::StrCat(flag, value));
    return absl::OkStatus();
  };
}

Setter Allow(BuildOptions& options) {
  return [&options](absl::string_view kinds) {
    for (const absl::string_view kind : absl::StrSplit(kinds, ',')) {
      RETURN_IF_ERROR(sim::ParseFindingKind(kind).status());
      options.allowed.emplace_back(kind);
    }
    return absl::OkStatus();
  };
}

absl::Status CheckUsage(const Operands& operands, const BuildOptions& options) {
  if (operands.empty() || operands.front() != "build") {
    return InvalidArgument("the one action is build",
                           operands.empty() ? "" : ", not " + Quote(operands.front()));
  }
  if (operands.size() < 2) return InvalidArgument("name the kernel's source file");
  if (operands.size() > 2) return InvalidArgument("unexpected argument ", Quote(operands[2]));
  if (options.spec_path.empty() && options.host_path.empty())
    return InvalidArgument("--spec is required, or --host");
  if (options.folder.empty()) return InvalidArgument("-o is required");
  return absl::OkStatus();
}

absl::Status Build(const Operands& operands, BuildOptions options) {
  RETURN_IF_ERROR(AsUsageError(CheckUsage(operands, options)));
  options.kernel_path = operands[1];
  ASSIGN_OR_RETURN(const std::string path, BuildPlugin(options));
  std::cout << path << '\n';
  return absl::OkStatus();
}

}  // namespace

Command PluginCommand() {
  auto options = std::make_shared<BuildOptions>();
  return {
      .name = "plugin",
      .summary = "Build an Ascend C kernel into a plugin, for --plugin-dir.",
      .operands = "build KERNEL.cpp",
      .details =
          "The compiler is the one in CXX, or else c++. It prints the plugin's path.\n"
          "A failed build leaves the old plugin as it was.\n\n"
          "  opkiln plugin build add_custom.cpp --spec OP.json -o plugins\n"
          "  opkiln run AddCustom x.npy y.npy --plugin-dir plugins --stats",
      .flags = {{"spec", "FILE", "The kernel's OP.json; optional if --host registers an OpDef",
                 SetText(options->spec_path)},
                {"host", "FILE", "The operator's host code, whose TilingFunc launches the kernel",
                 SetText(options->host_path)},
                {"output", "DIR", "The folder to put the plugin in, made if need be",
                 SetText(options->folder), 'o'},
                {"include", "DIR", "Also look for headers there; may repeat",
                 PassOn("-I", *options), 'I'},
                {"define", "NAME[=VALUE]", "Define a macro; may repeat", PassOn("-D", *options),
                 'D'},
                {"no-auto-sync", "", "The device's compiler orders nothing by itself",
                 SetTrue(options->lacks_auto_sync)},
                {"allow", "KIND",
                 "Do not report this kind of finding, or several with commas; may repeat",
                 Allow(*options)}},
      .run = [options](const Operands& operands) { return Build(operands, *options); }};
}

}  // namespace opkiln::cli
