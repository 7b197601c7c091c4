// What host code can learn of the SoC.
#pragma once

#include "contexts.h"

namespace opkiln_ascendc {

// That of the call that is being tiled.
inline const fe::PlatFormInfos* platform = nullptr;

}  // namespace opkiln_ascendc

namespace platform_ascendc {

enum class CoreMemType { L0_A, L0_B, L0_C, L1, L2, UB, HBM };
enum class SocVersion {
  ASCEND910,
  ASCEND910B,
  ASCEND310P,
  ASCEND310B,
  ASCEND910_93,
  RESERVED_VERSION = 99999
};

class PlatformAscendC {
 public:
  explicit PlatformAscendC(const fe::PlatFormInfos* soc) : soc_(*soc) {}

  uint32_t GetCoreNum() const { return soc_.is_split ? soc_.vector_cores : soc_.cube_cores; }
  uint32_t GetCoreNumAic() const { return soc_.cube_cores; }
  uint32_t GetCoreNumAiv() const { return soc_.vector_cores; }
  // The blocks for this many slices of work, where a block may have two vector cores.
  uint32_t CalcTschBlockDim(uint32_t slices, uint32_t cube_cores, uint32_t vector_cores) const {
    if (cube_cores == 0 || vector_cores < cube_cores) return slices;
    const uint32_t ratio = vector_cores / cube_cores;
    return (slices + ratio - 1) / ratio;
  }

  // opkiln knows no size for L2, and gives 0.
  void GetCoreMemSize(CoreMemType type, uint64_t& bytes) const {
    const int64_t sizes[] = {soc_.l0_bytes,      soc_.l0_bytes,    soc_.l0c_bytes, soc_.l1_bytes, 0,
                             soc_.unified_bytes, soc_.memory_bytes};
    bytes = sizes[static_cast<int>(type)];
  }
  // The simulated library needs none.
  uint32_t GetLibApiWorkSpaceSize() const { return 0; }

  SocVersion GetSocVersion() const {
    const std::string name = soc_.soc;
    if (name.starts_with("Ascend910B")) return SocVersion::ASCEND910B;
    if (name == "Ascend910") return SocVersion::ASCEND910;
    if (name == "Ascend310P") return SocVersion::ASCEND310P;
    return name == "Ascend310B" ? SocVersion::ASCEND310B : SocVersion::RESERVED_VERSION;
  }

 private:
  fe::PlatFormInfos soc_;
};

struct PlatformAscendCManager {
  static PlatformAscendC* GetInstance(const char* /*soc*/ = nullptr) {
    static PlatformAscendC instance(opkiln_ascendc::platform);
    return &instance;
  }
};

}  // namespace platform_ascendc
