// Views of device memory and of a core's own memory.
#pragma once

#include "language.h"

namespace opkiln_ascendc {

// The compiler drops a call of this whose result nothing uses, and so tells a dead read from a
// harmful one.
template <typename T>
__attribute__((const, noinline)) T Used(T value, const char* call, int32_t doubt, const char* file,
                                        int32_t line) noexcept {
  host->use_value({file, line}, call, doubt);
  return value;
}

template <typename T>
inline __attribute__((always_inline)) T GetValue(Site site, const Place& place,
                                                 const char* call = "GetValue") {
  T value;
  const int32_t doubt = host->get_value(site, call, &place, &value, sizeof(T));
  return doubt == 0 ? value : Used(value, call, doubt, site.file, site.line);
}

// What `tensor(i)` gives.
template <typename T>
struct Element {
  operator T() const { return GetValue<T>(site, place); }
  void operator=(T value) const { host->set_value(site, &place, &value, sizeof(T)); }
  void operator=(const Element& other) const { *this = static_cast<T>(other); }
  void operator+=(T value) const { *this = static_cast<T>(*this) + value; }
  void operator-=(T value) const { *this = static_cast<T>(*this) - value; }

  Place place;
  Site site;
};

// An operator cannot take its line as a default argument, but its operand's conversion can.
template <typename Tensor>
struct Located {
  Located(const Tensor& operand, Site here = Site::Here()) : tensor(operand), site(here) {}

  Tensor tensor;
  Site site;
};

// What `a + b` gives. Assigning it to a tensor makes the vector call.
template <typename T>
struct Formula {
  const char* call;
  int32_t mode;
  Local a, b;
  Site site;
};

}  // namespace opkiln_ascendc

namespace AscendC {

using TPosition = opkiln_ascendc::Position;
using QuePosition = TPosition;

enum class DataFormat : uint8_t { ND, NZ, NCHW, NC1HWC0, NHWC };
enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL };
enum class CacheRwMode { READ = 1, WRITE, RW };
enum class CMPMODE { LT, GT, EQ, LE, GE, NE };

inline constexpr int K_MAX_SHAPE_DIM = 8;

struct ShapeInfo {
  ShapeInfo() = default;
  ShapeInfo(uint8_t rank, const uint32_t* sizes, DataFormat format = DataFormat::ND)
      : ShapeInfo(rank, sizes, rank, sizes, format) {}
  ShapeInfo(uint8_t rank, const uint32_t* sizes, uint8_t original_rank,
            const uint32_t* original_sizes, DataFormat format)
      : shapeDim(rank), originalShapeDim(original_rank), dataFormat(format) {
    for (int i = 0; i < rank; ++i) shape[i] = sizes[i];
    for (int i = 0; i < original_rank; ++i) originalShape[i] = original_sizes[i];
  }

  uint8_t shapeDim = 0;
  uint8_t originalShapeDim = 0;
  uint32_t shape[K_MAX_SHAPE_DIM] = {};
  uint32_t originalShape[K_MAX_SHAPE_DIM] = {};
  DataFormat dataFormat = DataFormat::ND;
};

// What both kinds of tensor have.
template <typename T, typename Where>
class BaseTensor {
 public:
  using PrimType = T;

  __attribute__((always_inline)) T GetValue(int64_t index, OPKILN_SITE) const {
    return opkiln_ascendc::GetValue<std::remove_const_t<T>>(site, At(index));
  }
  void SetValue(int64_t index, T value, OPKILN_SITE) const { (*this)(index, site) = value; }
  opkiln_ascendc::Element<std::remove_const_t<T>> operator()(int64_t index, OPKILN_SITE) const {
    return {At(index), site};
  }

  void SetShapeInfo(const ShapeInfo& shape) { shape_ = shape; }
  ShapeInfo GetShapeInfo() const { return shape_; }

  const Where& place() const { return place_; }

 protected:
  Where At(int64_t index) const {
    Where element = place_;
    element.offset += opkiln_ascendc::BytesOf<T>(index);
    return element;
  }

  Where place_;
  ShapeInfo shape_;
};

template <typename T>
class GlobalTensor : public BaseTensor<T, opkiln_ascendc::Global> {
 public:
  // As on the device, `count` limits nothing. Accesses are checked against the real tensor.
  void SetGlobalBuffer(T* address, uint64_t count = 0, OPKILN_SITE) {
    opkiln_ascendc::host->set_global_buffer(site, address);
    this->place_ = {address, 0};
    count_ = count;
  }

  GlobalTensor operator[](int64_t offset) const {
    GlobalTensor rest = *this;
    rest.place_ = this->At(offset);
    rest.count_ = count_ > static_cast<uint64_t>(offset) ? count_ - offset : 0;
    return rest;
  }

