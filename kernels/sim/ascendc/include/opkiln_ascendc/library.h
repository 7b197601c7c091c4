// The high-level calls, which a device builds of many vector instructions. Each may be given a
// tensor of bytes to work in, which the simulated library does without.
#pragma once

#include "library_tilings.h"
#include "vector.h"

// Without a count, a call works on all of its source.
#define OPKILN_FUNCTION(Name)                                                                  \
  template <typename T, auto... kOptions>                                                      \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t count = -1,          \
            OPKILN_SITE) {                                                                     \
    using opkiln_ascendc::Of;                                                                  \
    IssueVector(site, #Name, {count < 0 ? src.GetSize() : count}, Of(dst), {Of(src)});         \
  }                                                                                            \
  template <typename T, auto... kOptions>                                                      \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const opkiln_ascendc::Work&, \
            int64_t count = -1, OPKILN_SITE) {                                                 \
    Name(dst, src, count, site);                                                               \
  }

#define OPKILN_FUNCTION_OF_TWO(Name, A, B)                                                        \
  template <typename T, auto... kOptions>                                                         \
  void Name(const LocalTensor<T>& dst, const A& a, const B& b, int64_t count = -1, OPKILN_SITE) { \
    using namespace opkiln_ascendc;                                                               \
    IssueVector(site, #Name, {count < 0 ? dst.GetSize() : count}, Of(dst),                        \
                {OfEither(a), OfEither(b)});                                                      \
  }                                                                                               \
  template <typename T, auto... kOptions>                                                         \
  void Name(const LocalTensor<T>& dst, const A& a, const B& b, const opkiln_ascendc::Work&,       \
            int64_t count = -1, OPKILN_SITE) {                                                    \
    Name(dst, a, b, count, site);                                                                 \
  }

#define OPKILN_CLAMP(Name, Bound)                                                                  \
  template <typename T, auto... kOptions>                                                          \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, opkiln_ascendc::Scalar<T> limit, \
            int32_t count, OPKILN_SITE) {                                                          \
    Bound(dst, src, limit, count, site);                                                           \
  }                                                                                                \
  template <typename T, auto... kOptions>                                                          \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const opkiln_ascendc::Work&,     \
            opkiln_ascendc::Scalar<T> limit, int32_t count, OPKILN_SITE) {                         \
    Bound(dst, src, limit, count, site);                                                           \
  }

namespace opkiln_ascendc {

using Work = AscendC::LocalTensor<uint8_t>;

template <typename T>
Operand OfEither(const AscendC::LocalTensor<T>& tensor) {
  return Of(tensor);
}
template <typename T>
Operand OfEither(const T& scalar) {
  return OfScalar(scalar);
}

// Rows of `length` elements, each `pitch` after the one before.
template <typename T>
void IssueOnRows(Site site, const char* name, int64_t rows, int64_t length, int64_t pitch,
                 const AscendC::LocalTensor<T>& dst, std::initializer_list<Operand> sources) {
  IssueVector(site, name, {length, true, rows}, Of(dst), sources, pitch);
}

}  // namespace opkiln_ascendc

namespace AscendC {

OPKILN_FUNCTION(Tanh)
OPKILN_FUNCTION(Sigmoid)
OPKILN_FUNCTION(Silu)
OPKILN_FUNCTION(Gelu)
OPKILN_FUNCTION(FasterGelu)
OPKILN_FUNCTION(Erf)
OPKILN_FUNCTION(Erfc)
OPKILN_FUNCTION(Sin)
OPKILN_FUNCTION(Cos)
OPKILN_FUNCTION(Tan)
OPKILN_FUNCTION(Asin)
OPKILN_FUNCTION(Acos)
OPKILN_FUNCTION(Atan)
OPKILN_FUNCTION(Sinh)
OPKILN_FUNCTION(Cosh)
OPKILN_FUNCTION(Asinh)
OPKILN_FUNCTION(Acosh)
OPKILN_FUNCTION(Atanh)
OPKILN_FUNCTION(Log)
OPKILN_FUNCTION(Log2)
OPKILN_FUNCTION(Log10)
OPKILN_FUNCTION(Floor)
OPKILN_FUNCTION(Ceil)
OPKILN_FUNCTION(Round)
OPKILN_FUNCTION(Trunc)
OPKILN_FUNCTION(Frac)
OPKILN_FUNCTION(Sign)

OPKILN_FUNCTION_OF_TWO(Power, LocalTensor<T>, LocalTensor<T>)
OPKILN_FUNCTION_OF_TWO(Power, LocalTensor<T>, opkiln_ascendc::Scalar<T>)
OPKILN_FUNCTION_OF_TWO(Power, opkiln_ascendc::Scalar<T>, LocalTensor<T>)
OPKILN_FUNCTION_OF_TWO(Fmod, LocalTensor<T>, LocalTensor<T>)
OPKILN_FUNCTION_OF_TWO(Xor, LocalTensor<T>, LocalTensor<T>)

OPKILN_CLAMP(ClampMax, Mins)
OPKILN_CLAMP(ClampMin, Maxs)

// x * sigmoid(beta * x)
template <typename T, auto... kOptions>
void Swish(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t count,
           opkiln_ascendc::Scalar<T> beta, OPKILN_SITE) {
  using opkiln_ascendc::Of;
  IssueVector(site, "Swish", {count}, Of(dst), {Of(src), opkiln_ascendc::OfScalar(beta)});
}

// Of the first `n` elements of each of `outter` rows, which have `inner`.
struct SumParams {
  uint32_t outter = 1;
  uint32_t inner = 0;
  uint32_t n = 0;
};
using MeanParams = SumParams;

template <typename T, auto... kOptions>
void Sum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const SumParams& params,
         OPKILN_SITE) {
  IssueOnRows(site, "Sum", params.outter, params.n, params.inner, dst, {opkiln_ascendc::Of(src)});
}
template <typename T, auto... kOptions>
void Sum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const opkiln_ascendc::Work&,
         const SumParams& params, OPKILN_SITE) {
  Sum(dst, src, params, site);
}
template <typename T, typename Total = T, auto... kOptions>
void Mean(const LocalTensor<T>& dst, const LocalTensor<T>& src, const MeanParams& params,
          OPKILN_SITE) {
  IssueOnRows(site, "Mean", params.outter, params.n, params.inner, dst, {opkiln_ascendc::Of(src)});
}
template <typename T, typename Total = T, auto... kOptions>
void Mean(const LocalTensor<T>& dst, const LocalTensor<T>& src, const opkiln_ascendc::Work&,
          const MeanParams& params, OPKILN_SITE) {
  Mean(dst, src, params, site);
}

