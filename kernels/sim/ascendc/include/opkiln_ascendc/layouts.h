// Copies that change a matrix's layout.
//
// A *fractal* is 16 rows of one 32-byte block each. In the NZ format, a matrix is cut into columns
// of one block, and each column lies whole before the next.
#pragma once

#include "copies.h"

namespace opkiln_ascendc {

inline constexpr int64_t kFractalRows = 16;
inline constexpr int64_t kFractalBytes = kFractalRows * kBlockBytes;

// The elements of a block.
template <typename T>
inline constexpr int64_t kC0 = kBlockBytes / sizeof(T);

template <typename Tensor>
Matrix MatrixOf(const Tensor& tensor, Axis rows, Axis columns, int64_t batch_stride = 0) {
  return {tensor.place(), DTypeOf<std::remove_const_t<typename Tensor::PrimType>>(), rows, columns,
          batch_stride};
}

inline void IssueMatrixCopy(Site site, const MatrixCopy& copy) { host->copy_matrix(site, &copy); }

}  // namespace opkiln_ascendc

namespace AscendC {

// The two strides within the destination count blocks, and the others elements.
struct Nd2NzParams {
  Nd2NzParams() = default;
  Nd2NzParams(uint16_t count, uint16_t rows, uint32_t columns, uint64_t source_matrix_stride,
              uint64_t source_row_stride, uint16_t block_stride, uint16_t row_stride,
              uint32_t matrix_stride)
      : ndNum(count),
        nValue(rows),
        dValue(columns),
        srcNdMatrixStride(source_matrix_stride),
        srcDValue(source_row_stride),
        dstNzC0Stride(block_stride),
        dstNzNStride(row_stride),
        dstNzMatrixStride(matrix_stride) {}

  uint16_t ndNum = 0;
  uint16_t nValue = 0;
  uint32_t dValue = 0;
  uint64_t srcNdMatrixStride = 0;
  uint64_t srcDValue = 0;
  uint16_t dstNzC0Stride = 0;
  uint16_t dstNzNStride = 0;
  uint32_t dstNzMatrixStride = 0;
};

// The source's strides count fractals and rows of 16 elements, and the destination's elements.
struct Nz2NdParamsFull {
  Nz2NdParamsFull() = default;
  Nz2NdParamsFull(uint16_t count, uint16_t rows, uint16_t columns, uint16_t source_matrix_stride,
                  uint16_t source_block_stride, uint16_t row_stride, uint16_t matrix_stride)
      : ndNum(count),
        nValue(rows),
        dValue(columns),
        srcNdMatrixStride(source_matrix_stride),
        srcNStride(source_block_stride),
        dstDStride(row_stride),
        dstNdMatrixStride(matrix_stride) {}

  uint16_t ndNum = 1;
  uint16_t nValue = 0;
  uint16_t dValue = 0;
  uint16_t srcNdMatrixStride = 1;
  uint16_t srcNStride = 0;
  uint16_t dstDStride = 0;
  uint16_t dstNdMatrixStride = 1;
};

// Both count blocks.
struct BrcbRepeatParams {
  uint16_t dstBlkStride = 1;
  uint16_t dstRepStride = 8;
};

template <typename T, template <typename> class From>
void DataCopy(const LocalTensor<T>& to, const From<T>& from, const Nd2NzParams& params,
              OPKILN_SITE) {
  using namespace opkiln_ascendc;
  constexpr int64_t c0 = kC0<T>;
  const Matrix nz = MatrixOf(to, {params.dstNzNStride * c0}, {1, c0, params.dstNzC0Stride * c0},
                             params.dstNzMatrixStride);
  const Matrix nd = MatrixOf(from, {int64_t(params.srcDValue)}, {}, params.srcNdMatrixStride);
  IssueMatrixCopy(site, {"DataCopy", nz, nd, params.nValue, params.dValue, params.ndNum,
                         (c0 - params.dValue % c0) % c0});
}

template <typename T>
void DataCopy(const GlobalTensor<T>& to, const LocalTensor<T>& from, const Nz2NdParamsFull& params,
              OPKILN_SITE) {
  using namespace opkiln_ascendc;
  const Matrix nd = MatrixOf(to, {params.dstDStride}, {}, params.dstNdMatrixStride);
  const Matrix nz =
      MatrixOf(from, {16}, {1, 16, params.srcNStride * 16}, params.srcNdMatrixStride * 256);
  IssueMatrixCopy(site, {"DataCopy", nd, nz, params.nValue, params.dValue, params.ndNum});
}

// Each repeat takes eight elements, and fills a block with each.
template <typename T>
void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t repeats,
          const BrcbRepeatParams& params, OPKILN_SITE) {
  using namespace opkiln_ascendc;
  constexpr int64_t c0 = kC0<T>;
  const Matrix blocks = MatrixOf(dst, {params.dstBlkStride * c0}, {}, params.dstRepStride * c0);
  IssueMatrixCopy(site, {"Brcb", blocks, MatrixOf(src, {1}, {0}, 8), 8, c0, repeats});
}

// Of 16 by 16 elements.
template <typename T>
void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src, OPKILN_SITE) {
  using namespace opkiln_ascendc;
  static_assert(sizeof(T) == 2, "Transpose takes elements of 16 bits");
  IssueMatrixCopy(site, {"Transpose", MatrixOf(dst, {16}, {}), MatrixOf(src, {1}, {16}), 16, 16});
}

// Stretches the axes of size 1, of a shape with one axis or two.
template <typename T, int32_t kRank, int32_t kAxis, bool kReusesSource = false>
void Broadcast(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t* dst_shape,
               const uint32_t* src_shape, const LocalTensor<uint8_t>& /*work*/ = {}, OPKILN_SITE) {
  using namespace opkiln_ascendc;
  static_assert(kRank == 1 || kRank == 2, "Broadcast takes one axis or two");
  const int64_t columns = dst_shape[kRank - 1], given_columns = src_shape[kRank - 1];
  const Matrix from =
      MatrixOf(src, {src_shape[0] == 1 ? 0 : given_columns}, {given_columns == 1 ? 0 : 1});
  IssueMatrixCopy(site, {"Broadcast", MatrixOf(dst, {columns}, {}), from,
                         kRank == 2 ? dst_shape[0] : 1, columns});
}
template <typename T, int32_t kRank, int32_t kAxis, bool kReusesSource = false>
void BroadCast(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t* dst_shape,
               const uint32_t* src_shape, const LocalTensor<uint8_t>& work = {}, OPKILN_SITE) {
  Broadcast<T, kRank, kAxis>(dst, src, dst_shape, src_shape, work, site);
}

}  // namespace AscendC
