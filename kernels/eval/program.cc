#include "kernels/eval/program.h"

#include <algorithm>
#include <cstring>

#include "kernels/eval/evaluate.h"
#include "kernels/eval/products.h"
#include "kernels/eval/stages.h"
#include "kernels/eval/sweeps.h"
#include "kernels/ir/plan.h"

namespace opkiln::eval {
namespace {

using ShouldStop = absl::FunctionRef<bool()>;

// The offset of the element with this row-major number, in an array with these strides.
int64_t OffsetOfElement(int64_t number, const Shape& extents, const Shape& strides) {
  int64_t offset = 0;
  for (size_t axis = extents.size(); axis-- > 0; number /= extents[axis]) {
    offset += number % extents[axis] * strides[axis];
  }
  return offset;
}

// Copies up to 64 rows and a block of columns at a time into the dense matrices that AddProducts
// takes.
void Contract(const Program& program, const Stage& stage, absl::Span<const Buffer> values,
              std::byte* out, ShouldStop should_stop) {
  constexpr int64_t kRows = 16 * kRowsAtOnce;
  const Contraction& sum = *stage.contraction;
  const Stage& left = program.stages[stage.operands[0]];
  const Stage& right = program.stages[stage.operands[1]];
  const Shape outer(stage.shape.begin(), stage.shape.end() - 1);
  const int64_t rows = NumElements(outer);
  const int64_t columns = stage.shape.back();
  const int64_t terms = NumElements(sum.terms);
  const int64_t column_stride = right.window.strides.back();
  const int64_t size = SizeOf(stage.dtype);
  const auto start_of = [&](const Stage& factor, int64_t row) {
    return factor.window.offset + OffsetOfElement(row, outer, factor.window.strides);
  };
  std::vector<int64_t> left_offsets(terms);
  std::vector<int64_t> right_offsets(terms);
  for (int64_t k = 0; k < terms; ++k) {
    left_offsets[k] = OffsetOfElement(k, sum.terms, sum.left_strides);
    right_offsets[k] = OffsetOfElement(k, sum.terms, sum.right_strides);
  }
  std::vector<std::byte> gathered(kRows * terms * size);
  std::vector<std::byte> matrix(kRows * terms * size);
  std::vector<std::byte> panel(terms * kCubeLanes * size);
  std::vector<std::byte> sums(kRows * kCubeLanes * size);
  const auto gather = [&](const Stage& factor, int64_t from, int64_t to, int64_t count) {
    const int64_t bytes = SizeOf(factor.dtype);
    std::memcpy(&gathered[to * bytes], values[*factor.source].data() + from * bytes, count * bytes);
  };
  const auto widen = [&](const Stage& factor, std::vector<std::byte>& to, int64_t count) {
    Evaluate(Primitive::kCast, stage.dtype, {{factor.dtype, gathered.data()}}, to.data(), count);
  };
  for (int64_t first = 0, count = 0; first < rows && !should_stop(); first += count) {
    // These rows share their right factor.
    const int64_t right_start = start_of(right, first);
    for (count = 0;
         count < std::min(kRows, rows - first) && start_of(right, first + count) == right_start;
         ++count) {
      const int64_t start = start_of(left, first + count);
      for (int64_t k = 0; k < terms; ++k)
        gather(left, start + left_offsets[k], count * terms + k, 1);
    }
    widen(left, matrix, count * terms);
    for (int64_t column = 0; column < columns; column += kCubeLanes) {
      const int64_t lanes = std::min(kCubeLanes, columns - column);
      const int64_t run = column_stride == 1 ? lanes : 1;
      for (int64_t k = 0; k < terms; ++k) {
        for (int64_t lane = 0; lane < lanes; lane += run) {
          gather(right, right_start + right_offsets[k] + (column + lane) * column_stride,
                 k * kCubeLanes + lane, run);
        }
      }
      widen(right, panel, terms * kCubeLanes);
      std::ranges::fill(sums, std::byte{});
      AddProducts({stage.dtype, matrix.data(), panel.data(), count, terms}, sums.data());
      for (int64_t row = 0; row < count; ++row) {
        std::memcpy(out + ((first + row) * columns + column) * size, &sums[row * kCubeLanes * size],
                    lanes * size);
      }
    }
  }
}

// Evaluates a reduction that the Split pass has cut into segments.
void ReduceSegments(const Stage& stage, const Shape& shape, const Buffer& terms, std::byte* out) {
  const AxisRun run = *InnermostRun(shape, stage.axes);
  const int64_t rows = NumElements({shape.begin(), shape.begin() + run.begin});
  const int64_t steps = NumElements({shape.begin() + run.begin, shape.begin() + run.end});
  const int64_t columns = NumElements({shape.begin() + run.end, shape.end()});
  const int64_t step_bytes = columns * SizeOf(stage.dtype);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t step = 0; step < steps; step += stage.segment, out += step_bytes) {
      const std::byte* start = terms.data() + (row * steps + step) * step_bytes;
      Reduce(stage.combiner,
             {stage.dtype, start, std::min(stage.segment, steps - step), columns, columns}, out);
    }
  }
}

