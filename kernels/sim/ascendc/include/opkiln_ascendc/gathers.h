// The vector calls that move elements by offsets or by a mask.
#pragma once

#include "vector.h"

namespace AscendC {

// The strides count blocks.
struct GatherMaskParams {
  uint8_t src0BlockStride = 1;
  uint16_t repeatTimes = 0;
  uint16_t src0RepeatStride = 8;
  uint8_t src1RepeatStride = 8;
};

// The offsets and `base` count bytes of `src`.
template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
            const LocalTensor<uint32_t>& offsets, uint32_t base, uint32_t count, OPKILN_SITE) {
  using opkiln_ascendc::Of;
  IssueVector(site, "Gather", {count}, Of(dst), {Of(src), Of(offsets)}, base);
}
template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
            const LocalTensor<uint32_t>& offsets, uint32_t base, opkiln_ascendc::Mask mask,
            int32_t repeats, uint16_t dst_repeat_stride, OPKILN_SITE) {
  using opkiln_ascendc::Of;
  IssueVector(site, "Gather", mask.Times(repeats, true), Of(dst, 1, dst_repeat_stride),
              {Of(src), Of(offsets, 1, 32 / sizeof(T))}, base);
}

// The offsets and `base` count bytes of `dst`.
template <typename T>
void Scatter(const LocalTensor<T>& dst, const LocalTensor<T>& src,
             const LocalTensor<uint32_t>& offsets, uint32_t base, uint32_t count, OPKILN_SITE) {
  using opkiln_ascendc::Of;
  IssueVector(site, "Scatter", {count}, Of(dst), {Of(src), Of(offsets)}, base);
}

// Packs the elements whose bits are set, and counts them in `kept`. A repeat has 256 bytes, or with
// `counts` as many elements as `mask` says.
template <typename T, typename Bits>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<Bits>& bits,
                bool counts, uint32_t mask, const GatherMaskParams& params, uint64_t& kept,
                OPKILN_SITE) {
  using opkiln_ascendc::Of;
  kept = IssueVector(site, "GatherMask",
                     {counts ? mask : 256 / int64_t{sizeof(T)}, true, params.repeatTimes}, Of(dst),
                     {Of(src, params.src0BlockStride, params.src0RepeatStride),
                      Of(bits, 1, params.src1RepeatStride)});
}
// Patterns 1 and 2 take the first or the second of every two elements, 3 to 6 one of every four,
// and 7 all.
template <typename T>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t pattern, bool counts,
                uint32_t mask, const GatherMaskParams& params, uint64_t& kept, OPKILN_SITE) {
  using opkiln_ascendc::Of;
  kept = IssueVector(site, "GatherMask",
                     {counts ? mask : 256 / int64_t{sizeof(T)}, true, params.repeatTimes}, Of(dst),
                     {Of(src, params.src0BlockStride, params.src0RepeatStride)}, pattern);
}

}  // namespace AscendC