  uint64_t GetSize() const { return count_; }
  T* GetPhyAddr(int64_t offset = 0) const {
    const opkiln_ascendc::Global element = this->At(offset);
    return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(element.base) + element.offset);
  }

  template <typename Other>
  GlobalTensor<Other> ReinterpretCast() const {
    GlobalTensor<Other> other;
    other.place_ = this->place_;
    other.count_ = count_ * opkiln_ascendc::kBitsOf<T> / opkiln_ascendc::kBitsOf<Other>;
    return other;
  }

  // The simulated device has no L2 cache.
  template <CacheRwMode = CacheRwMode::RW>
  void SetL2CacheHint(CacheMode) {}

 private:
  template <typename>
  friend class GlobalTensor;

  uint64_t count_ = 0;
};

template <typename T>
class LocalTensor : public BaseTensor<T, opkiln_ascendc::Local> {
 public:
  LocalTensor() = default;
  explicit LocalTensor(const opkiln_ascendc::Local& place) { this->place_ = place; }
  // At a fixed address, with no TPipe.
  LocalTensor(TPosition position, uint32_t address, uint32_t count, OPKILN_SITE) {
    this->place_ = opkiln_ascendc::host->whole_memory(site, position);
    this->place_.offset = address;
    SetSize(count);
  }

  LocalTensor operator[](int64_t offset) const {
    LocalTensor rest = *this;
    rest.place_ = this->At(offset);
    rest.place_.bytes -= opkiln_ascendc::BytesOf<T>(offset);
    return rest;
  }

  uint32_t GetSize() const { return this->place_.bytes * 8 / opkiln_ascendc::kBitsOf<T>; }
  void SetSize(uint32_t count) { this->place_.bytes = opkiln_ascendc::BytesOf<T>(count); }
  uint32_t GetLength() const { return this->place_.bytes; }
  void SetBufferLen(uint32_t bytes) { this->place_.bytes = bytes; }
  // A number that a cast turns into a pointer.
  uint64_t GetPhyAddr(int64_t offset = 0, OPKILN_SITE) const {
    return reinterpret_cast<uint64_t>(opkiln_ascendc::host->address_of(site, this->At(offset)));
  }

  template <typename Other>
  LocalTensor<Other> ReinterpretCast() const {
    return LocalTensor<Other>(this->place_);
  }

  // It works on as many elements as this tensor has, or for a comparison the left operand.
  template <typename U>
  void operator=(const opkiln_ascendc::Formula<U>& formula) const {
    using namespace opkiln_ascendc;
    const Operand sources[] = {{DTypeOf<U>(), formula.a}, {DTypeOf<U>(), formula.b}};
    const int64_t count = formula.mode < 0 ? GetSize() : LocalTensor<U>(formula.a).GetSize();
    const VectorCall call{formula.call, {count}, formula.mode, {DTypeOf<T>(), this->place_},
                          sources,      2};
    static_cast<void>(kUsesVectorUnit<T>);
    host->vector(formula.site, &call);
  }

#define OPKILN_OPERATOR(symbol, call, mode)                                                  \
  opkiln_ascendc::Formula<T> operator symbol(opkiln_ascendc::Located<LocalTensor> b) const { \
    return {call, static_cast<int32_t>(mode), this->place_, b.tensor.place(), b.site};       \
  }
  OPKILN_OPERATOR(+, "Add", -1)
  OPKILN_OPERATOR(-, "Sub", -1)
  OPKILN_OPERATOR(*, "Mul", -1)
  OPKILN_OPERATOR(/, "Div", -1)
  OPKILN_OPERATOR(&, "And", -1)
  OPKILN_OPERATOR(|, "Or", -1)
  OPKILN_OPERATOR(<, "Compare", CMPMODE::LT)
  OPKILN_OPERATOR(>, "Compare", CMPMODE::GT)
  OPKILN_OPERATOR(<=, "Compare", CMPMODE::LE)
  OPKILN_OPERATOR(>=, "Compare", CMPMODE::GE)
  OPKILN_OPERATOR(==, "Compare", CMPMODE::EQ)
  OPKILN_OPERATOR(!=, "Compare", CMPMODE::NE)
#undef OPKILN_OPERATOR
};

// Prints the first `count` elements, under the number `label`.
template <typename Tensor>
void DumpTensor(const Tensor& tensor, uint32_t label, uint32_t count, OPKILN_SITE) {
  const opkiln_ascendc::Place place = tensor.place();
  opkiln_ascendc::host->dump(site, &place, opkiln_ascendc::DTypeOf<typename Tensor::PrimType>(),
                             count, label);
}
template <typename Tensor>
void DumpTensor(const Tensor& tensor, uint32_t label, uint32_t count, const ShapeInfo&,
                OPKILN_SITE) {
  DumpTensor(tensor, label, count, site);
}
template <typename Tensor>
void DumpAccChkPoint(const Tensor& tensor, uint32_t label, uint32_t offset, uint32_t count,
                     OPKILN_SITE) {
  DumpTensor(tensor[offset], label, count, site);
}

}  // namespace AscendC
