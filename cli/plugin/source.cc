#include "cli/plugin/source.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "cli/plugin/preprocessed.h"
#include "kernels/sim/ascendc/include/opkiln_ascendc/abi.h"

namespace opkiln::cli {
namespace {

using plugin::Spec;

std::string TypeOf(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return "bool";
    case DType::kFloat16:
      return "half";
    case DType::kFloat32:
      return "float";
    case DType::kFloat64:
      return "double";
    default:
      return absl::StrCat(Name(dtype), "_t");
  }
}

std::string Literal(absl::string_view text) {
  return absl::StrCat("\"", absl::CEscape(text), "\"");
}

std::string LineOneOf(absl::string_view path) {
  return absl::StrCat("\n#line 1 ", Literal(path), "\n");
}

// The first line that looks like the entry's definition. A macro may hide it.
int LineOfEntry(absl::string_view text, const std::string& entry) {
  int line = 0;
  for (const absl::string_view each : absl::StrSplit(text, '\n')) {
    ++line;
    if (absl::StrContains(each, entry + "(") || absl::StrContains(each, entry + " (")) return line;
  }
  return 1;
}

std::string Definitions(const Spec& spec, size_t variant) {
  std::string text;
  if (!spec.tiling.empty())
    absl::StrAppend(&text, "#define OPKILN_TILING_BYTES ", spec.tiling_bytes, "\n");
  text += "#include \"kernel_operator.h\"\n";
  for (const auto* tensors : {&spec.inputs, &spec.outputs}) {
    for (const Spec::Tensor& tensor : *tensors) {
      absl::SubstituteAndAppend(&text, "#ifndef DTYPE_$0\n#define DTYPE_$0 $1\n#endif\n",
                                absl::AsciiStrToUpper(tensor.name), TypeOf(tensor.dtypes[variant]));
    }
  }
  if (spec.tiling.empty()) return text;
  const std::string name = spec.tiling_struct.empty() ? "OpkilnTilingFields" : spec.tiling_struct;
  absl::StrAppend(&text, "struct ", name, " {");
  for (const Spec::Field& field : spec.tiling) {
    absl::StrAppend(&text, TypeOf(field.dtype), " ", field.name,
                    field.is_array ? absl::StrCat("[", field.values.size(), "]") : "", ";");
  }
  return absl::StrCat(text, "}; using OpkilnTilingData = ", name, ";");
}

std::string Assertion(const std::string& condition, const std::string& message) {
  return absl::StrCat("static_assert(", condition, ", ", Literal(message), ");");
}

// The names of the addresses that a plugin's `run` is given, in their order.
std::vector<std::string> AddressesOf(const Spec& spec) {
  std::vector<std::string> names;
  for (const auto* tensors : {&spec.inputs, &spec.outputs}) {
    for (const Spec::Tensor& tensor : *tensors) names.push_back(tensor.name);
  }
  names.insert(names.end(), {plugin::kWorkspace, plugin::kTiling});
  return names;
}

// The tensors that have pointers of their own, where the spec gives no order.
std::vector<std::string> DefaultPointers(const Spec& spec) {
  std::vector<std::string> names;
  for (const auto* tensors : {&spec.inputs, &spec.outputs}) {
    for (const Spec::Tensor& tensor : *tensors) {
      if (tensor.in_place.empty()) names.push_back(tensor.name);
    }
  }
  return names;
}

bool HasTiling(const Spec& spec) { return spec.has_host_code || !spec.tiling.empty(); }

// An expression for each pointer of the entry. There may be more than it takes.
std::string Pointers(const Spec& spec) {
  const std::vector<std::string> known = AddressesOf(spec);
  const auto address = [&](size_t index) { return absl::StrCat("given.addresses[", index, "]"); };
  std::vector<std::string> pointers =
      spec.arguments.empty() ? DefaultPointers(spec) : spec.arguments;
  for (std::string& name : pointers) {
    const auto found = std::ranges::find(known, name);
    name = found != known.end() ? address(found - known.begin()) : "nullptr";
  }
  if (spec.arguments.empty()) {
    // The tiling data's address may follow a workspace that the spec leaves out.
    pointers.push_back(absl::Substitute(
        "$0 && Entry::kAddresses == $1 && Entry::kStructs == 0 ? $2 : $3", !spec.workspace,
        pointers.size() + 1, address(known.size() - 1), address(known.size() - 2)));
    pointers.push_back(address(known.size() - 1));
  }
  return absl::StrJoin(pointers, ", ");
}

std::string PointerCheck(const Spec& spec) {
  std::vector<std::string> names = spec.arguments;
  std::string condition = absl::StrCat("Entry::kAddresses == ", names.size());
  if (names.empty()) {
    names = DefaultPointers(spec);
    if (spec.workspace) names.emplace_back("the workspace");
    if (HasTiling(spec)) names.emplace_back("the tiling data");
    // Tiling data may come as a struct.
    condition = absl::Substitute(
        "$0 == $1 || ($2 && $0 == $1 + 1)",
        HasTiling(spec) ? "Entry::kAddresses + Entry::kStructs" : "Entry::kAddresses", names.size(),
        HasTiling(spec) && !spec.workspace);
  }
  return Assertion(condition, absl::Substitute("$0 must take $1 addresses: $2", spec.entry,
                                               names.size(), absl::StrJoin(names, ", ")));
}

std::string EntryChecks(const Spec& spec) {
  std::string text = PointerCheck(spec);
  text += Assertion(
      absl::Substitute(
          "Entry::kStructs == 0 || (Entry::kStructs == 1 && ($0 || Entry::kStructBytes == $1))",
          spec.has_host_code, spec.tiling_bytes),
      absl::Substitute("a struct that $0 takes must be its tiling data, whose fields have $1 bytes",
                       spec.entry, spec.tiling_bytes));
  text +=
      Assertion(absl::StrCat("Entry::kScalars == ", spec.scalars.size()),
                absl::Substitute("$0 must take one number for each of the scalars, which are $1",
                                 spec.entry, spec.scalars.size()));
  for (size_t i = 0; i < spec.scalars.size(); ++i) {
    const std::string type = TypeOf(spec.scalars[i].dtype);
    text += Assertion(absl::Substitute("Entry::ScalarIs<$0>($1)", type, i),
                      absl::Substitute("$0 must take scalar $1 as $2", spec.entry, i, type));
  }
  return text;
}

}  // namespace

