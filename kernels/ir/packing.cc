#include "kernels/ir/packing.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace opkiln {
namespace {

// Where each term starts in the dense array.
std::vector<int64_t> TermOffsets(const Packing& packing) {
  std::vector<int64_t> offsets{0};
  for (size_t axis = 0; axis < packing.terms.size(); ++axis) {
    std::vector<int64_t> inner;
    inner.reserve(offsets.size() * packing.terms[axis]);
    for (int64_t outer : offsets) {
      for (int64_t i = 0; i < packing.terms[axis]; ++i)
        inner.push_back(outer + i * packing.term_strides[axis]);
    }
    offsets = std::move(inner);
  }
  return offsets;
}

// Calls `copy` with each element's place in the dense array and in the packed one. It goes through
// a few terms at a time, so that both arrays are read and written in whole cache lines.
template <int64_t kGroup, typename Copy>
void ForEachPlace(const Packing& packing, Copy copy) {
  constexpr int64_t kTermsAtOnce = 256;
  const std::vector<int64_t> offsets = TermOffsets(packing);
  const int64_t stride = packing.column_stride;
  for (int64_t first = 0; first < std::ssize(offsets); first += kTermsAtOnce) {
    const int64_t end = std::min(first + kTermsAtOnce, std::ssize(offsets));
    for (int64_t column = 0; column < packing.columns; column += kCubeLanes) {
      const int64_t lanes = std::min(kCubeLanes, packing.columns - column);
      for (int64_t term = first; term < end; ++term) {
        const int64_t dense = offsets[term] + column * stride;
        const int64_t packed =
            column * std::ssize(offsets) + term / kGroup * kGroup * kCubeLanes + term % kGroup;
        if (kGroup == 1 && stride == 1 && lanes == kCubeLanes) {
          copy(dense, packed, kCubeLanes);
          continue;
        }
        for (int64_t lane = 0; lane < lanes; ++lane)
          copy(dense + lane * stride, packed + lane * kGroup, 1);
      }
    }
  }
}

template <int kSize, int64_t kGroup = 1>
void CopyElements(const Packing& packing, bool packs, std::byte* dense, std::byte* packed) {
  if (packs) {
    ForEachPlace<kGroup>(packing, [=](int64_t from, int64_t to, int64_t count) {
      std::memcpy(packed + to * kSize, dense + from * kSize, count * kSize);
    });
  } else {
    ForEachPlace<kGroup>(packing, [=](int64_t to, int64_t from, int64_t count) {
      std::memcpy(dense + to * kSize, packed + from * kSize, count * kSize);
    });
  }
}

void CopyNibble(const std::byte* source, int64_t from, std::byte* target, int64_t to) {
  constexpr std::byte kLow{15};
  const std::byte nibble = source[from / 2] >> from % 2 * 4 & kLow;
  target[to / 2] = (target[to / 2] & ~(kLow << to % 2 * 4)) | nibble << to % 2 * 4;
}

void CopyNibbles(const Packing& packing, bool packs, std::byte* dense, std::byte* packed) {
  ForEachPlace<Packing::kNibbleTerms>(packing, [=](int64_t in_dense, int64_t in_packed, int64_t) {
    packs ? CopyNibble(dense, in_dense, packed, in_packed)
          : CopyNibble(packed, in_packed, dense, in_dense);
  });
}

// Only bytes come in groups, and nothing that is packed is wider than float32.
auto CopierOf(const Packing& packing, int size) {
  if (packing.of_nibbles()) return CopyNibbles;
  if (size == 1) return CopyElements<1, kByteTerms>;
  return size == 2 ? CopyElements<2> : CopyElements<4>;
}

}  // namespace

Packing Packing::Of(const Shape& sizes, const Shape& strides, int64_t group) {
  Packing packing{.columns = sizes.back(), .column_stride = strides.back(), .group = group};
  for (size_t axis = 0; axis + 1 < sizes.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    if (packing.terms.empty() || packing.term_strides.back() != strides[axis] * sizes[axis]) {
      packing.terms.push_back(1);
      packing.term_strides.emplace_back();
    }
    packing.terms.back() *= sizes[axis];
    packing.term_strides.back() = strides[axis];
  }
  return packing;
}

void Packing::Pack(int size, const Buffer& dense, const Buffer& packed) const {
  const int64_t whole_blocks = columns / kCubeLanes * block_stride();
  std::fill(packed.data() + whole_blocks * size, packed.data() + elements() * size, std::byte{});
  CopierOf(*this, size)(*this, /*packs=*/true, dense.data(), packed.data());
}

void Packing::Unpack(int size, const Buffer& packed, const Buffer& dense) const {
  CopierOf(*this, size)(*this, /*packs=*/false, dense.data(), packed.data());
}

}  // namespace opkiln
