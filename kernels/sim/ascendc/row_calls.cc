#include "kernels/sim/ascendc/row_calls.h"

#include <vector>

#include "kernels/eval/evaluate.h"
#include "kernels/eval/sweeps.h"
#include "kernels/tensor/status.h"

namespace opkiln::sim {
namespace {

using Floats = std::vector<float>;

std::byte* BytesOf(float* values) { return reinterpret_cast<std::byte*>(values); }

float Reduced(Primitive combiner, Floats& row) {
  float result = 0;
  eval::Reduce(combiner, {DType::kFloat32, BytesOf(row.data()), std::ssize(row)}, BytesOf(&result));
  return result;
}

// Each result of a row is in doubt if any of its elements is.
absl::Status WriteFloats(Effects& effects, const abi::Operand& to, int64_t first, Floats values,
                         Mark mark) {
  ASSIGN_OR_RETURN(const DType dtype, DTypeFromOnnx(to.dtype));
  Data data(std::ssize(values) * SizeOf(dtype));
  eval::Evaluate(Primitive::kCast, dtype, {{DType::kFloat32, BytesOf(values.data())}}, data.data(),
                 std::ssize(values));
  data.SetMark(0, data.size(), mark);
  return effects.Write(to.tensor, first * SizeOf(dtype), data.size(), data, 0).status();
}

// The further sources are the tensors for its sums and its maxima.
absl::Status WriteSoftMax(Effects& effects, const abi::VectorCall& call, int64_t row, Floats x,
                          Mark mark) {
  const float maximum = Reduced(Primitive::kMax, x);
  for (float& element : x) element -= maximum;
  eval::Evaluate(Primitive::kExp, DType::kFloat32, {{DType::kFloat32, BytesOf(x.data())}},
                 BytesOf(x.data()), std::ssize(x));
  const float sum = Reduced(Primitive::kAdd, x);
  for (float& element : x) element /= sum;
  // The padding of a row gets zeros.
  x.resize(call.mode);
  for (int i = 1; i < call.source_count; ++i) {
    ASSIGN_OR_RETURN(const DType dtype, DTypeFromOnnx(call.sources[i].dtype));
    const int64_t block = kBlockBytes / SizeOf(dtype);
    RETURN_IF_ERROR(WriteFloats(effects, call.sources[i], row * block,
                                Floats(block, i == 1 ? sum : maximum), mark));
  }
  return WriteFloats(effects, call.result, row * call.mode, std::move(x), mark);
}

}  // namespace

bool IsRowCall(absl::string_view call) {
  return call == "SoftMax" || call == "Sum" || call == "Mean";
}

absl::Status RunRowCall(CoreState& state, const abi::VectorCall& call) {
  Core& core = state.core;
  const absl::string_view name = call.name;
  const absl::StatusOr<DType> dtype = DTypeFromOnnx(call.result.dtype);
  if (!dtype.ok() || (*dtype != DType::kFloat16 && *dtype != DType::kFloat32)) {
    return Mistake(core.site(), name, " takes float16 and float32");
  }
  const auto [rows, length, pitch] =
      std::tuple(call.extent.repeats, call.extent.count, call.mode * SizeOf(*dtype));
  if (length < 1 || length > call.mode || pitch > core.soc().unified_buffer_bytes) {
    return Mistake(core.site(), name, " has rows of ", length, " elements, stored as ", call.mode);
  }
  if (pitch % kBlockBytes != 0) {
    core.Report(Finding::Kind::kMisaligned, name, " has rows of ", pitch,
                " bytes as they are stored, which is not whole blocks of ", kBlockBytes, " bytes");
  }
  Effects effects = state.Begin(call.name, Pipe::kVector);
  effects.CheckAligned("destination", call.result.tensor);
  effects.CheckAligned("source", call.sources[0].tensor);
  for (int64_t row = 0; row < rows; ++row) {
    Data data;
    RETURN_IF_ERROR(
        effects.Read(call.sources[0].tensor, row * pitch, length * SizeOf(*dtype), data).status());
    Floats x(length);
    eval::Evaluate(Primitive::kCast, DType::kFloat32, {{*dtype, data.data()}}, BytesOf(x.data()),
                   length);
    const Mark mark = data.WorstOf(0, data.size());
    const auto divisor = static_cast<float>(name == "Mean" ? length : 1);
    RETURN_IF_ERROR(name == "SoftMax" ? WriteSoftMax(effects, call, row, std::move(x), mark)
                                      : WriteFloats(effects, call.result, row,
                                                    {Reduced(Primitive::kAdd, x) / divisor}, mark));
  }
  // SoftMax takes two reductions, a difference, an exponential and a division.
  constexpr int64_t kSoftMaxRepeat = 2 * CostModel::kReduceRepeat + 1 + 2 * CostModel::kSlowRepeat;
  effects.Issue(CostModel::Vector(rows * RoundUp(pitch, kRepeatBytes),
                                  name == "SoftMax" ? kSoftMaxRepeat : CostModel::kReduceRepeat));
  return absl::OkStatus();
}

}  // namespace opkiln::sim
