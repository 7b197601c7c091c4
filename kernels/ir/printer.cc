#include "kernels/ir/printer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/tensor/byte_size.h"

namespace opkiln {
namespace {

std::string Print(const Graph::Edge& edge) {
  return edge.node ? absl::StrCat("n", *edge.node, ".", edge.index)
                   : absl::StrCat("in", edge.index);
}

std::string Print(const std::optional<Graph::Edge>& edge) { return edge ? Print(*edge) : "none"; }

template <typename Edges>
std::string PrintEdges(const Edges& edges) {
  return absl::StrJoin(edges, ", ", [](std::string* out, const auto& e) { *out += Print(e); });
}

// Joins the many short parts of one line. Each new shape of a call prints its routines, and growing
// a string part by part would take a fifth of its planning.
class Line {
 public:
  // The parts are the IR's own names and numbers, so they always fit.
  template <typename... Parts>
  void Add(const Parts&... parts) {
    (Append(parts), ...);
  }
  absl::string_view text() const { return {bytes_.data(), size_}; }

 private:
  void Append(absl::string_view part) {
    size_ += part.copy(bytes_.data() + size_, bytes_.size() - size_);
  }
  void Append(int64_t number) {
    char* const start = bytes_.data();
    size_ = std::to_chars(start + size_, start + bytes_.size(), number).ptr - start;
  }

  std::array<char, 256> bytes_;
  size_t size_ = 0;
};

// "%2 = add %0 %1"
void AddExpr(size_t id, const Expr& expr, Line& line) {
  line.Add("%", id, " = ", TraitsOf(expr.primitive).name);
  if (expr.primitive == Primitive::kReduce || expr.primitive == Primitive::kScatter) {
    line.Add("_", TraitsOf(expr.combiner).name);
  }
  for (int operand : expr.operands) line.Add(" %", operand);
}

void AppendExpr(size_t id, const Expr& expr, std::string& text) {
  Line line;
  AddExpr(id, expr, line);
  absl::StrAppend(&text, line.text());
}

// "[6,1]+2"
std::string Print(const Window& window) {
  return absl::StrCat(ToString(window.strides), window.offset < 0 ? "" : "+", window.offset);
}

std::string Print(const CubeForm& form) {
  constexpr std::array kExtras{", is_finite", ", is_exact", ", scales", ", zeros", ", reach"};
  constexpr std::array kStagings{"", ", decoded first", ", turned first"};
  std::string text;
  if (const std::optional<Codes>& codes = form.codes) {
    absl::StrAppend(&text, ", of ", codes->is_signed ? "int" : "uint", codes->bits, " less ",
                    codes->zero, " as ", Name(codes->dtype));
  }
  for (Extra extra : form.extras) text += kExtras[static_cast<size_t>(extra)];
  return text + kStagings[static_cast<size_t>(form.staging)];
}

std::string Print(const Contraction& sum) {
  const std::string right =
      sum.layout ? absl::StrCat(sum.layout->term_stride, ", blocks at ", sum.layout->block_stride)
                 : ToString(sum.right_strides);
  return absl::StrCat("terms ", ToString(sum.terms), " at ", ToString(sum.left_strides), " and ",
                      right, sum.margins ? ", less its margins" : "", Print(sum.form));
}

void AppendDetails(const Stage& stage, std::string& text) {
  if (stage.primitive == Primitive::kLoad) absl::StrAppend(&text, " in", stage.slot);
  if (stage.primitive == Primitive::kScalar) absl::StrAppend(&text, " ", ToString(stage.value));
  if (stage.source) absl::StrAppend(&text, " of %", *stage.source);
  if (!stage.window.strides.empty()) absl::StrAppend(&text, " at ", Print(stage.window));
  for (const Stage::Piece& piece : stage.pieces) {
    absl::StrAppend(&text, " (%", piece.stage, " at ", Print(piece.window), ")");
  }
  Shape axes;
  for (int axis = 0; axis < std::ssize(stage.axes); ++axis) {
    if (stage.axes[axis]) axes.push_back(axis);
  }
  if (!axes.empty()) absl::StrAppend(&text, " axes=", ToString(axes));
  if (stage.segment != 0) absl::StrAppend(&text, " segment=", stage.segment);
  if (stage.contraction) absl::StrAppend(&text, " of ", Print(*stage.contraction));
}

// The part of the loop that an access covers.
TensorDesc Covered(const Access& access, const Loop& loop) {
  TensorDesc desc{access.dtype, loop.extents};
  for (size_t axis = 0; axis < desc.shape.size(); ++axis) {
    if (access.strides[axis] == 0) desc.shape[axis] = 1;
  }
  return desc;
}

std::string Print(const Access& access, const Loop& loop) {
  const TensorDesc covered = Covered(access, loop);
  const bool is_dense =
      Window::Dense(covered.shape).Broadcast(covered.shape, covered.shape.size()) == access;
  return absl::StrCat(access.buffer ? absl::StrCat(" buffer", *access.buffer) : "",
                      is_dense ? "" : " at " + Print(access), " : ", ToString(covered));
}

absl::string_view Name(Schedule schedule) {
  constexpr std::array kNames{"map",  "transpose",   "column reduce", "column scan", "scatter",
                              "cube", "matrix cube", "row reduce",    "row scan",    "sort"};
  return kNames[static_cast<size_t>(schedule)];
}

void AddWalk(Routine::Walk walk, Line& line) {
  constexpr std::array kPaces{"", " strided", " crosswise"};
  line.Add("[row", walk.along_steps ? ",step" : "", walk.along_columns ? ",column" : "", "]",
           kPaces[static_cast<size_t>(walk.pace)]);
}

}  // namespace

std::string Print(const LoopNest::Size& size) {
  return absl::StrCat(size.rows, " rows x ", size.steps, " steps x ", size.columns, " columns");
}

std::string Print(const Graph& graph) {
  std::string text;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    absl::StrAppend(&text, "in", i, " : ", ToString(graph.inputs[i].desc), "\n");
  }
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Graph::Node& node = graph.nodes[i];
    absl::StrAppend(&text, "n", i, " = ", node.op, "(", PrintEdges(node.inputs), ")");
    for (const auto& [name, value] : node.attributes) {
      absl::StrAppend(&text, " ", name, "=", ToString(value).substr(0, 200));
    }
    if (node.out_dtype) absl::StrAppend(&text, " out_dtype=", Name(*node.out_dtype));
    text += node.is_inserted ? " (inserted)\n" : "\n";
  }
  if (graph.outputs.empty()) return text;
  return absl::StrCat(text, "return ", PrintEdges(graph.outputs), "\n");
}

