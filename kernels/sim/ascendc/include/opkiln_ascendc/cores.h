// Which core this is, and how cores wait for each other.
//
// On Ascend910B and its variants, the cube unit and the vector unit are in separate cores, which
// share only device memory. Elsewhere a block is one core with both. A kernel states its task type
// with KERNEL_TASK_TYPE_DEFAULT, or for one tiling key with KERNEL_TASK_TYPE:
//
//   KERNEL_TYPE_           A block has                  The default for a kernel that uses
//   AIV_ONLY, MIX_AIV_1_0  a vector core                no cube unit
//   AIC_ONLY, MIX_AIC_1_0  a cube core                  only the cube unit
//   MIX_AIC_1_1            one of each
//   MIX_AIC_1_2            a cube and two vector cores  both, or Matmul without ASCENDC_CUBE_ONLY
#pragma once

#include "events.h"
#include "tensors.h"

enum KernelMetaType {
  KERNEL_TYPE_AIV_ONLY,
  KERNEL_TYPE_MIX_AIV_1_0,
  KERNEL_TYPE_VECTORCORE,
  KERNEL_TYPE_AIC_ONLY,
  KERNEL_TYPE_MIX_AIC_1_0,
  KERNEL_TYPE_MIX_AIC_1_1,
  KERNEL_TYPE_AICORE,
  KERNEL_TYPE_MIX_AICORE,
  KERNEL_TYPE_MIX_VECTOR_CORE,
  KERNEL_TYPE_MIX_AIC_1_2,
};

namespace opkiln_ascendc {

// Outside a function, it holds for every kernel of the program.
inline bool DeclareTask(KernelMetaType type, bool is_for_key) {
  const Task task = type <= KERNEL_TYPE_VECTORCORE    ? Task::kVector
                    : type <= KERNEL_TYPE_MIX_AIC_1_0 ? Task::kCube
                    : type < KERNEL_TYPE_MIX_AIC_1_2  ? Task::kCubeAndVector
                                                      : Task::kCubeAndTwoVectors;
  if (host != nullptr) {
    host->declare_task(task, is_for_key);
  } else {
    traits.task = task;
  }
  return true;
}

}  // namespace opkiln_ascendc

#define KERNEL_TASK_TYPE_DEFAULT(type) \
  [[maybe_unused]] const bool opkiln_task_type = opkiln_ascendc::DeclareTask(type, false)
#define KERNEL_TASK_TYPE(key, type) \
  static_cast<void>(TILING_KEY_IS(key) && opkiln_ascendc::DeclareTask(type, true))
#define TILING_KEY_IS(key) (opkiln_ascendc::host->tiling_key == (key))
#define TILING_KEY_VAR (opkiln_ascendc::host->tiling_key)

// The device's compiler builds a kernel once for each kind of core. Here one build serves both.
#define ASCEND_IS_AIV (opkiln_ascendc::host->self.has_vector_unit)
#define ASCEND_IS_AIC (opkiln_ascendc::host->self.has_cube_unit)
#define ASCEND_IS_NOT_AIV (!ASCEND_IS_AIV)
#define ASCEND_IS_NOT_AIC (!ASCEND_IS_AIC)
#define g_coreType (ASCEND_IS_AIV ? ::AscendC::AIV : ::AscendC::AIC)

namespace AscendC {

inline constexpr int32_t MIX = 0;
inline constexpr int32_t AIC = 1;
inline constexpr int32_t AIV = 2;

inline int64_t GetBlockIdx() { return opkiln_ascendc::host->self.index; }
inline int64_t GetBlockNum() { return opkiln_ascendc::host->block_count; }
inline int64_t GetSubBlockIdx() { return opkiln_ascendc::host->self.sub_index; }
inline int64_t GetSubBlockNum() { return opkiln_ascendc::host->self.sub_count; }
inline int64_t GetTaskRation() { return GetSubBlockNum(); }

template <bool kVectorOnly = true>
void SyncAll(OPKILN_SITE) {
  opkiln_ascendc::host->sync_all(site, kVectorOnly, 0);
}
// The simulated cores need no room for their flags, here and in IBSet and IBWait.
template <bool kVectorOnly = true>
void SyncAll(const GlobalTensor<int32_t>&, const LocalTensor<int32_t>&, int32_t cores = 0,
             OPKILN_SITE) {
  opkiln_ascendc::host->sync_all(site, kVectorOnly, cores);
}

template <bool kVectorOnly = true>
void IBSet(const GlobalTensor<int32_t>& flags, const LocalTensor<int32_t>&, int32_t block,
           int32_t id, OPKILN_SITE) {
  opkiln_ascendc::host->set_core_flag(site, flags.place(), block, id);
}
template <bool kVectorOnly = true>
void IBWait(const GlobalTensor<int32_t>& flags, const LocalTensor<int32_t>&, int32_t block,
            int32_t id, OPKILN_SITE) {
  opkiln_ascendc::host->wait_core_flag(site, flags.place(), block, id);
}

// Mode 0 joins all cores of one kind, 1 a block's vector cores, and 2 those and its cube core.
template <uint8_t kMode, pipe_t kPipe>
void CrossCoreSetFlag(uint16_t id, OPKILN_SITE) {
  opkiln_ascendc::host->set_cross_core_flag(site, kMode, kPipe, id);
}
template <uint8_t kMode = 0, pipe_t kPipe = PIPE_S>
void CrossCoreWaitFlag(uint16_t id, OPKILN_SITE) {
  opkiln_ascendc::host->wait_cross_core_flag(site, id);
}

enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };

template <typename T, CacheLine kLines, DcciDst = DcciDst::CACHELINE_OUT>
void DataCacheCleanAndInvalid(const GlobalTensor<T>& tensor, OPKILN_SITE) {
  const bool is_all = kLines == CacheLine::ENTIRE_DATA_CACHE;
  opkiln_ascendc::host->clean_cache(site, is_all ? opkiln_ascendc::Global() : tensor.place());
}

}  // namespace AscendC

enum cache_line_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum dcci_dst_t { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };

inline void dcci(const volatile void* address, int64_t lines, int64_t = CACHELINE_OUT,
                 OPKILN_SITE) {
  const void* const line = lines == ENTIRE_DATA_CACHE ? nullptr : const_cast<const void*>(address);
  opkiln_ascendc::host->clean_cache(site, {line, 0});
}

inline int64_t get_block_idx() { return AscendC::GetBlockIdx() / AscendC::GetSubBlockNum(); }
inline int64_t get_block_num() { return AscendC::GetBlockNum(); }
inline int64_t get_subblockid() { return AscendC::GetSubBlockIdx(); }
inline int64_t get_subblockdim() { return AscendC::GetSubBlockNum(); }
