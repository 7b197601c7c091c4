// DataCopy moves whole 32-byte blocks, and DataCopyPad is exact to the byte.
#pragma once

#include "tensors.h"

namespace AscendC {

// A stride is the gap between one burst and the next. For DataCopy all count blocks. For
// DataCopyPad only the stride in the unified buffer does, and the others count bytes.
struct DataCopyParams {
  DataCopyParams() = default;
  DataCopyParams(uint16_t count, uint16_t length, uint16_t source_stride,
                 uint16_t destination_stride)
      : blockCount(count),
        blockLen(length),
        srcStride(source_stride),
        dstStride(destination_stride) {}

  uint16_t blockCount = 1;
  uint16_t blockLen = 0;
  uint16_t srcStride = 0;
  uint16_t dstStride = 0;
};

struct DataCopyExtParams {
  DataCopyExtParams() = default;
  DataCopyExtParams(uint16_t count, uint32_t length, uint32_t source_stride,
                    uint32_t destination_stride, uint32_t reserved)
      : blockCount(count),
        blockLen(length),
        srcStride(source_stride),
        dstStride(destination_stride),
        rsv(reserved) {}

  uint16_t blockCount = 1;
  uint32_t blockLen = 0;
  uint32_t srcStride = 0;
  uint32_t dstStride = 0;
  uint32_t rsv = 0;
};

// Padding counts elements, before and after each burst.
template <typename T>
struct DataCopyPadExtParams {
  DataCopyPadExtParams() = default;
  DataCopyPadExtParams(bool fills, uint8_t left, uint8_t right, T value)
      : isPad(fills), leftPadding(left), rightPadding(right), paddingValue(value) {}

  bool isPad = false;
  uint8_t leftPadding = 0;
  uint8_t rightPadding = 0;
  T paddingValue{};
};

// One axis of a copy, from the innermost on. It takes bursts from `startIndex` to `endIndex`, with
// gaps of `stride` elements. The first axis's `burstLen` counts blocks.
struct SliceInfo {
  uint32_t startIndex = 0;
  uint32_t endIndex = 31;
  uint32_t stride = 0;
  uint32_t burstLen = 32;
  // Without it, the tensor's ShapeInfo gives the axis's size.
  uint32_t shapeValue = 0;
};

// Its value is an element's bits.
struct DataCopyPadParams : DataCopyPadExtParams<uint64_t> {
  using DataCopyPadExtParams::DataCopyPadExtParams;
};

}  // namespace AscendC

namespace opkiln_ascendc {

inline constexpr int64_t kBlockBytes = 32;

// Within a core's own memory the two types may differ.
template <typename To, typename From>
Copy Between(const To& to, const From& from) {
  using T = typename To::PrimType;
  const Copy copy{to.place(), from.place(), DTypeOf<T>(), sizeof(T)};
  static_assert(std::is_same_v<T, std::remove_const_t<typename From::PrimType>> ||
                    std::is_same_v<decltype(to.place()), decltype(from.place())>,
                "a copy from or to device memory needs tensors of one type");
  return copy;
}

template <typename Params>
Copy InBursts(Copy copy, const Params& params, bool is_exact) {
  const auto unit = [&](bool is_global) { return is_global && is_exact ? 1 : kBlockBytes; };
  copy.is_exact = is_exact;
  copy.bursts = params.blockCount;
  copy.burst_bytes = params.blockLen * unit(true);
  copy.source_gap = params.srcStride * unit(copy.source.is_global);
  copy.destination_gap = params.dstStride * unit(copy.destination.is_global);
  return copy;
}

inline Slice SliceOf(const AscendC::SliceInfo& slice, uint32_t size) {
  return {slice.startIndex, slice.endIndex, slice.stride, slice.burstLen,
          slice.shapeValue != 0 ? slice.shapeValue : size};
}

template <typename Value>
Copy Padded(Copy copy, const AscendC::DataCopyPadExtParams<Value>& padding) {
  copy.left_padding = padding.leftPadding * copy.element_bytes;
  copy.right_padding = padding.rightPadding * copy.element_bytes;
  copy.padding_value = padding.isPad ? &padding.paddingValue : nullptr;
  return copy;
}

inline void IssueCopy(Site site, const Copy& copy) { host->copy(site, &copy); }

}  // namespace opkiln_ascendc

