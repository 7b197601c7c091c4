#include "kernels/ops/host/radix_sort.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>

namespace opkiln {

OrderKeys::OrderKeys(const RunTensor& tensor)
    : data_(tensor.contents.data()), dtype_(tensor.desc.dtype) {}

template <typename Bits>
int64_t OrderKeys::OfFloat(int64_t index, int64_t infinity) const {
  const Bits bits = Load<Bits>(index);
  const int64_t magnitude = bits & std::numeric_limits<Bits>::max();
  if (magnitude > infinity) return infinity + 1;
  return bits < 0 ? -magnitude : magnitude;
}

int64_t OrderKeys::operator[](int64_t index) const {
  switch (dtype_) {
    case DType::kBool:
      return Load<uint8_t>(index) != 0;
    case DType::kInt8:
      return Load<int8_t>(index);
    case DType::kUint8:
      return Load<uint8_t>(index);
    case DType::kInt16:
      return Load<int16_t>(index);
    case DType::kUint16:
      return Load<uint16_t>(index);
    case DType::kInt32:
      return Load<int32_t>(index);
    case DType::kUint32:
      return Load<uint32_t>(index);
    case DType::kInt64:
      return Load<int64_t>(index);
    case DType::kUint64:
      return Load<int64_t>(index) ^ INT64_MIN;
    case DType::kFloat16:
      return OfFloat<int16_t>(index, 0x7c00);
    case DType::kBfloat16:
      return OfFloat<int16_t>(index, 0x7f80);
    case DType::kFloat32:
      return OfFloat<int32_t>(index, 0x7f80'0000);
    default:
      return OfFloat<int64_t>(index, 0x7ff0'0000'0000'0000);
  }
}

absl::Status SortByKey(HostArguments& in, Pacer& pacer, std::span<KeyedIndex> items) {
  constexpr int kDigitBits = 11;
  constexpr int64_t kBuckets = 1 << kDigitBits;
  const int64_t size = std::ssize(items);
  if (size < kBuckets / 4) {
    // An insertion sort, since the library's stable one would take memory that nobody counts.
    for (auto item = items.begin(); item != items.end(); ++item) {
      const auto place =
          std::ranges::upper_bound(items.begin(), item, item->key, {}, &KeyedIndex::key);
      std::rotate(place, item, item + 1);
    }
    return pacer.Count(8 * size);
  }
  int64_t least = INT64_MAX;
  int64_t greatest = INT64_MIN;
  RETURN_IF_ERROR(pacer.For(size, [&](int64_t i) {
    least = std::min(least, items[i].key);
    greatest = std::max(greatest, items[i].key);
  }));
  // Counted from the least, keys that lie close together have few digits.
  const auto distance = [least](int64_t key) { return static_cast<uint64_t>(key) - least; };
  const auto bits = static_cast<int>(std::bit_width(distance(greatest)));
  ASSIGN_OR_RETURN(const auto spare, ScratchArray<KeyedIndex>::Create(in, size));
  KeyedIndex* from = items.data();
  KeyedIndex* to = spare.data();
  for (int shift = 0; shift < bits; shift += kDigitBits) {
    const auto digit = [&](int64_t i) { return (distance(from[i].key) >> shift) % kBuckets; };
    std::array<int64_t, kBuckets> places{};
    RETURN_IF_ERROR(pacer.For(size, [&](int64_t i) { ++places[digit(i)]; }));
    std::exclusive_scan(places.begin(), places.end(), places.begin(), int64_t{0});
    RETURN_IF_ERROR(pacer.For(size, [&](int64_t i) { to[places[digit(i)]++] = from[i]; }));
    std::swap(from, to);
  }
  if (from == items.data()) return absl::OkStatus();
  return pacer.For(size, [&](int64_t i) { items[i] = from[i]; });
}

}  // namespace opkiln
