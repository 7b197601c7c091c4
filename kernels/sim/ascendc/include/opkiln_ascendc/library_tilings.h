// The tiling data of the Matmul object and of SoftMax, for a kernel and for its host code alike.
#pragma once

#include <cstddef>
#include <cstdint>

#define OPKILN_TILING_FIELD(Type, name)         \
  Type name = {};                               \
  void set_##name(Type value) { name = value; } \
  Type get_##name() const { return name; }

#define OPKILN_TILING_STRUCT(Name)                                                     \
  static constexpr const char* kName = #Name;                                          \
  size_t GetDataSize() const { return sizeof(Name); }                                  \
  void SaveToBuffer(void* buffer, size_t capacity) const {                             \
    __builtin_memcpy(buffer, this, capacity < sizeof(Name) ? capacity : sizeof(Name)); \
  }

#define OPKILN_INT(name) OPKILN_TILING_FIELD(int32_t, name)
#define OPKILN_UINT(name) OPKILN_TILING_FIELD(uint32_t, name)

namespace AscendC::tiling {

// clang-format off
struct TCubeTiling {
  OPKILN_TILING_STRUCT(TCubeTiling)
  OPKILN_INT(usedCoreNum) OPKILN_INT(M) OPKILN_INT(N) OPKILN_INT(Ka) OPKILN_INT(Kb)
  OPKILN_INT(singleCoreM) OPKILN_INT(singleCoreN) OPKILN_INT(singleCoreK) OPKILN_INT(baseM)
  OPKILN_INT(baseN) OPKILN_INT(baseK) OPKILN_INT(depthA1) OPKILN_INT(depthB1) OPKILN_INT(stepM)
  OPKILN_INT(stepN) OPKILN_INT(isBias) OPKILN_INT(transLength) OPKILN_INT(iterateOrder)
  OPKILN_INT(shareMode) OPKILN_INT(shareL1Size) OPKILN_INT(shareL0CSize) OPKILN_INT(shareUbSize)
  OPKILN_INT(batchM) OPKILN_INT(batchN) OPKILN_INT(singleBatchM) OPKILN_INT(singleBatchN)
  OPKILN_INT(stepKa) OPKILN_INT(stepKb) OPKILN_INT(depthAL1CacheUB) OPKILN_INT(depthBL1CacheUB)
  OPKILN_INT(dbL0A) OPKILN_INT(dbL0B) OPKILN_INT(dbL0C) OPKILN_INT(ALayoutInfoB)
  OPKILN_INT(ALayoutInfoS) OPKILN_INT(ALayoutInfoN) OPKILN_INT(ALayoutInfoG)
  OPKILN_INT(ALayoutInfoD) OPKILN_INT(BLayoutInfoB) OPKILN_INT(BLayoutInfoS)
  OPKILN_INT(BLayoutInfoN) OPKILN_INT(BLayoutInfoG) OPKILN_INT(BLayoutInfoD)
  OPKILN_INT(CLayoutInfoB) OPKILN_INT(CLayoutInfoS1) OPKILN_INT(CLayoutInfoN)
  OPKILN_INT(CLayoutInfoG) OPKILN_INT(CLayoutInfoS2) OPKILN_INT(BatchNum) OPKILN_INT(reserved)
};

struct SoftMaxTiling {
  OPKILN_TILING_STRUCT(SoftMaxTiling)
  OPKILN_UINT(srcM) OPKILN_UINT(srcK) OPKILN_UINT(srcSize) OPKILN_UINT(outMaxM)
  OPKILN_UINT(outMaxK) OPKILN_UINT(outMaxSize) OPKILN_UINT(splitM) OPKILN_UINT(splitK)
  OPKILN_UINT(splitSize) OPKILN_UINT(reduceM) OPKILN_UINT(reduceK) OPKILN_UINT(reduceSize)
  OPKILN_UINT(rangeM) OPKILN_UINT(tailM) OPKILN_UINT(tailSplitSize) OPKILN_UINT(tailReduceSize)
};
// clang-format on

}  // namespace AscendC::tiling

#undef OPKILN_INT
#undef OPKILN_UINT

using AscendC::tiling::SoftMaxTiling;
using AscendC::tiling::TCubeTiling;

namespace AscendC {
using tiling::SoftMaxTiling;
using tiling::TCubeTiling;
}  // namespace AscendC

namespace optiling {
using ::SoftMaxTiling;
using ::TCubeTiling;
}  // namespace optiling
