#include "kernels/explain/graphviz.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "kernels/tensor/byte_size.h"

namespace opkiln {
namespace {

// Graphviz reads both backslashes and HTML's entities in a label. Each line is a string of its own,
// since it refuses long ones.
std::string Label(const std::vector<std::string>& lines, absl::string_view line_end = "\\n") {
  std::string label = "label=";
  for (const std::string& line : lines) {
    absl::StrAppend(&label, &line == lines.data() ? "\"" : " + \"",
                    absl::StrReplaceAll(line, {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}}),
                    line_end, "\"");
  }
  return label;
}

class Drawing {
 public:
  explicit Drawing(const KernelMap& map) : map_(map) {
    for (const KernelMap::Port& input : map.inputs) AddInput(input);
    for (size_t i = 0; i < map.kernels.size(); ++i) AddKernel(i);
    for (size_t i = 0; i < map.outputs.size(); ++i) AddOutput(i);
  }

  std::string Text() const {
    return absl::StrCat("digraph plan {\n  node [fontname=monospace fontsize=10];\n",
                        "  edge [fontname=monospace fontsize=9];\n", body_, "}\n");
  }

 private:
  void AddPort(const std::string& id, const KernelMap::Port& port) {
    absl::StrAppend(&body_, "  ", id, " [", Label({port.name, ToString(port.desc)}),
                    port.is_weight ? " shape=note color=gray50" : "", "];\n");
  }

  void AddInput(const KernelMap::Port& input) {
    const std::string id = absl::StrCat("input", input.buffer);
    AddPort(id, input);
    writers_[input.buffer].push_back(id);
  }

  void AddKernel(size_t index) {
    const KernelSummary& kernel = map_.kernels[index];
    const std::string id = absl::StrCat("kernel", index);
    std::vector<std::string> lines{
        absl::StrCat("kernel ", index, kernel.runs_once ? ", in the first call only" : "")};
    lines.insert(lines.end(), kernel.nodes.begin(), kernel.nodes.end());
    absl::StrAppend(&body_, "  ", id, " [", Label(lines, "\\l"), " shape=box",
                    kernel.runs_once ? " style=dashed" : "", "];\n");
    for (int buffer : kernel.reads) AddArrows(buffer, id);
    for (int buffer : kernel.writes) writers_[buffer].push_back(id);
  }

  void AddOutput(size_t index) {
    const std::string id = absl::StrCat("output", index);
    AddPort(id, map_.outputs[index]);
    AddArrows(map_.outputs[index].buffer, id);
  }

  void AddArrows(int buffer, const std::string& reader) {
    for (const std::string& writer : writers_[buffer]) {
      absl::StrAppend(&body_, "  ", writer, " -> ", reader, " [",
                      Label({FormatBytes(map_.buffer_bytes[buffer])}), "];\n");
    }
  }

  const KernelMap& map_;
  std::map<int, std::vector<std::string>> writers_;  // Of each buffer, so far.
  std::string body_;
};

}  // namespace

std::string PrintGraphviz(const KernelMap& map) { return Drawing(map).Text(); }

}  // namespace opkiln
