#include "cli/common/tensors/display.h"

#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/common/tensors/description.h"
#include "kernels/tensor/element.h"
#include "kernels/tensor/number.h"

namespace opkiln::cli {
namespace {

constexpr int64_t kMostListed = 1000;
constexpr int64_t kShownAtEachEnd = 3;

// The range and the mean of the elements that are not NaN.
class Statistics {
 public:
  explicit Statistics(DType dtype) : dtype_(dtype) {}

  void Add(const std::byte* element, int64_t times) {
    const Number number = LoadNumber(dtype_, element);
    const double value = ToDouble(number);
    if (std::isnan(value)) {
      nans_ += times;
      return;
    }
    if (count_ == 0 || number < min_) min_ = number;
    if (count_ == 0 || number > max_) max_ = number;
    count_ += times;
    sum_ += static_cast<long double>(value) * times;
  }

  std::string Format() const {
    if (count_ == 0) return "all nan";
    return absl::StrCat("min ", Format(min_), ", max ", Format(max_), ", mean ",
                        static_cast<double>(sum_ / count_),
                        nans_ == 0 ? "" : absl::StrCat(", ", nans_, " nan"));
  }

 private:
  std::string Format(Number number) const {
    std::byte element[sizeof(double)];
    StoreNumber(number, dtype_, element).IgnoreError();
    return FormatElement(dtype_, element);
  }

  DType dtype_;
  Number min_;
  Number max_;
  long double sum_ = 0;
  int64_t count_ = 0;
  int64_t nans_ = 0;
};

Statistics Measure(const Tensor& tensor) {
  Statistics statistics(tensor.desc.dtype);
  const int size = SizeOf(tensor.desc.dtype);
  const std::byte* const end = tensor.data.data() + tensor.data.size();
  if (size > 2) {
    for (const std::byte* at = tensor.data.data(); at < end; at += size) statistics.Add(at, 1);
    return statistics;
  }
  // Counting bit patterns is many times faster than decoding each element.
  std::vector<int64_t> counts(size_t{1} << 8 * size);
  for (const std::byte* at = tensor.data.data(); at < end; at += size) {
    ++counts[std::to_integer<size_t>(size == 1 ? std::byte{} : at[1]) << 8 |
             std::to_integer<size_t>(at[0])];
  }
  for (size_t bits = 0; bits < counts.size(); ++bits) {
    if (counts[bits] > 0) statistics.Add(reinterpret_cast<const std::byte*>(&bits), counts[bits]);
  }
  return statistics;
}

std::string FormatAt(const Tensor& tensor, int64_t index) {
  return FormatElement(tensor.desc.dtype, tensor.data.data() + index * SizeOf(tensor.desc.dtype));
}

std::string Summarise(const Tensor& tensor) {
  std::string text = ToString(tensor.desc) + ": ";
  const int64_t count = tensor.desc.elements();
  if (count == 0) return text + "empty";
  for (int64_t i = 0; i < kShownAtEachEnd; ++i) text += FormatAt(tensor, i) + ", ";
  text += "...";
  for (int64_t i = count - kShownAtEachEnd; i < count; ++i) text += ", " + FormatAt(tensor, i);
  return absl::StrCat(text, " (", Measure(tensor).Format(), ")");
}

// `position` counts the lists along `axis`, or past the last axis the elements.
std::string FormatList(const Tensor& tensor, size_t axis, int64_t position) {
  if (axis == tensor.desc.shape.size()) return FormatAt(tensor, position);
  const int64_t size = tensor.desc.shape[axis];
  std::string text = "[";
  for (int64_t i = 0; i < size; ++i) {
    absl::StrAppend(&text, i == 0 ? "" : ", ", FormatList(tensor, axis + 1, position * size + i));
  }
  return text + "]";
}

// Counts the items that a listing would show: elements, or innermost empty lists.
int64_t CountLeaves(const Shape& shape) {
  int64_t leaves = 1;
  for (size_t axis = 0; axis < shape.size() && shape[axis] != 0; ++axis) leaves *= shape[axis];
  return leaves;
}

}  // namespace

std::string FormatTensor(const Tensor& tensor) {
  if (tensor.kind == Tensor::Kind::kNone) return "none";
  if (tensor.kind == Tensor::Kind::kSequence) {
    const auto append = [](std::string* out, const Tensor& item) { *out += FormatTensor(item); };
    return absl::StrCat("(", absl::StrJoin(tensor.items, ", ", append), ")");
  }
  return CountLeaves(tensor.desc.shape) > kMostListed
             ? Summarise(tensor)
             : FormatList(tensor, 0, 0) + SuffixOf(tensor.desc);
}

}  // namespace opkiln::cli