std::string Print(const Program& program) {
  std::string text;
  for (size_t id = 0; id < program.stages.size(); ++id) {
    const Stage& stage = program.stages[id];
    AppendExpr(id, stage, text);
    AppendDetails(stage, text);
    absl::StrAppend(&text, " : ", ToString(stage.desc()), "\n");
  }
  return absl::StrCat(text, "return %", absl::StrJoin(program.outputs, ", %"), "\n");
}

std::string Print(const Kernel& kernel) {
  const Loop& loop = kernel.loop;
  std::string text = absl::StrCat("kernel over ", ToString(loop.extents));
  if (loop.has_steps()) {
    absl::StrAppend(&text, ", with a ", TraitsOf(*loop.sweep).name, " along axis ",
                    loop.swept_begin);
  }
  if (loop.swept_end > loop.swept_begin + 1) absl::StrAppend(&text, " to ", loop.swept_end - 1);
  if (loop.segment != 0) absl::StrAppend(&text, " in segments of ", loop.segment);
  if (loop.contraction) absl::StrAppend(&text, ", with ", Print(*loop.contraction));
  for (size_t id = 0; id < kernel.exprs.size(); ++id) {
    const Expr& expr = kernel.exprs[id];
    text += "\n  ";
    AppendExpr(id, expr, text);
    if (expr.has_access()) {
      text += Print(kernel.accesses[expr.slot], loop);
      continue;
    }
    if (expr.primitive == Primitive::kScalar) {
      const auto* bytes = reinterpret_cast<const std::byte*>(&kernel.scalars[expr.slot]);
      absl::StrAppend(&text, " ", ToString(LoadNumber(expr.dtype, bytes)));
    }
    absl::StrAppend(&text, " : ", Name(expr.dtype));
  }
  return text + "\n";
}

std::string Print(const Routine& routine) {
  constexpr size_t kUsualLineBytes = 36;
  std::string text;
  text.reserve(kUsualLineBytes * (routine.exprs.size() + routine.walks.size()));
  absl::StrAppend(&text, Name(routine.schedule), Print(routine.cube),
                  routine.has_checkpoints ? ", with checkpoints\n" : "\n");
  for (size_t id = 0; id < routine.exprs.size(); ++id) {
    const Expr& expr = routine.exprs[id];
    Line line;
    line.Add("  ");
    AddExpr(id, expr, line);
    if (expr.primitive == Primitive::kScalar) line.Add(" #", expr.slot);
    if (expr.has_access()) {
      line.Add(" @", expr.slot);
      AddWalk(routine.walks[expr.slot], line);
    }
    line.Add(" : ", Name(expr.dtype),
             std::ranges::count(routine.saved, id) > 0 ? " (saved)\n" : "\n");
    text.append(line.text().data(), line.text().size());
  }
  return text;
}

std::string PrintMemory(const BufferAssignment& memory) {
  std::vector<bool> is_prepared(memory.buffers.size());
  for (const auto& preparation : memory.preparations) is_prepared[preparation.buffer] = true;
  std::string text;
  for (int i = 0; i < std::ssize(memory.buffers); ++i) {
    const BufferAssignment::Storage& buffer = memory.buffers[i];
    absl::StrAppend(&text, "buffer", i, " : ", FormatBytes(buffer.bytes));
    if (i < memory.inputs) absl::StrAppend(&text, ", input ", i);
    if (buffer.contents) text += ", constant";
    if (buffer.rows) text += ", never whole: a tile holds its own rows";
    if (is_prepared[i]) text += ", made once";
    if (buffer.arena_offset) absl::StrAppend(&text, ", at ", *buffer.arena_offset, " in the arena");
    text += "\n";
  }
  for (const BufferAssignment::Output& output : memory.outputs) {
    absl::StrAppend(&text, "return buffer", output.buffer, " : ", ToString(output.desc), "\n");
  }
  return text;
}

}  // namespace opkiln
