// The cube unit's own calls.
//
//   device memory ─DataCopy→ A1, B1 ─LoadData→ A2, B2 ─Mmad→ CO1 ─Fixpipe→ device memory
//
// A2 holds fractals row by row. B2 does too, but each of its fractals is transposed. CO1 holds
// fractals of 16 by 16 sums, column by column.
#pragma once

#include "layouts.h"

enum QuantMode_t { NoQuant, F322F16, F322BF16, DEQF16, QF322B8_PRE, REQ8 };

namespace AscendC {

using ::QuantMode_t;

// All count fractals. The stride is from start to start, and the gap from end to start.
struct LoadData2DParams {
  uint16_t startIndex = 0;
  uint8_t repeatTimes = 0;
  uint16_t srcStride = 0;
  uint8_t sid = 0;
  uint16_t dstGap = 0;
  bool ifTranspose = false;
  uint8_t addrMode = 0;
};
using LoadData2dParams = LoadData2DParams;

// The source counts squares, which are one fractal of 16-bit elements and two of any other.
struct LoadData2dTransposeParams {
  uint16_t startIndex = 0;
  uint8_t repeatTimes = 0;
  uint16_t srcStride = 0;
  uint16_t dstGap = 0;
  uint16_t dstFracGap = 0;
  uint8_t addrMode = 0;
};

// Each repeat fills `blockNum` blocks of L1, or fractals of L0A or L0B.
template <typename T>
struct InitConstValueParams {
  InitConstValueParams() = default;
  InitConstValueParams(uint16_t repeats, uint16_t blocks, uint16_t gap, T value)
      : repeatTimes(repeats), blockNum(blocks), dstGap(gap), initValue(value) {}

  uint16_t repeatTimes = 0;
  uint16_t blockNum = 0;
  uint16_t dstGap = 0;
  T initValue{};
};

struct MmadParams {
  MmadParams() = default;
  MmadParams(uint16_t rows, uint16_t columns, uint16_t terms, uint8_t unit_flag, bool from_bias,
             bool starts)
      : m(rows),
        n(columns),
        k(terms),
        unitFlag(unit_flag),
        cmatrixSource(from_bias),
        cmatrixInitVal(starts) {}
  MmadParams(uint16_t rows, uint16_t columns, uint16_t terms, bool accumulates, int32_t, bool, bool,
             bool)
      : m(rows), n(columns), k(terms), isBias(accumulates) {}

  uint16_t m = 0;
  uint16_t n = 0;
  uint16_t k = 0;
  bool isBias = false;
  uint8_t unitFlag = 0;
  bool cmatrixSource = false;
  // Whether the sums start from 0, and not from what CO1 holds.
  bool cmatrixInitVal = true;
  bool kDirectionAlign = false;
};

enum class CO2Layout : uint8_t { NZ, ROW_MAJOR };
struct FixpipeConfig {
  CO2Layout format;
};
inline constexpr FixpipeConfig CFG_NZ{CO2Layout::NZ};
inline constexpr FixpipeConfig CFG_ROW_MAJOR{CO2Layout::ROW_MAJOR};

struct FixpipeParamsV220 {
  FixpipeParamsV220() = default;
  FixpipeParamsV220(uint16_t columns, uint16_t rows, uint16_t source_stride, uint32_t stride,
                    bool relu)
      : nSize(columns), mSize(rows), srcStride(source_stride), dstStride(stride), reluEn(relu) {}
  FixpipeParamsV220(uint16_t columns, uint16_t rows, uint16_t source_stride, uint32_t stride,
                    bool relu, QuantMode_t mode, int64_t scale, uint16_t batches,
                    uint16_t source_batch_stride, uint16_t batch_stride, uint8_t unit_flag)
      : nSize(columns),
        mSize(rows),
        srcStride(source_stride),
        dstStride(stride),
        reluEn(relu),
        quantPre(mode),
        deqScalar(scale),
        ndNum(batches),
        srcNdStride(source_batch_stride),
        dstNdStride(batch_stride),
        unitFlag(unit_flag) {}