// The rows and their length as they are stored, and then without their padding.
struct SoftMaxShapeInfo {
  uint32_t srcM = 0;
  uint32_t srcK = 0;
  uint32_t oriSrcM = 0;
  uint32_t oriSrcK = 0;
};

}  // namespace AscendC

namespace opkiln_ascendc {

// The shape comes from the first of three places that has one.
template <typename T, typename... Statistics>
void IssueSoftMax(Site site, const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<T>& src,
                  const SoftMaxTiling& tiling, AscendC::SoftMaxShapeInfo shape,
                  const Statistics&... statistics) {
  const AscendC::ShapeInfo own = src.GetShapeInfo();
  if (shape.srcK == 0 && own.shapeDim > 0) {
    shape = {1, own.shape[own.shapeDim - 1], 0, own.originalShape[own.originalShapeDim - 1]};
    for (int axis = 0; axis + 1 < own.shapeDim; ++axis) shape.srcM *= own.shape[axis];
  }
  if (shape.srcK == 0) shape = {tiling.srcM, tiling.srcK};
  if (shape.srcK == 0) host->fail(site, "SoftMax has no shape: give it a SoftMaxShapeInfo");
  IssueOnRows(site, "SoftMax", shape.srcM, shape.oriSrcK != 0 ? shape.oriSrcK : shape.srcK,
              shape.srcK, dst, {Of(src), Of(statistics)...});
}

}  // namespace opkiln_ascendc

namespace AscendC {

template <typename T, auto... kOptions>
void SoftMax(const LocalTensor<T>& dst, const LocalTensor<T>& src, const SoftMaxTiling& tiling,
             const SoftMaxShapeInfo& shape = {}, OPKILN_SITE) {
  IssueSoftMax(site, dst, src, tiling, shape);
}
template <typename T, auto... kOptions>
void SoftMax(const LocalTensor<T>& dst, const LocalTensor<T>& src, const opkiln_ascendc::Work&,
             const SoftMaxTiling& tiling, const SoftMaxShapeInfo& shape = {}, OPKILN_SITE) {
  IssueSoftMax(site, dst, src, tiling, shape);
}
// Each row's sum of exponentials, and its maximum, fill a block of `sums` and of `maxima`.
template <typename T, auto... kOptions, typename U>
void SoftMax(const LocalTensor<T>& dst, const LocalTensor<U>& sums, const LocalTensor<U>& maxima,
             const LocalTensor<T>& src, const SoftMaxTiling& tiling,
             const SoftMaxShapeInfo& shape = {}, OPKILN_SITE) {
  IssueSoftMax(site, dst, src, tiling, shape, sums, maxima);
}
template <typename T, auto... kOptions, typename U>
void SoftMax(const LocalTensor<T>& dst, const LocalTensor<U>& sums, const LocalTensor<U>& maxima,
             const LocalTensor<T>& src, const opkiln_ascendc::Work&, const SoftMaxTiling& tiling,
             const SoftMaxShapeInfo& shape = {}, OPKILN_SITE) {
  IssueSoftMax(site, dst, src, tiling, shape, sums, maxima);
}

}  // namespace AscendC

#undef OPKILN_FUNCTION
#undef OPKILN_FUNCTION_OF_TWO
#undef OPKILN_CLAMP
