#include "cli/load/verify/compare.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "absl/functional/function_ref.h"
#include "kernels/tensor/element.h"
#include "kernels/tensor/number.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli::load {
namespace {

const std::byte* ElementAt(const Tensor& tensor, int64_t index) {
  return tensor.data.data() + index * SizeOf(tensor.desc.dtype);
}

double ValueAt(const Tensor& tensor, int64_t index) {
  return ToDouble(LoadNumber(tensor.desc.dtype, ElementAt(tensor, index)));
}

// The median magnitude of some of the finite elements that are not zero. It stands for the size of
// a sum's terms, whose rounding errors remain when the terms cancel.
double TypicalMagnitude(const Tensor& tensor) {
  constexpr int64_t kMostSamples = 4093;
  const int64_t elements = tensor.desc.elements();
  std::vector<double> magnitudes;
  for (int64_t i = 0; i < elements; i += elements / kMostSamples + 1) {
    const double magnitude = std::abs(ValueAt(tensor, i));
    if (std::isfinite(magnitude) && magnitude > 0) magnitudes.push_back(magnitude);
  }
  std::ranges::sort(magnitudes);
  return magnitudes.empty() ? 0 : magnitudes[magnitudes.size() / 2];
}

// `contrast` joins the two values in a message. `accepts` decides on elements whose bits differ.
absl::Status CompareOutputs(const std::vector<Tensor>& outputs, const std::vector<Tensor>& wanted,
                            absl::string_view contrast,
                            absl::FunctionRef<bool(size_t output, int64_t index)> accepts) {
  if (outputs.size() != wanted.size()) {
    return WrongResult(absl::StrCat("it has ", outputs.size(), " outputs, not ", wanted.size()));
  }
  for (size_t output = 0; output < outputs.size(); ++output) {
    const Tensor& got = outputs[output];
    const Tensor& want = wanted[output];
    const auto wrong = [&](const auto&... parts) {
      const std::string title = outputs.size() > 1 ? absl::StrCat("output ", output, ": ") : "";
      return WrongResult(absl::StrCat(title, parts...));
    };
    if (got.desc != want.desc)
      return wrong("it is ", ToString(got.desc), contrast, ToString(want.desc));
    const int64_t bytes = want.desc.bytes();
    if (bytes == 0 || std::memcmp(got.data.data(), want.data.data(), bytes) == 0) continue;
    const DType dtype = want.desc.dtype;
    for (int64_t i = 0, count = want.desc.elements(); i < count; ++i) {
      if (std::memcmp(ElementAt(got, i), ElementAt(want, i), SizeOf(dtype)) == 0) continue;
      if (accepts(output, i)) continue;
      return wrong("element ", i, " of ", ToString(got.desc), " is ",
                   FormatElement(dtype, ElementAt(got, i)), contrast,
                   FormatElement(dtype, ElementAt(want, i)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status WrongResult(absl::string_view why) {
  return absl::DataLossError(absl::StrCat("wrong result: ", why));
}

absl::Status CompareWithFirst(const std::vector<Tensor>& outputs,
                              const std::vector<Tensor>& first) {
  return CompareOutputs(outputs, first, ", but was first ", [](size_t, int64_t) { return false; });
}

absl::Status CompareWithReference(const std::vector<Tensor>& outputs,
                                  const ReferenceResult& expected) {
  const double tolerance = expected.libm_calls * 0x1p-46 + expected.bfloat16_sums * 0x1p-8;
  std::vector<std::optional<double>> typical(expected.outputs.size());
  return CompareOutputs(outputs, expected.outputs, ", not ", [&](size_t output, int64_t index) {
    const Tensor& tensor = expected.outputs[output];
    const DType dtype = tensor.desc.dtype;
    // A sum in another order can change which index wins, or on which side of a step a value lies.
    if (!IsFloat(dtype)) return expected.bfloat16_sums > 0;
    const double got = ValueAt(outputs[output], index);
    const double want = ValueAt(tensor, index);
    if (got == want || (std::isnan(got) && std::isnan(want))) return true;
    if (tolerance == 0 || !std::isfinite(want)) return false;
    if (!typical[output]) typical[output] = TypicalMagnitude(tensor);
    const double epsilon = std::ldexp(1.0, 1 - Digits(dtype));
    return std::abs(got - want) <=
           epsilon * std::abs(want) + tolerance * (std::abs(want) + *typical[output]);
  });
}

}  // namespace opkiln::cli::load