  uint16_t nSize = 0;
  uint16_t mSize = 0;
  // The rows of each column of fractals in CO1.
  uint16_t srcStride = 0;
  // The elements of a row, or for NZ the blocks of a column of fractals.
  uint32_t dstStride = 0;
  bool reluEn = false;
  QuantMode_t quantPre = NoQuant;
  // Its low word is a float's bits.
  uint64_t deqScalar = 0;
  uint16_t ndNum = 1;
  uint16_t srcNdStride = 0;  // In fractals of sums.
  uint16_t dstNdStride = 0;
  uint8_t unitFlag = 0;
};

// What a DataCopyParams's lengths count: blocks, fractals of sums, or their rows.
enum class BlockMode { BLOCK_MODE_NORMAL, BLOCK_MODE_MATRIX, BLOCK_MODE_VECTOR };

struct DataCopyEnhancedParams {
  BlockMode blockMode = BlockMode::BLOCK_MODE_NORMAL;
  bool isRelu = false;
};

template <typename T, template <typename> class From>
void LoadData(const LocalTensor<T>& dst, const From<T>& src, const LoadData2DParams& params,
              OPKILN_SITE) {
  using namespace opkiln_ascendc;
  if (params.ifTranspose && sizeof(T) != 2) {
    host->fail(site, "LoadData transposes only 16-bit elements; use LoadDataWithTranspose");
  }
  constexpr int64_t c0 = kC0<T>, fractal = kFractalRows * c0;
  const Matrix from =
      MatrixOf(src[params.startIndex * fractal], {c0}, {}, params.srcStride * fractal);
  IssueMatrixCopy(
      site, {"LoadData", MatrixOf(dst, {c0}, {}, (1 + params.dstGap) * fractal),
             params.ifTranspose ? from.Transposed() : from, kFractalRows, c0, params.repeatTimes});
}

template <typename T>
void LoadDataWithTranspose(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                           const LoadData2dTransposeParams& params, OPKILN_SITE) {
  using namespace opkiln_ascendc;
  constexpr int64_t c0 = kC0<T>, fractal = kFractalRows * c0, side = max(c0, kFractalRows);
  const int64_t next = (1 + params.dstFracGap) * fractal;
  const Matrix from = MatrixOf(src[params.startIndex * side * side], {c0, kFractalRows, fractal},
                               {1, c0, fractal}, params.srcStride * side * side);
  const Matrix to =
      MatrixOf(dst, {c0, kFractalRows, next}, {1, c0, next}, (1 + params.dstGap) * fractal);
  IssueMatrixCopy(site,
                  {"LoadDataWithTranspose", to, from.Transposed(), side, side, params.repeatTimes});
}

template <typename T>
void InitConstValue(const LocalTensor<T>& dst, const InitConstValueParams<T>& params, OPKILN_SITE) {
  using namespace opkiln_ascendc;
  const int64_t unit = host->block_bytes_at(site, dst.place()) / sizeof(T);
  for (int64_t repeat = 0; repeat < params.repeatTimes; ++repeat) {
    const Place place = dst[repeat * (params.blockNum + params.dstGap) * unit].place();
    host->fill(site, "InitConstValue", &place, &params.initValue, sizeof(T),
               params.blockNum * unit);
  }
}

}  // namespace AscendC

namespace opkiln_ascendc {

template <typename Sum, typename A, typename B>
void IssueMmad(Site site, const AscendC::LocalTensor<Sum>& c, const AscendC::LocalTensor<A>& a,
               const AscendC::LocalTensor<B>& b, const Matrix* bias,
               const AscendC::MmadParams& params) {
  static_cast<void>(kUsesCubeUnit<Sum>);
  constexpr int64_t c0 = kC0<A>, fractal = kFractalRows * c0;
  const auto up = [](int64_t size, int64_t grain) { return (size + grain - 1) / grain * grain; };
  const int64_t terms = up(params.k, params.kDirectionAlign ? max(c0, kFractalRows) : c0);
  // A single row is a plain vector.
  const Matrix left = params.m == 1
                          ? MatrixOf(a, {}, {})
                          : MatrixOf(a, {c0, kFractalRows, terms * kFractalRows}, {1, c0, fractal});
  const Matrix right = MatrixOf(b, {1, c0, up(params.n, kFractalRows) * c0}, {c0});
  const Matrix sums = MatrixOf(c, {16}, {1, 16, up(params.m, kFractalRows) * 16});
  const Product product{"Mmad",   sums,
                        left,     right,
                        params.m, params.n,
                        params.k, bias == nullptr && (params.isBias || !params.cmatrixInitVal),
                        bias,     params.unitFlag != 0};
  host->multiply(site, &product);
}

}  // namespace opkiln_ascendc

