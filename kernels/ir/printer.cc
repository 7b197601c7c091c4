#include "kernels/ir/printer.h"

#include <algorithm>
#include <array>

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

// "%2 = add %0 %1"
void AppendExpr(size_t id, const Expr& expr, std::string& text) {
  absl::StrAppend(&text, "%", id, " = ", TraitsOf(expr.primitive).name);
  if (expr.primitive == Primitive::kReduce || expr.primitive == Primitive::kScatter) {
    absl::StrAppend(&text, "_", TraitsOf(expr.combiner).name);
  }
  for (int operand : expr.operands) absl::StrAppend(&text, " %", operand);
}

// "[6,1]+2"
std::string Print(const Window& window) {
  return absl::StrCat(ToString(window.strides), window.offset < 0 ? "" : "+", window.offset);
}

std::string Print(const Contraction& sum) {
  const std::string right =
      sum.layout ? absl::StrCat(sum.layout->term_stride, ", blocks at ", sum.layout->block_stride)
                 : ToString(sum.right_strides);
  return absl::StrCat("terms ", ToString(sum.terms), " at ", ToString(sum.left_strides), " and ",
                      right, sum.margins ? ", less its margins" : "");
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

std::string Print(Routine::Walk walk) {
  constexpr std::array kPaces{"", " strided", " crosswise"};
  return absl::StrCat("[row", walk.along_steps ? ",step" : "", walk.along_columns ? ",column" : "",
                      "]", kPaces[static_cast<size_t>(walk.pace)]);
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
  // Each new shape of a call pays for this text.
  constexpr size_t kUsualLineBytes = 40;
  std::string text(Name(routine.schedule));
  if (routine.has_checkpoints) text += ", with checkpoints";
  text.reserve(kUsualLineBytes * (routine.exprs.size() + 1));
  for (size_t id = 0; id < routine.exprs.size(); ++id) {
    const Expr& expr = routine.exprs[id];
    text += "\n  ";
    AppendExpr(id, expr, text);
    if (expr.primitive == Primitive::kScalar) absl::StrAppend(&text, " #", expr.slot);
    if (expr.has_access()) absl::StrAppend(&text, " @", expr.slot, Print(routine.walks[expr.slot]));
    absl::StrAppend(&text, " : ", Name(expr.dtype));
    if (std::ranges::count(routine.saved, id) > 0) text += " (saved)";
  }
  return std::move(text) + "\n";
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