// The evaluator needs aligned elements, and bools that are 0 or 1.
Buffer Normalised(const Buffer& bytes, DType dtype) {
  const bool is_bool = dtype == DType::kBool;
  if (!is_bool && reinterpret_cast<uintptr_t>(bytes.data()) % SizeOf(dtype) == 0) return bytes;
  Buffer copy = Buffer::Allocate(bytes.size());
  std::transform(bytes.data(), bytes.data() + bytes.size(), copy.data(), [is_bool](std::byte byte) {
    return is_bool ? std::min(byte, std::byte{1}) : byte;
  });
  return copy;
}

}  // namespace

std::vector<ScheduledStage> ScheduleStages(const Program& program) {
  std::vector<bool> is_needed(program.stages.size());
  for (const int id : program.outputs) is_needed[id] = true;
  for (const int id : program.checks) is_needed[id] = true;
  std::vector<ScheduledStage> steps;
  for (int id = static_cast<int>(is_needed.size()) - 1; id >= 0; --id) {
    const Stage& stage = program.stages[id];
    if (!is_needed[id] || NumElements(stage.shape) == 0) continue;
    ScheduledStage& step = steps.emplace_back(ScheduledStage{id});
    Stage::ForEachInput(stage, [&](int input) {
      // A contraction's operands only locate its factors, which it reads in place.
      if (stage.contraction) input = *program.stages[input].source;
      if (!is_needed[input]) step.last_uses.push_back(input);
      is_needed[input] = true;
    });
  }
  std::ranges::reverse(steps);
  return steps;
}

absl::StatusOr<std::vector<Buffer>> EvaluateProgram(const Program& program,
                                                    absl::Span<const Buffer> inputs,
                                                    const std::vector<std::string>& nodes,
                                                    ShouldStop should_stop) {
  std::vector<Buffer> values(program.stages.size());
  for (const auto& [id, last_uses] : ScheduleStages(program)) {
    const Stage& stage = program.stages[id];
    Buffer& value = values[id];
    if (stage.primitive == Primitive::kLoad) {
      value = Normalised(inputs[stage.slot], stage.dtype);
    } else if (stage.primitive == Primitive::kConstant) {
      value = Normalised(stage.contents, stage.dtype);
    } else if (stage.primitive == Primitive::kReshape) {
      value = values[*stage.source];
    } else if (value = Buffer::Allocate(stage.desc().bytes()); stage.contraction) {
      Contract(program, stage, values, value.data(), should_stop);
    } else if (stage.segment != 0) {
      const int terms = stage.operands[0];
      ReduceSegments(stage, program.stages[terms].shape, values[terms], value.data());
    } else if (const auto fault = EvaluateStage(program, id, values, value.data())) {
      return Describe(*fault, nodes);
    }
    if (should_stop()) return absl::CancelledError("the evaluation was stopped");
    for (const int done : last_uses) values[done] = {};
  }
  std::vector<Buffer> outputs;
  outputs.reserve(program.outputs.size());
  for (const int id : program.outputs) outputs.push_back(values[id]);
  return outputs;
}

}  // namespace opkiln::eval