namespace AscendC {

template <typename Sum, typename A, typename B>
void Mmad(const LocalTensor<Sum>& c, const LocalTensor<A>& a, const LocalTensor<B>& b,
          const MmadParams& params, OPKILN_SITE) {
  using namespace opkiln_ascendc;
  // The biases are at the start of their table.
  const Matrix table = MatrixOf(LocalTensor<Sum>(TPosition::C2, 0, params.n, site), {0}, {});
  const bool has_bias = params.cmatrixSource && !params.cmatrixInitVal;
  IssueMmad(site, c, a, b, has_bias ? &table : nullptr, params);
}

template <typename Sum, typename A, typename B, typename Bias>
void Mmad(const LocalTensor<Sum>& c, const LocalTensor<A>& a, const LocalTensor<B>& b,
          const LocalTensor<Bias>& bias, const MmadParams& params, OPKILN_SITE) {
  using namespace opkiln_ascendc;
  const Matrix row = MatrixOf(bias, {0}, {});
  IssueMmad(site, c, a, b, &row, params);
}

template <typename T, typename Sum, const FixpipeConfig& kConfig = CFG_ROW_MAJOR,
          template <typename> class To>
void Fixpipe(const To<T>& dst, const LocalTensor<Sum>& src, const FixpipeParamsV220& params,
             OPKILN_SITE) {
  using namespace opkiln_ascendc;
  if ((params.quantPre == NoQuant) != std::is_same_v<T, Sum>) {
    host->fail(site, "Fixpipe's quantPre must be NoQuant exactly when its tensors have one type");
  }
  constexpr int64_t c0 = max(kC0<T>, int64_t{16});
  const Matrix to = kConfig.format == CO2Layout::NZ
                        ? MatrixOf(dst, {c0}, {1, c0, params.dstStride * kC0<T>})
                        : MatrixOf(dst, {params.dstStride}, {}, params.dstNdStride);
  const Matrix from = MatrixOf(src, {16}, {1, 16, params.srcStride * 16}, params.srcNdStride * 256);
  MatrixCopy copy{"Fixpipe",    to,           from,
                  params.mSize, params.nSize, kConfig.format == CO2Layout::NZ ? 1 : params.ndNum};
  if (params.quantPre >= DEQF16) copy.scale = __builtin_bit_cast(float, uint32_t(params.deqScalar));
  copy.has_relu = params.reluEn;
  copy.has_unit_flag = params.unitFlag != 0;
  IssueMatrixCopy(site, copy);
}

// Between CO1 and CO2, on a SoC whose cores have both units. The gap in CO2 counts blocks.
template <typename T, typename U, template <typename> class To, template <typename> class From>
void DataCopy(const To<T>& dst, const From<U>& src, const DataCopyParams& params,
              const DataCopyEnhancedParams& enhanced, OPKILN_SITE) {
  using namespace opkiln_ascendc;
  if (enhanced.blockMode == BlockMode::BLOCK_MODE_NORMAL) return DataCopy(dst, src, params, site);
  const int64_t unit = enhanced.blockMode == BlockMode::BLOCK_MODE_MATRIX ? 256 : 16;
  const int64_t length = params.blockLen * unit;
  MatrixCopy copy{"DataCopy", MatrixOf(dst, {length + params.dstStride * kC0<T>}, {}),
                  MatrixOf(src, {length + params.srcStride * 256}, {}), params.blockCount, length};
  copy.has_relu = enhanced.isRelu;
  IssueMatrixCopy(site, copy);
}

}  // namespace AscendC
