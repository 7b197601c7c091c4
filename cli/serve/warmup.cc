#include "cli/serve/warmup.h"

#include "absl/strings/match.h"
#include "cli/common/calls/call_options.h"
#include "cli/common/flags/command_line.h"
#include "cli/common/io/lines.h"
#include "cli/common/tensors/description.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli {
namespace {

absl::StatusOr<CallSpec> ParseCall(absl::string_view text) {
  CallOptions options;
  std::vector<Flag> flags = WithCallFlags({}, options);
  std::erase_if(flags, [](const Flag& flag) {
    return flag.name != "attr" && flag.name != "soc" && flag.name != "out-dtype" &&
           flag.name != "outputs" && flag.name != "engine";
  });
  ASSIGN_OR_RETURN(const std::vector<std::string> words, SplitWords(text));
  ASSIGN_OR_RETURN(const Operands operands, ParseArguments(flags, words));
  if (operands.empty()) return InvalidArgument("the operator is missing");
  CallSpec call{.op = operands.front(),
                .soc = options.call.soc,
                .attributes = options.call.attrs,
                .out_dtype = options.call.out_dtype,
                .outputs = options.call.outputs};
  ASSIGN_OR_RETURN(call.engine, ParseEngine(options.call.engine));
  for (const std::string& operand : absl::MakeSpan(operands).subspan(1)) {
    CallSpec::Input& input = call.inputs.emplace_back();
    if (absl::EqualsIgnoreCase(operand, "none")) continue;
    ASSIGN_OR_RETURN(input.desc, ParseDesc(operand));
  }
  return call;
}

}  // namespace

absl::StatusOr<std::vector<std::pair<std::string, CallSpec>>> ReadWarmup(absl::string_view path) {
  std::vector<std::pair<std::string, CallSpec>> calls;
  RETURN_IF_ERROR(ForEachLine(std::string(path), [&](const Line& line) -> absl::Status {
    ASSIGN_OR_RETURN(CallSpec call, ParseCall(line.text));
    calls.emplace_back(line.place, std::move(call));
    return absl::OkStatus();
  }));
  return calls;
}

}  // namespace opkiln::cli
