#include "kernels/sim/ascendc/dump.h"

#include "absl/strings/str_format.h"
#include "kernels/tensor/number.h"
#include "kernels/tensor/status.h"

namespace opkiln::sim {
namespace {

constexpr const char* kDumpTensor = "DumpTensor";

absl::StatusOr<Data> Peek(CoreState& state, const abi::Place& place, int64_t bytes) {
  Core& core = state.core;
  if (place.is_global) {
    ASSIGN_OR_RETURN(const DeviceMemory::Place found,
                     state.device.Find(core.site(), kDumpTensor, place.global, bytes));
    if (state.device.Contains(found)) return state.device.Peek(found);
    return Mistake(core.site(), kDumpTensor, state.device.OutOfRange("reads", found));
  }
  ASSIGN_OR_RETURN(const Range range,
                   core.Locate(kDumpTensor, "reads", TensorAt(place.local, bytes)));
  Data data;
  data.Append(core.memory().data(range.begin), bytes);
  for (int64_t i = 0; i < bytes; ++i) data.SetMark(i, 1, core.memory().marks(range)[i]);
  return data;
}

std::string TextOf(DType dtype, const std::byte* element) {
  const Number number = LoadNumber(dtype, element);
  return IsFloat(dtype) ? absl::StrFormat("%.*g", SizeOf(dtype) == 2 ? 5 : 8, ToDouble(number))
                        : ToString(number);
}

}  // namespace

absl::StatusOr<std::string> Dump(CoreState& state, const abi::Place& place, int32_t dtype,
                                 int64_t count, int64_t label) {
  Core& core = state.core;
  if (!place.is_global) {
    ASSIGN_OR_RETURN(const bool is_here, HasSpace(core, kDumpTensor, SpaceOf(core, place.local)));
    if (!is_here) return "";
  }
  const DType known = DTypeFromOnnx(dtype).value_or(DType::kUint8);
  const int64_t size = SizeOf(known);
  ASSIGN_OR_RETURN(const Data data,
                   Peek(state, place, dtype == abi::kInt4 ? count / 2 : count * size));
  std::string text =
      absl::StrCat(core.site().Prefix(), kDumpTensor, " ", label, core.grid().SuffixOf(core.id()),
                   ": ", Name(known), "[", data.size() / size, "] = [");
  for (int64_t at = 0; at < data.size(); at += size) {
    absl::StrAppend(&text, at > 0 ? ", " : "",
                    data.WorstOf(at, size) == kWritten ? TextOf(known, data.data() + at) : "?");
  }
  return text + "]\n";
}

}  // namespace opkiln::sim
