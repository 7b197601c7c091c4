#include <iostream>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/common/calls/call_options.h"
#include "cli/common/flags/flag_values.h"
#include "cli/common/io/text.h"

namespace opkiln::cli {
namespace {

struct ExplainOptions : CallOptions {
  bool assembly = false;
  bool kernels = false;
  bool graphviz = false;
};

std::string Summarise(const Compilation& compilation) {
  std::vector<std::string> outputs(compilation.outputs.size(), "(a run decides)");
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (compilation.is_known[i]) outputs[i] = ToString(compilation.outputs[i]);
  }
  return FormatTable({{"outputs", absl::StrJoin(outputs, ", ")},
                      {"soc", compilation.stats.soc},
                      {"tiles", absl::StrCat(compilation.stats.tiles)},
                      {"memory", FormatBytes(compilation.memory_bytes)},
                      {"cache", compilation.stats.cache},
                      {"compile", FormatDuration(compilation.stats.compile_time)}});
}

absl::Status Explain(const Operands& operands, const ExplainOptions& options) {
  if (options.graphviz && (options.assembly || options.kernels)) {
    return AsUsageError(
        InvalidArgument("--graphviz prints nothing else, so it takes neither --asm nor --kernels"));
  }
  ASSIGN_OR_RETURN(const Connection connection, Connect(options.connection));
  ASSIGN_OR_RETURN(const Call call,
                   MakeCall(connection.client, operands, options, Descriptions::kLeaveEmpty));
  if (options.graphviz) {
    ASSIGN_OR_RETURN(const Compilation planned,
                     connection.client.Compile(call, {.plan_only = true, .graphviz = true}));
    std::cout << planned.graphviz;
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(
      const Compilation compilation,
      connection.client.Compile(call, {.explain = true, .assembly = options.assembly}));
  for (const Listing& listing : compilation.listings) {
    const bool is_pass =
        listing.title != "Flow" && listing.title != "Kernels" && listing.title != "Assembly";
    if (options.kernels && is_pass) continue;
    std::cout << "== " << listing.title << " ==\n"
              << absl::StripTrailingAsciiWhitespace(listing.text) << "\n\n";
  }
  std::cout << Summarise(compilation);
  return absl::OkStatus();
}

}  // namespace

Command ExplainCommand() {
  auto options = std::make_shared<ExplainOptions>();
  return {.name = "explain",
          .summary = "Compile a call, and show the program after each pass.",
          .operands = "OPERATOR INPUT...",
          .details =
              "The OPERATOR may be a graph, as for `run`. An INPUT is a dtype and a shape, or "
              "anything that\n`run` takes.\n"
              "A --weight may be a description too. Only the jit engine has assembly. A graph\n"
              "with control flow starts with a Flow listing, and has no drawing. With --target,\n"
              "this also warms that server's cache.\n"
              "\n"
              "  opkiln explain Less 'float16[4,3,1,5]' 'float16[1,1,2,1]' --soc Ascend910\n"
              "  opkiln explain net.kiln 'float32[1,3,224,224]' --graphviz | dot -Tsvg > net.svg",
          .flags = WithCallFlags(
              {{"asm", "", "Also show the kernels' assembly", SetTrue(options->assembly)},
               {"kernels", "", "Of a graph: show which nodes each kernel holds, and no passes",
                SetTrue(options->kernels)},
               {"graphviz", "", "Only draw the kernels, for Graphviz's dot",
                SetTrue(options->graphviz)},
               FormatFlag(*options),
               PluginFlag(options->plugins)},
              *options),
          .run = [options](const Operands& operands) { return Explain(operands, *options); }};
}

}  // namespace opkiln::cli
