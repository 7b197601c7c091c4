#include "cli/plugin/source.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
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
  std::string text = "#include \"kernel_operator.h\"\n";
  for (const auto* tensors : {&spec.inputs, &spec.outputs}) {
    for (const Spec::Tensor& tensor : *tensors) {
      absl::SubstituteAndAppend(&text, "#ifndef DTYPE_$0\n#define DTYPE_$0 $1\n#endif\n",
                                absl::AsciiStrToUpper(tensor.name), TypeOf(tensor.dtypes[variant]));
    }
  }
  const std::string name = spec.tiling_struct.empty() ? "OpkilnTilingFields" : spec.tiling_struct;
  absl::StrAppend(&text, "struct ", name, " {");
  for (const Spec::Field& field : spec.tiling) {
    absl::StrAppend(&text, TypeOf(field.dtype), " ", field.name,
                    field.is_array ? absl::StrCat("[", field.values.size(), "]") : "", ";");
  }
  absl::SubstituteAndAppend(&text,
                            "};\nusing OpkilnTilingData = $0;\n"
                            "namespace opkiln_ascendc { constexpr size_t kTilingBytes = $1; }",
                            name, spec.tiling_bytes);
  return text;
}

std::string Assertion(const std::string& condition, const std::string& message) {
  return absl::StrCat("static_assert(", condition, ", ", Literal(message), ");");
}

std::string EntryChecks(const Spec& spec) {
  std::vector<std::string> addresses;
  for (const auto* tensors : {&spec.inputs, &spec.outputs}) {
    for (const Spec::Tensor& tensor : *tensors) addresses.push_back(tensor.name);
  }
  const bool has_tiling = !spec.tiling.empty();
  if (spec.workspace) addresses.emplace_back("the workspace");
  if (has_tiling) addresses.emplace_back("the tiling data");
  // Tiling data may come as a struct. Its address may follow a workspace that the spec leaves out.
  const std::string taken =
      has_tiling ? "Entry::kAddresses + Entry::kStructs" : "Entry::kAddresses";
  std::string text = Assertion(absl::Substitute("$0 == $1 || ($2 && $0 == $1 + 1)", taken,
                                                addresses.size(), has_tiling && !spec.workspace),
                               absl::Substitute("$0 must take $1 addresses: $2", spec.entry,
                                                addresses.size(), absl::StrJoin(addresses, ", ")));
  text += Assertion(
      absl::StrCat("Entry::kStructs == 0 || (Entry::kStructs == 1 && Entry::kStructBytes == ",
                   spec.tiling_bytes, ")"),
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

// Where the literal that starts at `quote` ends.
size_t EndOfLiteral(const std::string& text, size_t quote) {
  size_t at = quote + 1;
  while (at < text.size() && text[at] != text[quote] && text[at] != '\n')
    at += text[at] == '\\' ? 2 : 1;
  return at;
}

}  // namespace

std::string WrapKernel(const SourceFile& kernel, const Spec& spec, absl::string_view spec_path,
                       size_t variant) {
  // The caller is one line, so that the compiler blames every error in it on the spec's first line.
  const std::string caller = absl::Substitute(
      "namespace opkiln_entry { constexpr auto kEntry = &::$0; "
      "using Entry = opkiln_ascendc::Signature<std::remove_const_t<decltype(kEntry)>>; $1 "
      "void Run(const opkiln_ascendc::Host* host, void* const* addresses, const uint64_t* scalars) "
      "{"
      "opkiln_ascendc::host = host; Entry::Call(kEntry, $2, $3, addresses, scalars); } } "
      "extern \"C\" __attribute__((visibility(\"default\"))) const opkiln_ascendc::Kernel $4 = "
      "{{$5, $6}, opkiln_entry::Run};\n",
      spec.entry, EntryChecks(spec), spec.inputs.size() + spec.outputs.size(),
      spec.workspace.has_value(), opkiln_ascendc::kKernelSymbol, Literal(kernel.path),
      LineOfEntry(kernel.text, spec.entry));
  return absl::StrCat(LineOneOf(spec_path), Definitions(spec, variant), LineOneOf(kernel.path),
                      kernel.text, "\n", LineOneOf(spec_path), caller);
}

std::string WithoutLaunches(std::string preprocessed) {
  std::string& text = preprocessed;
  for (size_t at = 0; (at = text.find_first_of("\"'<", at)) != std::string::npos; ++at) {
    if (text[at] != '<') {
      at = EndOfLiteral(text, at);
      continue;
    }
    const absl::string_view before = absl::string_view(text).substr(0, at);
    if (text.compare(at, 3, "<<<") != 0 || absl::EndsWith(before, "operator")) continue;
    const size_t close = text.find(">>>", at);
    if (close == std::string::npos) break;
    const size_t end = text.find_first_not_of('>', close);
    for (; at < std::min(end, text.size()); ++at) {
      // A line that starts with # tells the compiler where it is.
      if (text[at] == '#' && text[at - 1] == '\n')
        at = std::min(text.find('\n', at), text.size() - 1);
      if (text[at] != '\n') text[at] = ' ';
    }
    --at;
  }
  return preprocessed;
}

}  // namespace opkiln::cli
