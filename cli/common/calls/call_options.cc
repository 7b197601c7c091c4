#include "cli/common/calls/call_options.h"

#include "cli/common/flags/flag_values.h"
#include "cli/common/tensors/literal.h"

namespace opkiln::cli {
namespace {

absl::Status AddAttribute(absl::string_view text, Attributes& attributes) {
  const size_t equals = text.find('=');
  if (equals == 0 || equals == absl::string_view::npos) {
    return InvalidArgument(Quote(text), " is not NAME=VALUE");
  }
  const std::string name(text.substr(0, equals));
  const absl::StatusOr<Attribute> value = ParseAttribute(text.substr(equals + 1));
  if (!value.ok()) return WithContext(Quote(name), value.status());
  if (!attributes.emplace(name, *value).second) return InvalidArgument(Quote(name), " comes twice");
  return absl::OkStatus();
}

absl::StatusOr<Format> ParsePlainFormat(absl::string_view text) {
  ASSIGN_OR_RETURN(const Format format, ParseFormat(text));
  if (!IsBlocked(format)) return format;
  return InvalidArgument(Name(format),
                         " needs each input's shape before blocking, so it goes in a ",
                         "suffix, as in 'x.npy:NC1HWC0:NHWC[1,4,5,3]'");
}

}  // namespace

Flag FormatFlag(CallOptions& options) {
  return {"format", "FORMAT", "Such as NHWC, of each input that has as many axes and names none",
          SetParsed(options.format, ParsePlainFormat)};
}

std::vector<Flag> WithCallFlags(std::vector<Flag> own, CallOptions& options) {
  Call& call = options.call;
  own.insert(
      own.end(),
      {{"dtype", "DTYPE", "Of literals that name none", SetParsed(options.dtype, ParseDType)},
       {"attr", "NAME=VALUE", "An attribute; repeat it for more",
        [&call](absl::string_view text) { return AddAttribute(text, call.attrs); }},
       WeightFlag(options.weights),
       {"soc", "NAME", "Such as Ascend910 (default: the server's)", SetText(call.soc)},
       {"engine", "NAME", "jit, the default, or sim, which follows the SoC and profiles",
        SetText(call.engine)},
       {"exact", "", "Turn off the faster methods that change a graph's bits", SetTrue(call.exact)},
       {"out-dtype", "DTYPE", "Of the first output", SetParsed(call.out_dtype, ParseDType)},
       {"outputs", "N", "How many, from the first (default: the required ones)",
        SetCount(call.outputs, 1, kMostCountedOutputs)},
       {"output-name", "NAME", "Of a graph: return this output; repeat it for more",
        [&call](absl::string_view name) {
          return SetText(call.output_names.emplace_back())(name);
        }}});
  return WithConnectionFlags(std::move(own), options.connection);
}

absl::StatusOr<Call> MakeCall(const Client& client, const Operands& operands,
                              const CallOptions& options, Descriptions descriptions) {
  if (operands.empty()) {
    return AsUsageError(InvalidArgument("the operator is missing; `opkiln ops` lists them"));
  }
  Call call = options.call;
  const GraphFileOptions file{.soc = call.soc,
                              .weights = options.weights,
                              .plugins = options.plugins,
                              .fills_weights = descriptions != Descriptions::kRefuse};
  ASSIGN_OR_RETURN(call.op, ResolveOperator(client, operands.front(), file));
  ASSIGN_OR_RETURN(const OperatorInfo op, client.GetOperator(call.op));
  ASSIGN_OR_RETURN(call.inputs, ReadInputs(absl::MakeSpan(operands).subspan(1), op,
                                           {options.dtype, descriptions, options.format}));
  return call;
}

}  // namespace opkiln::cli