std::string WrapKernel(const SourceFile& kernel, const Spec& spec, absl::string_view spec_path,
                       absl::string_view tiling_declarations, size_t variant) {
  // The caller is one line, so that the compiler blames every error in it on the spec's first line.
  const std::string caller = absl::Substitute(
      "namespace opkiln_entry { using namespace opkiln_ascendc; constexpr auto kEntry = &::$0; "
      "constexpr Site kSite{$4, $5}; using Entry = "
      "Signature<std::remove_const_t<decltype(kEntry)>>; $1 "
      "void Run(Host* running, const void* arguments) { host = running; "
      "const auto& given = *static_cast<const PluginArguments*>(arguments); void* const pointers[] "
      "= {$2}; "
      "Entry::Call(kEntry, {pointers, given.scalars, given.tiling}, kSite); } } "
      "extern \"C\" __attribute__((visibility(\"default\"))) const opkiln_ascendc::Kernel $3 = "
      "{opkiln_entry::kSite, &opkiln_ascendc::traits, opkiln_entry::Run};\n",
      SymbolOf(spec.entry), EntryChecks(spec), Pointers(spec), opkiln_ascendc::kKernelSymbol,
      Literal(kernel.path), LineOfEntry(kernel.text, spec.entry));
  return absl::StrCat(LineOneOf(spec_path), Definitions(spec, variant), tiling_declarations,
                      LineOneOf(kernel.path), kernel.text, "\n", LineOneOf(spec_path), caller);
}

std::string WrapHostCode(const SourceFile& host) {
  return absl::StrCat(LineOneOf(host.path), host.text,
                      "\n#include \"opkiln_ascendc/host/entry.h\"\n");
}

}  // namespace opkiln::cli
