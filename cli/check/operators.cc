#include "cli/check/operators.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli::check {
namespace {

using Kind = Invocation::Kind;

// Ascend calls one operator AddCustom in a case, and add_custom in its source.
bool SameName(absl::string_view a, absl::string_view b) {
  const auto bare = [](absl::string_view name) {
    return absl::StrReplaceAll(absl::StripAsciiWhitespace(name), {{"_", ""}});
  };
  return absl::EqualsIgnoreCase(bare(a), bare(b));
}

void UseCanonicalName(std::string& attribute, const OperatorInfo& op) {
  for (const AttributeInfo& known : op.attrs) {
    if (SameName(attribute, known.name)) attribute = known.name;
  }
  for (const ArgumentInfo& input : op.inputs) {
    if (SameName(attribute, input.attribute)) attribute = input.attribute;
  }
}

}  // namespace

absl::StatusOr<Operators> Operators::List(const Client& client, PythonHost& python) {
  Operators operators(client, python);
  ASSIGN_OR_RETURN(operators.python_names_, python.ListOperators());
  ASSIGN_OR_RETURN(operators.served_, client.ListOperators());
  return operators;
}

absl::Status Operators::Resolve(Invocation& invocation, bool prefers_python) const {
  const auto matches = [&](const std::string& name) { return SameName(name, invocation.op); };
  const auto in_python = std::ranges::find_if(python_names_, matches);
  const auto served = std::ranges::find_if(served_, matches, &OperatorInfo::name);
  if (in_python != python_names_.end() && (prefers_python || served == served_.end())) {
    invocation.op = *in_python;
    invocation.kind = Kind::kPython;
    return absl::OkStatus();
  }
  if (served != served_.end()) {
    invocation.op = served->name;
    invocation.kind = served->family == "Plugins" ? Kind::kPlugin : Kind::kBuiltIn;
    for (CaseAttribute& attribute : invocation.attributes)
      UseCanonicalName(attribute.name, *served);
    return absl::OkStatus();
  }
  // The server knows its named graphs too, and suggests near names.
  absl::Status found = client_.GetOperator(invocation.op).status();
  if (found.ok() || python_names_.empty()) return found;
  return {found.code(), absl::StrCat(found.message(), " (--operators has ",
                                     absl::StrJoin(python_names_, ", "), ")")};
}

absl::Status Operators::Resolve(Case& each) const {
  RETURN_IF_ERROR(WithContext("op", Resolve(each.subject, /*prefers_python=*/true)));
  if (each.expect) return WithContext("calc_expect_func_file", python_->Find(*each.expect));
  if (each.reference) {
    RETURN_IF_ERROR(WithContext("reference", Resolve(*each.reference, /*prefers_python=*/false)));
  }
  const auto is_given = [](const CaseTensor& output) { return output.value.has_value(); };
  if (each.exact().kind != Kind::kPlugin || std::ranges::all_of(each.outputs, is_given)) {
    return absl::OkStatus();
  }
  return InvalidArgument("reference: the plugin ", each.exact().op,
                         " runs only on the sim engine, so name a built-in that gives the exact "
                         "answer, here or with --reference, or give each output a value, or name a "
                         "calc_expect_func_file");
}

absl::StatusOr<Result> Operators::Run(const Invocation& invocation, const Case& each,
                                      Call call) const {
  call.outputs = static_cast<int>(each.outputs.size());
  if (invocation.kind == Kind::kBuiltIn) call.out_dtype = each.outputs.front().desc.dtype;
  if (invocation.kind != Kind::kPython) {
    call.op = invocation.op;
    for (const CaseAttribute& given : invocation.attributes) call.attrs[given.name] = given.value;
    return client_.Execute(std::move(call));
  }
  ASSIGN_OR_RETURN(const PythonHost::Traced traced,
                   python_->Trace(invocation, each, call.soc, call.engine));
  call.graph = traced.graph;
  std::erase_if(call.inputs, [](const std::optional<Tensor>& input) { return !input; });
  for (std::optional<Tensor>& input : call.inputs) {
    if (traced.takes_stored) input->desc = {input->desc.dtype, input->desc.shape};
  }
  absl::StatusOr<Result> result = client_.Execute(std::move(call));
  for (const auto& [node, place] : traced.places) {
    if (absl::StrContains(result.status().message(), Quote(node)))
      return WithContext(place, result.status());
  }
  return result;
}

}  // namespace opkiln::cli::check
