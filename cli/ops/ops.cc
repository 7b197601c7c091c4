#include <iostream>
#include <memory>

#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/common/calls/connection.h"
#include "cli/common/calls/json.h"
#include "cli/common/flags/flag_values.h"
#include "cli/common/io/text.h"
#include "cli/ops/operators_page.h"

namespace opkiln::cli {
namespace {

struct OpsOptions {
  bool json = false;
  bool markdown = false;
  ConnectionOptions connection;
};

std::string OperatorList(const std::vector<OperatorInfo>& operators) {
  Table rows{{"OPERATOR", "FAMILY", "COMPUTES"}};
  for (const OperatorInfo& op : operators) {
    // The sentences after the first give the edge cases.
    const size_t end = op.summary.find(". ");
    rows.push_back(
        {op.name, op.family, op.summary.substr(0, end == std::string::npos ? end : end + 1)});
  }
  return FormatTable(rows);
}

std::string Describe(const ArgumentInfo& argument) {
  std::vector<std::string> notes;
  if (!argument.dtypes.empty()) notes.push_back(absl::StrJoin(argument.dtypes, ", "));
  if (argument.sequence) notes.emplace_back("takes a sequence");
  if (argument.optional) notes.emplace_back("optional");
  if (argument.variadic) notes.emplace_back("may repeat");
  if (!argument.attribute.empty()) notes.push_back("may be the attribute " + argument.attribute);
  return absl::StrJoin(notes, "; ");
}

std::string Describe(const AttributeInfo& attr) {
  std::string text =
      attr.choices.empty() ? attr.type : "one of " + absl::StrJoin(attr.choices, ", ");
  if (!attr.default_value.empty()) return absl::StrCat(text, "; default ", attr.default_value);
  return text + (attr.optional ? "; optional" : "; required");
}

std::string FormatOperator(const OperatorInfo& op) {
  Table rows;
  for (const ArgumentInfo& input : op.inputs)
    rows.push_back({"input", input.name, Describe(input)});
  for (const ArgumentInfo& output : op.outputs) {
    rows.push_back({"output", output.name, Describe(output)});
  }
  for (const AttributeInfo& attr : op.attrs) {
    rows.push_back({"attribute", attr.name, Describe(attr)});
  }
  return absl::StrCat(op.name, ": ", op.summary, "\n\n", FormatTable(rows));
}

absl::Status Ops(const Operands& operands, const OpsOptions& options) {
  if (operands.size() > 1) {
    return AsUsageError(InvalidArgument("unexpected argument ", Quote(operands[1])));
  }
  if (options.markdown && (options.json || !operands.empty())) {
    return AsUsageError(InvalidArgument("--markdown takes neither a name nor --json"));
  }
  ASSIGN_OR_RETURN(const Connection connection, Connect(options.connection));
  if (options.json) {
    return operands.empty() ? PrintOperatorsAsJson(connection)
                            : PrintOperatorAsJson(connection, operands.front());
  }
  if (operands.empty()) {
    ASSIGN_OR_RETURN(const auto operators, connection.client.ListOperators());
    std::cout << (options.markdown ? OperatorsPage(operators) : OperatorList(operators));
  } else {
    ASSIGN_OR_RETURN(const OperatorInfo op, connection.client.GetOperator(operands.front()));
    std::cout << FormatOperator(op);
  }
  return absl::OkStatus();
}

}  // namespace

Command OpsCommand() {
  auto options = std::make_shared<OpsOptions>();
  return {
      .name = "ops",
      .summary = "List the operators, or describe one.",
      .operands = "[NAME]",
      .flags = WithConnectionFlags({{"json", "", "Print JSON", SetTrue(options->json)},
                                    {"markdown", "", "Print the reference page of all operators",
                                     SetTrue(options->markdown)}},
                                   options->connection),
      .run = [options](const Operands& operands) { return Ops(operands, *options); }};
}

}  // namespace opkiln::cli
