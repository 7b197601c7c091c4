// The Matmul object, which multiplies a core's share of a product in tiles of baseM by baseN.
//
// The library behind it synchronises itself, so each of its calls comes after all earlier work of
// the core. All later work comes after the call, or for an asynchronous one after its wait.
#pragma once

#include "cores.h"
#include "layouts.h"
#include "library_tilings.h"
#include "queues.h"

enum class CubeFormat { ND, NZ, ZN, ZZ, NN, ND_ALIGN, SCALAR, VECTOR };
enum class LayoutMode { NONE, BSNGD, SBNGD, BNGS1S2, NORMAL };

// It picks among the device's schedules, which all give one result.
struct MatmulConfig {};
inline constexpr MatmulConfig CFG_NORM, CFG_MDL, CFG_IBSHARE_NORM;
template <typename... Options>
constexpr MatmulConfig GetNormalConfig(Options...) {
  return {};
}
template <typename... Options>
constexpr MatmulConfig GetMDLConfig(Options...) {
  return {};
}

namespace AscendC {

using ::CubeFormat;
using ::LayoutMode;
using ::MatmulConfig;

template <TPosition kPosition, CubeFormat kFormat, typename Type, bool kMayTranspose = false,
          LayoutMode = LayoutMode::NONE, bool kIsShared = false>
struct MatmulType {
  static_assert(kFormat == CubeFormat::ND || kFormat == CubeFormat::ND_ALIGN ||
                    kFormat == CubeFormat::NZ || kFormat == CubeFormat::VECTOR,
                "opkiln's Matmul takes the formats ND, ND_ALIGN, NZ and VECTOR");
  using T = Type;
  static constexpr TPosition pos = kPosition;
  static constexpr CubeFormat format = kFormat;
  static constexpr bool isTrans = kMayTranspose;
};

// A kernel that runs on the cube core itself uses this, and calls Init.
template <typename A, typename B, typename C, typename Bias = C, const auto& kConfig = CFG_NORM>
class MatmulImpl {
 public:
  void Init(const TCubeTiling* tiling, TPipe* = nullptr) {
    static_cast<void>(opkiln_ascendc::kUsesCubeUnit<A>);
    tiling_ = *tiling;
    SetOrgShape(tiling->M, tiling->N, tiling->Ka, tiling->Kb);
    SetSingleShape(tiling->singleCoreM, tiling->singleCoreN, tiling->singleCoreK);
    is_ready_ = true;
  }
  void SetSubBlockIdx(uint8_t) {}

  // The shapes of the whole matrices, which give their strides.
  void SetOrgShape(int m, int n, int k) { SetOrgShape(m, n, k, k); }
  void SetOrgShape(int m, int n, int ka, int kb, int kc = 0) {
    tiling_.M = m, tiling_.N = n, tiling_.Ka = ka, tiling_.Kb = kb;
    c_columns_ = kc != 0 ? kc : n;
  }
  // The shape of this core's share. -1 leaves a size as it is.
  void SetSingleShape(int m, int n, int k) {
    if (m != -1) tiling_.singleCoreM = m;
    if (n != -1) tiling_.singleCoreN = n;
    if (k != -1) tiling_.singleCoreK = k;
    Restart();
  }
  void SetTail(int m = -1, int n = -1, int k = -1) { SetSingleShape(m, n, k); }

  template <template <typename> class Tensor>
  void SetTensorA(const Tensor<typename A::T>& a, bool is_transposed = false) {
    a_ = a.place(), is_a_transposed_ = is_transposed;
    Restart();
  }
  template <template <typename> class Tensor>
  void SetTensorB(const Tensor<typename B::T>& b, bool is_transposed = false) {
    b_ = b.place(), is_b_transposed_ = is_transposed;
    Restart();
  }
  template <template <typename> class Tensor>
  void SetBias(const Tensor<typename Bias::T>& bias) {
    bias_ = bias.place(), has_bias_ = true;
  }
  void DisableBias() { has_bias_ = false; }
  void ClearBias() { DisableBias(); }
  // Its low word is a float's bits.
  void SetQuantScalar(uint64_t scale) { scale_ = __builtin_bit_cast(float, uint32_t(scale)); }

  // The simulated library needs no room of its own.
  template <typename... Room>
  void SetWorkspace(const Room&...) {}
  void SetLocalWorkspace(const LocalTensor<uint8_t>&) {}
  void SetHF32(bool = false, int32_t = 0) {}

