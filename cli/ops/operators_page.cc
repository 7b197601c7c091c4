#include "cli/ops/operators_page.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "kernels/tensor/dtype.h"

namespace opkiln::cli {
namespace {

constexpr absl::string_view kIntroduction = R"(# Operators

<!-- Generated from the operators' definitions. To renew it, run ./dev docs. -->

Names, inputs, attributes and defaults are ONNX's, wherever ONNX has the operator.
[Numerics](numerics.md) says what results to count on, and [formats](formats.md) how tensors are laid
out. The column "Computes" also gives the edge cases, and `opkiln ops NAME` describes one operator.

| Notation | Meaning |
|---|---|
| `x?` | optional. A call returns the other outputs, and `outputs=N` asks for the first N |
| `x…` | any number of them |
| `(x)` | an input that is a sequence, or may be one |
| `x`† | an input that may also be given as an attribute: of that name, or of the one after † |
| `a`=1 | an attribute and its default. Without one, its type or its choices follow |
| float | float16, bfloat16, float32 and float64 |
| signed, unsigned, integer | int8 to int64, uint8 to uint64, and both |
| number, any | floats and integers, and those with bool |
)";

// "float, int8" in place of five names.
std::string Abbreviate(std::vector<std::string> dtypes) {
  const std::pair<absl::string_view, DTypeSet> groups[] = {
      {"any", kAllDTypes},     {"number", kNumbers},
      {"float", kFloats},      {"integer", kSignedInts | kUnsignedInts},
      {"signed", kSignedInts}, {"unsigned", kUnsignedInts}};
  std::vector<std::string> words;
  for (const auto& [word, group] : groups) {
    std::vector<std::string> rest = dtypes;
    for (DType dtype : group.List()) std::erase(rest, Name(dtype));
    if (rest.size() + group.List().size() != dtypes.size()) continue;
    words.emplace_back(word);
    dtypes = std::move(rest);
  }
  words.insert(words.end(), dtypes.begin(), dtypes.end());
  return absl::StrJoin(words, ", ");
}

// Neighbouring arguments with the same dtypes list them once: "`A`, `B`: number".
std::string Arguments(const std::vector<ArgumentInfo>& arguments) {
  std::string text;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ArgumentInfo& argument = arguments[i];
    absl::StrAppend(&text, "`", argument.sequence ? "(" + argument.name + ")" : argument.name,
                    argument.optional ? "?" : "", argument.variadic ? "…" : "",
                    argument.attribute.empty() ? "`" : "`†");
    if (!argument.attribute.empty() && argument.attribute != argument.name) {
      absl::StrAppend(&text, "`", argument.attribute, "`");
    }
    const bool is_last = i + 1 == arguments.size();
    if (!is_last && arguments[i + 1].dtypes == argument.dtypes) {
      text += ", ";
    } else if (!argument.dtypes.empty()) {
      absl::StrAppend(&text, ": ", Abbreviate(argument.dtypes), is_last ? "" : "; ");
    }
  }
  return text;
}

void AppendAttribute(std::string* out, const AttributeInfo& attr) {
  if (attr.default_value.empty()) {
    absl::StrAppend(out, "`", attr.name, attr.optional ? "?" : "", "` (",
                    attr.choices.empty() ? attr.type : absl::StrJoin(attr.choices, ", "), ")");
    return;
  }
  absl::StrAppend(out, "`", attr.name, "`=", attr.default_value);
  std::vector<std::string> others = attr.choices;
  std::erase(others, attr.default_value);
  if (!others.empty()) absl::StrAppend(out, " (or ", absl::StrJoin(others, ", "), ")");
}

std::string Escape(absl::string_view text) {
  return absl::StrReplaceAll(text, {{"|", "\\|"}, {"*", "\\*"}, {"<<", "\\<\\<"}});
}

}  // namespace

std::string OperatorsPage(const std::vector<OperatorInfo>& operators) {
  std::string page(kIntroduction);
  const std::string* family = nullptr;
  for (const OperatorInfo& op : operators) {
    if (family == nullptr || *family != op.family) {
      absl::StrAppend(&page, "\n## ", op.family,
                      "\n\n| Operator | Computes | Inputs | Outputs | Attributes |\n"
                      "|---|---|---|---|---|\n");
    }
    family = &op.family;
    absl::StrAppend(&page, "| ", op.name, " | ", Escape(op.summary), " | ", Arguments(op.inputs),
                    " | ", Arguments(op.outputs), " | ",
                    absl::StrJoin(op.attrs, ", ", AppendAttribute), " |\n");
  }
  return page;
}

}  // namespace opkiln::cli
