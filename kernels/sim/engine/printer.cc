#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "kernels/ir/printer.h"
#include "kernels/sim/engine/cube_tiling.h"
#include "kernels/sim/engine/script.h"

namespace opkiln::sim {
namespace {

using enum Script::Opcode;
using Kind = Script::Place::Kind;

std::string NameOf(Primitive primitive) {
  if (primitive == Primitive::kLog) return "Ln";
  if (primitive == Primitive::kMaxNumber) return "Max";
  if (primitive == Primitive::kBitcast) return "Copy";
  if (Compares(primitive)) return "Compare";
  std::string name;
  for (absl::string_view word : absl::StrSplit(TraitsOf(primitive).name, '_')) {
    absl::StrAppend(&name, absl::AsciiStrToUpper(word.substr(0, 1)), word.substr(1));
  }
  return name;
}

absl::string_view ModeOf(const Script::Instruction& instruction) {
  const Primitive primitive = instruction.primitive;
  if (primitive == Primitive::kLess) return "LT";
  if (primitive == Primitive::kLessEqual) return "LE";
  if (primitive == Primitive::kEqual) return "EQ";
  if (primitive != Primitive::kCast) return "";
  const DType from = instruction.operands[0].dtype;
  const DType to = instruction.result.dtype;
  if (Holds(to, from) || (!IsFloat(from) && !IsFloat(to))) return "CAST_NONE";
  return IsFloat(to) ? "CAST_RINT" : "CAST_TRUNC";
}

absl::string_view PipeNote(const std::string& fallback) {
  return fallback.empty() ? "" : "  (scalar pipe)";
}

class Printer {
 public:
  Printer(const LoopNest& nest, const Script& script) : nest_(nest), script_(script) {
    constexpr std::array kPrefixes{"in", "out", "tmp", "tree", "carry"};
    std::array<int, kPrefixes.size()> counts{};
    for (const Script::Place& place : script.places) {
      const auto kind = static_cast<size_t>(place.kind);
      names_.push_back(absl::StrCat(kPrefixes[kind], counts[kind]++));
    }
  }

  std::string Print() && {
    AppendTiling();
    if (script_.cube) {
      AppendCube(*script_.cube);
    } else {
      AppendMap();
    }
    for (const Script::Pass& pass : script_.passes) {
      text_ += pass.repeats ? "  for each chunk of each tile\n" : "  for each tile\n";
      AppendStage("CopyIn", pass.copy_in);
      AppendStage("Compute", pass.compute);
      AppendStage("CopyOut", pass.copy_out);
    }
    return std::move(text_);
  }

 private:
  void AppendTiling() {
    const auto count = [](int64_t number, absl::string_view noun) {
      return absl::StrCat(number, " ", noun, number == 1 ? "" : "s");
    };
    absl::StrAppend(&text_, "launch over ", opkiln::Print(nest_.whole), "\n  ",
                    count(nest_.tiles(), "tile"), " of ", opkiln::Print(nest_.tile), ", on ",
                    count(script_.cores, script_.cube ? "cube core" : "core"));
  }

  void AppendCube(const Script::Cube& cube) {
    absl::StrAppendFormat(&text_, "\n  %d terms, in fractals of %d x %d x %d %s\n",
                          NumElements(nest_.cube->contraction->terms), kFractalSide, kFractalSide,
                          FractalTerms(cube.dtype), Name(cube.dtype));
    for (const auto& [space, bytes] : CubeBuffersOf(nest_, cube)) {
      absl::StrAppendFormat(&text_, "    %-4s 2 x %d bytes\n", Name(space), bytes);
    }
    const Routine& routine = nest_.routine;
    absl::StrAppendFormat(&text_,
                          "  for each tile\n"
                          "    for each %d terms\n"
                          "      DataCopy     L1, %s\n"
                          "      DataCopy     L1, %s\n"
                          "      for each %d terms\n"
                          "        LoadData     L0A, L1\n"
                          "        LoadData     L0B, L1\n"
                          "        Mmad         L0C, L0A, L0B%s\n"
                          "    Fixpipe      %s, L0C\n",
                          cube.l1_terms, Memory(routine.Factor(0).slot),
                          Memory(routine.Factor(1).slot), cube.l0_terms, PipeNote(cube.fallback),
                          Memory(routine.exprs.back().slot));
  }

