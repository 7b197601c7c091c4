// The tiling functions of the Matmul object and of SoftMax. They give a valid tiling, which need
// not be the one that the device's toolchain would pick.
#pragma once

#include "../library_tilings.h"
#include "platform.h"

namespace matmul_tiling {

enum class TPosition {
  GM,
  A1,
  A2,
  B1,
  B2,
  C1,
  C2,
  CO1,
  CO2,
  VECIN,
  VECOUT,
  VECCALC,
  TSCM,
  LCM = VECCALC
};
enum class CubeFormat { ND, NZ, ZN, ZZ, NN, ND_ALIGN, SCALAR, VECTOR };
enum class MatrixTraverse { NOSET, FIRSTM, FIRSTN };
enum class DataType {
  DT_FLOAT = 0,
  DT_FLOAT16 = 1,
  DT_INT8 = 2,
  DT_INT32 = 3,
  DT_UINT8 = 4,
  DT_BF16 = 27,
  DT_BFLOAT16 = DT_BF16,
};

// For one core. Each function gives 0, or -1 if it fails.
class MatmulApiTiling {
 public:
  MatmulApiTiling() : MatmulApiTiling(*platform_ascendc::PlatformAscendCManager::GetInstance()) {}
  explicit MatmulApiTiling(const platform_ascendc::PlatformAscendC& soc) {
    soc.GetCoreMemSize(platform_ascendc::CoreMemType::L0_C, l0c_bytes_);
    soc.GetCoreMemSize(platform_ascendc::CoreMemType::UB, unified_bytes_);
  }

  int32_t SetAType(TPosition, CubeFormat, DataType dtype, bool /*is_transposed*/ = false) {
    return factor_bytes_ = ge::GetSizeByDataType(static_cast<ge::DataType>(dtype)), 0;
  }
  int32_t SetBType(TPosition, CubeFormat, DataType, bool /*is_transposed*/ = false) { return 0; }
  int32_t SetCType(TPosition position, CubeFormat, DataType) {
    return is_c_local_ = position != TPosition::GM, 0;
  }
  int32_t SetBiasType(TPosition, CubeFormat, DataType) { return 0; }
  int32_t SetBias(bool has_bias = false) { return tiling_.isBias = has_bias, 0; }
  int32_t EnableBias(bool has_bias = false) { return SetBias(has_bias); }

  int32_t SetOrgShape(int32_t m, int32_t n, int32_t k) { return SetOrgShape(m, n, k, k); }
  int32_t SetOrgShape(int32_t m, int32_t n, int32_t ka, int32_t kb) {
    return tiling_.M = m, tiling_.N = n, tiling_.Ka = ka, tiling_.Kb = kb, 0;
  }
  int32_t SetShape(int32_t m, int32_t n, int32_t k) { return m_ = m, n_ = n, k_ = k, 0; }
  // Here and below, -1 leaves a size to the tiling.
  int32_t SetFixSplit(int32_t m = -1, int32_t n = -1, int32_t k = -1) {
    return tiling_.baseM = m, tiling_.baseN = n, tiling_.baseK = k, 0;
  }
  int32_t SetBufferSpace(int32_t /*l1*/ = -1, int32_t l0c = -1, int32_t unified = -1,
                         int32_t /*bias*/ = -1) {
    if (l0c > 0) l0c_bytes_ = l0c;
    if (unified > 0) unified_bytes_ = unified;
    return 0;
  }
  int32_t SetTraverse(MatrixTraverse order) {
    return tiling_.iterateOrder = order == MatrixTraverse::FIRSTN, 0;
  }

  int64_t GetTiling(TCubeTiling& tiling) {
    if (m_ <= 0) SetShape(tiling_.M, tiling_.N, tiling_.Ka);
    if (tiling_.M <= 0) SetOrgShape(m_, n_, k_);
    if (m_ <= 0 || n_ <= 0 || k_ <= 0 || cores_ <= 0) return -1;
    ShareAmongCores();
    if (!CutIntoTiles()) return -1;
    TCubeTiling& t = tiling_;
    t.depthA1 = t.depthB1 = t.stepM = t.stepN = t.stepKa = t.stepKb = t.dbL0A = t.dbL0B = t.dbL0C =
        1;
    tiling = t;
    return 0;
  }
  int32_t GetBaseM() const { return tiling_.baseM; }
  int32_t GetBaseN() const { return tiling_.baseN; }
  int32_t GetBaseK() const { return tiling_.baseK; }

 protected:
  TCubeTiling tiling_;
  int32_t cores_ = 1;

 private:
  static int32_t Pieces(int32_t size, int32_t piece) { return (size + piece - 1) / piece; }
  static int32_t Up(int32_t size, int32_t grain) { return Pieces(size, grain) * grain; }