  // Multiplies the next tile, if there is one. Without kSync, each GetTensorC does that instead.
  template <bool kSync = true>
  bool Iterate(bool accumulates = false, OPKILN_SITE) {
    is_async_ = !kSync;
    if (is_async_) return true;
    Drain(site, "Iterate");
    const bool has_tile = MultiplyNext(site, "Iterate", accumulates);
    Drain(site, "Iterate");
    return has_tile;
  }

  // Writes the tile to its place in the core's share, or with `is_sequential` to the start.
  template <bool kSync = true, template <typename> class Tensor>
  void GetTensorC(const Tensor<typename C::T>& c, uint8_t is_atomic = 0, bool is_sequential = false,
                  OPKILN_SITE) {
    Drain(site, "GetTensorC");
    if (is_async_ && !MultiplyNext(site, "GetTensorC", false)) {
      opkiln_ascendc::host->fail(site, "GetTensorC is called more often than there are tiles");
    }
    Store(site, "GetTensorC", c.place(), is_atomic != 0, is_sequential || is_async_);
    if (kSync) Drain(site, "GetTensorC");
  }
  void WaitGetTensorC(OPKILN_SITE) { Drain(site, "WaitGetTensorC"); }

  template <bool kSync = true, template <typename> class Tensor>
  void IterateAll(const Tensor<typename C::T>& c, uint8_t is_atomic = 0, bool is_sequential = false,
                  bool /*will_wait*/ = false, bool /*is_fake*/ = false, OPKILN_SITE) {
    Drain(site, "IterateAll");
    opkiln_ascendc::Place next = c.place();
    for (Restart(); MultiplyNext(site, "IterateAll", false);) {
      Store(site, "IterateAll", next, is_atomic != 0, is_sequential);
      if (is_sequential)
        next = Moved(next, int64_t{tiling_.baseM} * tiling_.baseN * sizeof(typename C::T));
    }
    if (kSync) Drain(site, "IterateAll");
  }
  void WaitIterateAll(OPKILN_SITE) { Drain(site, "WaitIterateAll"); }

  void End(OPKILN_SITE) { Drain(site, "End"); }

 private:
  using Sum = std::conditional_t<sizeof(typename A::T) == 1, int32_t, float>;

  struct Tile {
    int64_t row = 0, column = 0, rows = 0, columns = 0;
  };

  static void Drain(opkiln_ascendc::Site site, const char* call) {
    opkiln_ascendc::host->barrier(site, call, PIPE_ALL);
  }
  void Restart() { next_tile_ = 0; }

  static opkiln_ascendc::Place Moved(opkiln_ascendc::Place place, int64_t bytes) {
    place.local.offset += bytes, place.global.offset += bytes;
    return place;
  }

  // The part from `row` and `column` on, of a matrix that is stored as `rows` by `columns`.
  template <typename Type, bool kIsResult = false>
  static opkiln_ascendc::Matrix Part(const opkiln_ascendc::Place& place, int64_t rows,
                                     int64_t columns, int64_t row, int64_t column) {
    using namespace opkiln_ascendc;
    using T = typename Type::T;
    constexpr int64_t c0 = kIsResult && sizeof(T) == 4 ? 16 : kC0<T>;
    const bool is_aligned = Type::format == CubeFormat::ND_ALIGN;
    Matrix whole{
        place, DTypeOf<T>(), {is_aligned ? (columns + kC0<T> - 1) / kC0<T> * kC0<T> : columns}};
    if (Type::format == CubeFormat::NZ) {
      whole.rows = {c0};
      whole.columns = {1, c0, (rows + kFractalRows - 1) / kFractalRows * kFractalRows * c0};
    }
    whole.place =
        Moved(place, BytesOf<T>(whole.rows.OffsetOf(row) + whole.columns.OffsetOf(column)));
    return whole;
  }

  opkiln_ascendc::Matrix Sums() const {
    return {{}, opkiln_ascendc::DTypeOf<Sum>(), {}, {}, 0, this};
  }