  void AppendMap() {
    if (script_.chunk < nest_.tile.steps) {
      absl::StrAppend(&text_, ", in chunks of ", script_.chunk, " steps");
    }
    absl::StrAppend(&text_, "; runs are padded to multiples of ", script_.grain, "\n");
    absl::StrAppend(&text_, "  ", FootprintBytes(nest_, script_), " bytes of unified buffer\n");
    int64_t address = 0;
    for (size_t id = 0; id < script_.places.size(); ++id) {
      const Script::Place& place = script_.places[id];
      const int buffers = place.is_queue() ? script_.buffers_per_queue : 1;
      const int64_t bytes = BufferBytes(nest_, script_, place);
      const char* queue = place.kind == Kind::kIn ? "TQue<VECIN>" : "TQue<VECOUT>";
      absl::StrAppendFormat(&text_, "    %6d  %-6s %-13s %d x %d bytes\n", address, names_[id],
                            place.is_queue() ? queue : "TBuf<VECCALC>", buffers, bytes);
      address += buffers * bytes;
    }
  }

  void AppendStage(absl::string_view name, const std::vector<Script::Instruction>& instructions) {
    if (!instructions.empty()) absl::StrAppend(&text_, "    ", name, "\n");
    for (const Script::Instruction& instruction : instructions) {
      absl::StrAppendFormat(&text_, "      %-12s %s%s\n", instruction.name,
                            absl::StrJoin(Arguments(instruction), ", "),
                            PipeNote(instruction.fallback));
    }
  }

  std::vector<std::string> Arguments(const Script::Instruction& instruction) const {
    const Script::Opcode opcode = instruction.opcode;
    if (opcode <= kFreeTensor) return {names_[*instruction.result.place]};
    if (opcode <= kMte2ToVector) return {opcode == kMte2ToVector ? "MTE2_V" : "V_MTE2"};
    std::vector<std::string> words{instruction.result.place ? Print(instruction.result)
                                                            : Memory(instruction.access)};
    if (opcode == kCopyIn || opcode == kGather) words.push_back(Memory(instruction.access));
    for (const Script::Tensor& x : instruction.operands) words.push_back(Print(x));
    if (opcode == kCompute && !ModeOf(instruction).empty()) words.emplace_back(ModeOf(instruction));
    return words;
  }

  std::string Memory(int access) const {
    return absl::StrCat("buffer", *nest_.operands[access].buffer);
  }

  std::string Print(const Script::Tensor& x) const {
    if (x.place) return absl::StrCat(names_[*x.place], ":", Name(x.dtype));
    return ToString(LoadNumber(x.dtype, reinterpret_cast<const std::byte*>(&x.bits)));
  }

  const LoopNest& nest_;
  const Script& script_;
  std::vector<std::string> names_;
  std::string text_;
};

}  // namespace

std::string NameOf(const Script::Instruction& instruction) {
  const Primitive primitive = instruction.primitive;
  const bool takes_number = !instruction.operands.empty() && !instruction.operands.back().place;
  const bool has_scalar_form = primitive >= Primitive::kAdd && primitive <= Primitive::kMaxNumber;
  // clang-format off
  switch (instruction.opcode) {
    case kAllocTensor: return "AllocTensor";
    case kEnQue:       return "EnQue";
    case kDeQue:       return "DeQue";
    case kFreeTensor:  return "FreeTensor";
    case kVectorToMte2:
    case kMte2ToVector: return "SetWaitFlag";
    case kCopyIn:
    case kCopyOut:     return "DataCopyPad";
    case kCompute:     return NameOf(primitive) + (takes_number && has_scalar_form ? "s" : "");
    case kBroadcast:   return takes_number ? "Duplicate" : "Broadcast";
    case kTranspose:   return "Transpose";
    case kPosition:    return "Index";
    case kCheckIndex:  return "CheckIndex";
    case kGather:      return "Gather";
    case kScatter:     return "Scatter" + (primitive == Primitive::kStore ? "" : NameOf(primitive));
    case kReduce:      return "Reduce" + (primitive == Primitive::kAdd ? "Sum" : NameOf(primitive));
    case kJoin:        return "Join" + NameOf(primitive);
    case kScan:        return "CumSum";
    case kSort:        return "Sort";
  }
  // clang-format on
  return {};
}

std::string Print(const LoopNest& nest, const Script& script) {
  return Printer(nest, script).Print();
}

}  // namespace opkiln::sim
