#include "kernels/flow/flow.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/lower/lowering.h"

namespace opkiln {
namespace {

template <typename Values>
std::string NamesOfValues(const Values& values) {
  return absl::StrJoin(values, ", ", [](std::string* out, std::optional<Flow::Read> read) {
    absl::StrAppend(out, read ? absl::StrCat("v", read->value) : "none");
  });
}

void PrintFlow(const Flow& flow, const std::string& indent, std::string& text) {
  for (const Flow::Step& step : flow.steps) {
    const std::string writes =
        absl::StrJoin(step.writes, ", ", [](std::string* out, std::optional<int> value) {
          absl::StrAppend(out, value ? absl::StrCat("v", *value) : "_");
        });
    absl::StrAppend(&text, indent, writes, " = ", step.segment ? "segment" : step.title, "(",
                    NamesOfValues(step.reads), ")\n");
    for (const Flow::Body& body : step.bodies) {
      absl::StrAppend(&text, indent, "  ", body.name, ":\n");
      PrintFlow(*body.flow, indent + "    ", text);
    }
    if (!step.segment) continue;
    for (const Graph::Node& node : step.segment->nodes) {
      absl::StrAppend(&text, indent, "  ", TitleOf(node), "\n");
    }
  }
  absl::StrAppend(&text, indent, "return ", NamesOfValues(flow.outputs), "\n");
}

}  // namespace

std::string Print(const Flow& flow) {
  std::string text;
  PrintFlow(flow, "", text);
  return text;
}

}  // namespace opkiln