  bool MultiplyNext(opkiln_ascendc::Site site, const char* call, bool accumulates) {
    using namespace opkiln_ascendc;
    const TCubeTiling& t = tiling_;
    if (!is_ready_)
      host->fail(site, "the Matmul object has no tiling: call REGIST_MATMUL_OBJ or Init first");
    if (t.baseM <= 0 || t.baseN <= 0)
      host->fail(site, "the Matmul object's baseM and baseN must be positive");
    const int64_t down = (t.singleCoreM + t.baseM - 1) / t.baseM,
                  across = (t.singleCoreN + t.baseN - 1) / t.baseN;
    if (next_tile_ >= down * across) return Restart(), false;
    const int64_t number = next_tile_++;
    tile_.row = (t.iterateOrder == 0 ? number % down : number / across) * t.baseM;
    tile_.column = (t.iterateOrder == 0 ? number / down : number % across) * t.baseN;
    tile_.rows = min(t.baseM, t.singleCoreM - tile_.row);
    tile_.columns = min(t.baseN, t.singleCoreN - tile_.column);
    // A factor in the core's own memory is only this core's share.
    const int64_t m = a_.is_global ? t.M : t.singleCoreM, ka = a_.is_global ? t.Ka : t.singleCoreK;
    const int64_t n = b_.is_global ? t.N : t.singleCoreN, kb = b_.is_global ? t.Kb : t.singleCoreK;
    const Matrix a = is_a_transposed_ ? Part<A>(a_, ka, m, 0, tile_.row).Transposed()
                                      : Part<A>(a_, m, ka, tile_.row, 0);
    const Matrix b = is_b_transposed_ ? Part<B>(b_, n, kb, tile_.column, 0).Transposed()
                                      : Part<B>(b_, kb, n, 0, tile_.column);
    const Matrix bias{
        Moved(bias_, BytesOf<typename Bias::T>(tile_.column)), DTypeOf<typename Bias::T>(), {0}};
    const Product product{call,
                          Sums(),
                          a,
                          b,
                          tile_.rows,
                          tile_.columns,
                          t.singleCoreK,
                          accumulates,
                          has_bias_ && !accumulates ? &bias : nullptr};
    host->multiply(site, &product);
    return true;
  }

  void Store(opkiln_ascendc::Site site, const char* call, const opkiln_ascendc::Place& c,
             bool is_atomic, bool is_sequential) {
    using namespace opkiln_ascendc;
    constexpr int64_t c0 = kC0<typename C::T>;
    const int64_t width = c.is_global ? tile_.columns : (tile_.columns + c0 - 1) / c0 * c0;
    const Matrix to =
        is_sequential ? Part<C, true>(c, tile_.rows, width, 0, 0)
        : c.is_global
            ? Part<C, true>(c, tiling_.M, c_columns_, tile_.row, tile_.column)
            : Part<C, true>(c, tiling_.singleCoreM, tiling_.singleCoreN, tile_.row, tile_.column);
    MatrixCopy copy{call, to, Sums(), tile_.rows, tile_.columns};
    copy.scale = scale_;
    copy.is_atomic = is_atomic;
    IssueMatrixCopy(site, copy);
  }

  TCubeTiling tiling_;
  int64_t c_columns_ = 0;
  opkiln_ascendc::Place a_, b_, bias_;
  bool is_ready_ = false, is_async_ = false;
  bool is_a_transposed_ = false, is_b_transposed_ = false, has_bias_ = false;
  float scale_ = 1;
  int64_t next_tile_ = 0;
  Tile tile_;
};

// Vector cores drive it, unless the kernel defines ASCENDC_CUBE_ONLY.
template <typename A, typename B, typename C, typename Bias = C, const auto& kConfig = CFG_NORM>
class Matmul : public MatmulImpl<A, B, C, Bias, kConfig> {};

}  // namespace AscendC

namespace opkiln_ascendc {

template <bool kIsCubeOnly>
bool RegisterMatmuls() {
  // The device's other cores only serve these.
  return kIsCubeOnly ? host->self.has_cube_unit : host->self.has_vector_unit;
}

// The kernel gives this one its tiling later, with Init.
template <bool kIsCubeOnly, typename Object>
bool RegisterMatmuls(Object&) {
  if constexpr (!kIsCubeOnly) static_cast<void>(kUsesVectorUnit<Object>);
  return RegisterMatmuls<kIsCubeOnly>();
}

template <bool kIsCubeOnly, typename Object, typename... Rest>
bool RegisterMatmuls(Object& object, const TCubeTiling* tiling, Rest&&... rest) {
  if constexpr (!kIsCubeOnly) static_cast<void>(kUsesVectorUnit<Object>);
  if (tiling != nullptr) object.Init(tiling);
  return RegisterMatmuls<kIsCubeOnly>(rest...);
}

}  // namespace opkiln_ascendc

namespace matmul {
using namespace AscendC;
}  // namespace matmul

#ifdef ASCENDC_CUBE_ONLY
#define OPKILN_IS_CUBE_ONLY true
#else
#define OPKILN_IS_CUBE_ONLY false
#endif

// Takes pairs of an object and its tiling's address. A core that only serves them returns here.
#define REGIST_MATMUL_OBJ(pipe, workspace, ...) \
  if (!opkiln_ascendc::RegisterMatmuls<OPKILN_IS_CUBE_ONLY>(__VA_ARGS__)) return