namespace AscendC {

template <typename T, typename U, template <typename> class To, template <typename> class From>
void DataCopy(const To<T>& to, const From<U>& from, uint32_t count, OPKILN_SITE) {
  opkiln_ascendc::Copy copy = opkiln_ascendc::Between(to, from);
  copy.is_by_count = true;
  copy.burst_bytes = opkiln_ascendc::BytesOf<T>(count);
  IssueCopy(site, copy);
}

template <typename T, typename U, template <typename> class To, template <typename> class From>
void DataCopy(const To<T>& to, const From<U>& from, const DataCopyParams& params, OPKILN_SITE) {
  IssueCopy(site, InBursts(opkiln_ascendc::Between(to, from), params, false));
}

template <typename T, template <typename> class To, template <typename> class From>
void DataCopy(const To<T>& to, const From<T>& from, const SliceInfo* to_slices,
              const SliceInfo* from_slices, uint32_t axes = 1, OPKILN_SITE) {
  opkiln_ascendc::Slice slices[2][K_MAX_SHAPE_DIM];
  for (uint32_t axis = 0; axis < axes; ++axis) {
    slices[0][axis] = opkiln_ascendc::SliceOf(to_slices[axis], to.GetShapeInfo().shape[axis]);
    slices[1][axis] = opkiln_ascendc::SliceOf(from_slices[axis], from.GetShapeInfo().shape[axis]);
  }
  opkiln_ascendc::Copy copy = opkiln_ascendc::Between(to, from);
  copy.axes = axes;
  copy.destination_slices = slices[0];
  copy.source_slices = slices[1];
  IssueCopy(site, copy);
}

template <typename T>
void DataCopyPad(const LocalTensor<T>& to, const GlobalTensor<T>& from,
                 const DataCopyExtParams& params, const DataCopyPadExtParams<T>& padding,
                 OPKILN_SITE) {
  IssueCopy(site, Padded(InBursts(opkiln_ascendc::Between(to, from), params, true), padding));
}

template <typename T>
void DataCopyPad(const LocalTensor<T>& to, const GlobalTensor<T>& from,
                 const DataCopyParams& params, const DataCopyPadParams& padding, OPKILN_SITE) {
  IssueCopy(site, Padded(InBursts(opkiln_ascendc::Between(to, from), params, true), padding));
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& to, const LocalTensor<T>& from,
                 const DataCopyExtParams& params, OPKILN_SITE) {
  IssueCopy(site, InBursts(opkiln_ascendc::Between(to, from), params, true));
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& to, const LocalTensor<T>& from,
                 const DataCopyParams& params, OPKILN_SITE) {
  IssueCopy(site, InBursts(opkiln_ascendc::Between(to, from), params, true));
}

// It waits for all earlier work, and all later work waits for it.
template <typename T>
void InitGlobalMemory(const GlobalTensor<T>& to, uint64_t count, opkiln_ascendc::Scalar<T> value,
                      OPKILN_SITE) {
  const opkiln_ascendc::Place place = to.place();
  opkiln_ascendc::host->fill(site, "InitGlobalMemory", &place, &value, sizeof(T), count);
}
template <typename T>
void InitOutput(const GlobalTensor<T>& to, uint32_t count, opkiln_ascendc::Scalar<T> value = 0,
                OPKILN_SITE) {
  InitGlobalMemory(to, count, value, site);
}

// Until SetAtomicNone, each copy out combines with what device memory holds.
template <typename T>
void SetAtomicAdd(OPKILN_SITE) {
  opkiln_ascendc::host->set_atomic(site, "Add", opkiln_ascendc::DTypeOf<T>());
}
template <typename T>
void SetAtomicMax(OPKILN_SITE) {
  opkiln_ascendc::host->set_atomic(site, "Max", opkiln_ascendc::DTypeOf<T>());
}
template <typename T>
void SetAtomicMin(OPKILN_SITE) {
  opkiln_ascendc::host->set_atomic(site, "Min", opkiln_ascendc::DTypeOf<T>());
}
inline void SetAtomicNone(OPKILN_SITE) { opkiln_ascendc::host->set_atomic(site, nullptr, 0); }

}  // namespace AscendC