  // The least share, and of those the squarest.
  void ShareAmongCores() {
    TCubeTiling& t = tiling_;
    const int32_t fixed_m = t.singleCoreM, fixed_n = t.singleCoreN;
    const auto share = [](int32_t size, int32_t parts, int32_t fixed, int32_t base) {
      return fixed > 0 ? fixed : std::min(size, Up(Pieces(size, parts), base > 0 ? base : 16));
    };
    const auto cost = [](int64_t m, int64_t n) { return std::pair(m * n, m + n); };
    for (int32_t down = 1; down <= cores_; ++down) {
      const int32_t m = share(m_, down, fixed_m, t.baseM),
                    n = share(n_, cores_ / down, fixed_n, t.baseN);
      if (down == 1 || cost(m, n) < cost(t.singleCoreM, t.singleCoreN))
        t.singleCoreM = m, t.singleCoreN = n;
    }
    t.singleCoreK = k_;
    t.usedCoreNum = Pieces(m_, t.singleCoreM) * Pieces(n_, t.singleCoreN);
  }

  // A kernel that takes tiles into its unified buffer needs room for several.
  bool CutIntoTiles() {
    TCubeTiling& t = tiling_;
    const int32_t sums = (is_c_local_ ? std::min(l0c_bytes_, unified_bytes_ / 4) : l0c_bytes_) / 4;
    const auto fit = [](int32_t share, int32_t most) {
      return std::min(Up(share, 16), 1 << std::ilogb(std::max(most, 16)));
    };
    if (t.baseM <= 0)
      t.baseM = fit(t.singleCoreM, t.baseN > 0 ? std::min(128, sums / t.baseN) : 128);
    if (t.baseN <= 0) t.baseN = fit(t.singleCoreN, std::min(256, sums / t.baseM));
    if (t.baseK <= 0) t.baseK = fit(k_, (32 << 10) / factor_bytes_ / std::max(t.baseM, t.baseN));
    return t.baseM % 16 == 0 && t.baseN % 16 == 0 && uint64_t{4} * t.baseM * t.baseN <= l0c_bytes_;
  }

  int32_t m_ = 0, n_ = 0, k_ = 0;
  int32_t factor_bytes_ = 2;
  bool is_c_local_ = false;
  uint64_t l0c_bytes_ = 0, unified_bytes_ = 0;
};

class MultiCoreMatmulTiling : public MatmulApiTiling {
 public:
  using MatmulApiTiling::MatmulApiTiling;

  int32_t SetDim(int32_t cores) { return cores_ = cores, 0; }
  int32_t SetSingleShape(int32_t m = -1, int32_t n = -1, int32_t /*k*/ = -1) {
    return tiling_.singleCoreM = m, tiling_.singleCoreN = n, 0;
  }
  int32_t GetSingleShape(int32_t& m, int32_t& n, int32_t& k) const {
    return m = tiling_.singleCoreM, n = tiling_.singleCoreN, k = tiling_.singleCoreK, 0;
  }
};

}  // namespace matmul_tiling

namespace AscendC {

// The simulated library needs no room, but kernels make a buffer of this size.
inline uint32_t GetSoftMaxMinTmpSize(const ge::Shape&, uint32_t, bool) { return 32; }
inline uint32_t GetSoftMaxMaxTmpSize(const ge::Shape&, uint32_t, bool) { return 32; }

#define OPKILN_ROOM_OF(Name)                                                             \
  inline void Get##Name##MaxMinTmpSize(const ge::Shape&, uint32_t, bool, uint32_t& most, \
                                       uint32_t& least) {                                \
    most = least = 32;                                                                   \
  }
// clang-format off
OPKILN_ROOM_OF(Tanh) OPKILN_ROOM_OF(Sigmoid) OPKILN_ROOM_OF(Erf) OPKILN_ROOM_OF(Erfc)
OPKILN_ROOM_OF(Sin) OPKILN_ROOM_OF(Cos) OPKILN_ROOM_OF(Tan) OPKILN_ROOM_OF(Asin) OPKILN_ROOM_OF(Acos)
OPKILN_ROOM_OF(Atan) OPKILN_ROOM_OF(Sinh) OPKILN_ROOM_OF(Cosh) OPKILN_ROOM_OF(Asinh)
OPKILN_ROOM_OF(Acosh) OPKILN_ROOM_OF(Atanh) OPKILN_ROOM_OF(Log) OPKILN_ROOM_OF(Log2)
OPKILN_ROOM_OF(Log10) OPKILN_ROOM_OF(Floor) OPKILN_ROOM_OF(Ceil) OPKILN_ROOM_OF(Trunc)
OPKILN_ROOM_OF(Frac) OPKILN_ROOM_OF(Sign) OPKILN_ROOM_OF(Clamp) OPKILN_ROOM_OF(Xor)
// clang-format on
#undef OPKILN_ROOM_OF

                        inline void SoftMaxTilingFunc(const ge::Shape& shape,
                                                      uint32_t element_bytes, uint32_t /*room*/,
                                                      SoftMaxTiling& tiling) {
  tiling.srcK = tiling.splitK = shape.GetDim(shape.GetDimNum() - 1);
  tiling.srcSize = tiling.splitSize = shape.GetShapeSize();
  tiling.srcM = tiling.splitM = tiling.outMaxM = tiling.reduceM =
      tiling.srcSize / std::max(tiling.srcK, 1U);
  tiling.outMaxK = tiling.reduceK = 32 / element_bytes;
  tiling.outMaxSize = tiling.reduceSize = tiling.outMaxM * tiling.outMaxK;
  tiling.rangeM = 1;
}

}  // namespace AscendC
