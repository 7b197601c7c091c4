// The dtypes, formats and shapes of an operator's host code.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ge {

using graphStatus = uint32_t;
inline constexpr graphStatus GRAPH_SUCCESS = 0;
inline constexpr graphStatus SUCCESS = GRAPH_SUCCESS;
inline constexpr graphStatus GRAPH_FAILED = 0xffffffff;
inline constexpr graphStatus GRAPH_PARAM_INVALID = 50331649;

// Host code often passes these numbers to its kernel, so they are the platform's.
enum DataType {
  DT_FLOAT = 0,
  DT_FLOAT16 = 1,
  DT_INT8 = 2,
  DT_INT32 = 3,
  DT_UINT8 = 4,
  DT_INT16 = 6,
  DT_UINT16 = 7,
  DT_UINT32 = 8,
  DT_INT64 = 9,
  DT_UINT64 = 10,
  DT_DOUBLE = 11,
  DT_BOOL = 12,
  DT_BF16 = 27,
  DT_UNDEFINED = 28,
  DT_INT4 = 29,
};

enum Format {
  FORMAT_NCHW = 0,
  FORMAT_NHWC = 1,
  FORMAT_ND = 2,
  FORMAT_NC1HWC0 = 3,
  FORMAT_FRACTAL_Z = 4,
  FORMAT_FRACTAL_NZ = 29,
};

}  // namespace ge

namespace opkiln_ascendc {

struct DTypeRow {
  ge::DataType dtype;
  std::string_view name;
  int bytes;
};

inline constexpr DTypeRow kDTypeRows[] = {
    {ge::DT_FLOAT, "float32", 4},  {ge::DT_FLOAT16, "float16", 2}, {ge::DT_BF16, "bfloat16", 2},
    {ge::DT_DOUBLE, "float64", 8}, {ge::DT_INT8, "int8", 1},       {ge::DT_UINT8, "uint8", 1},
    {ge::DT_INT16, "int16", 2},    {ge::DT_UINT16, "uint16", 2},   {ge::DT_INT32, "int32", 4},
    {ge::DT_UINT32, "uint32", 4},  {ge::DT_INT64, "int64", 8},     {ge::DT_UINT64, "uint64", 8},
    {ge::DT_BOOL, "bool", 1}};

template <typename Key>
DTypeRow FindDType(Key DTypeRow::* field, Key key) {
  for (const DTypeRow& row : kDTypeRows) {
    if (row.*field == key) return row;
  }
  return {ge::DT_UNDEFINED, "", -1};
}

// Ends the host code's call, with a message for its caller.
struct HostFailure {
  const char* message;
};

}  // namespace opkiln_ascendc

namespace gert {

class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) : sizes_(sizes) {}
  explicit Shape(std::vector<int64_t> sizes) : sizes_(std::move(sizes)) {}
  bool operator==(const Shape&) const = default;

  size_t GetDimNum() const { return sizes_.size(); }
  void SetDimNum(size_t rank) { sizes_.resize(rank); }
  bool IsScalar() const { return sizes_.empty(); }
  void SetScalar() { sizes_.clear(); }
  // As on the device, an axis past the last has size 0, and setting one adds it.
  int64_t GetDim(size_t axis) const { return axis < sizes_.size() ? sizes_[axis] : 0; }
  void SetDim(size_t axis, int64_t size) { (*this)[axis] = size; }
  int64_t operator[](size_t axis) const { return GetDim(axis); }
  int64_t& operator[](size_t axis) {
    if (axis >= kMaxDimNum) throw opkiln_ascendc::HostFailure{"a shape has too many axes"};
    if (axis >= sizes_.size()) sizes_.resize(axis + 1);
    return sizes_[axis];
  }
  Shape& AppendDim(int64_t size) { return sizes_.push_back(size), *this; }
  const std::vector<int64_t>& GetDims() const { return sizes_; }

  int64_t GetShapeSize() const {
    int64_t elements = 1;
    for (const int64_t size : sizes_) elements *= size;
    return elements;
  }

  static constexpr size_t kMaxDimNum = 25;

 private:
  std::vector<int64_t> sizes_;
};

// It stands for a tensor, for its shapes and for its description alike.
struct Tensor {
  const Tensor& GetShape() const { return *this; }
  const Shape& GetStorageShape() const { return stored; }
  const Shape& GetOriginShape() const { return original; }
  int64_t GetShapeSize() const { return stored.GetShapeSize(); }
  size_t GetSize() const {
    return GetShapeSize() *
           opkiln_ascendc::FindDType(&opkiln_ascendc::DTypeRow::dtype, dtype).bytes;
  }
  ge::DataType GetDataType() const { return dtype; }
  ge::Format GetStorageFormat() const { return format; }
  ge::Format GetOriginFormat() const { return original_format; }

  template <typename T>
  const T* GetData() const {
    throw opkiln_ascendc::HostFailure{
        "it reads a tensor's values, and opkiln gives host code only shapes: pass them as an "
        "attribute"};
  }

  Shape stored, original;
  ge::DataType dtype = ge::DT_UNDEFINED;
  ge::Format format = ge::FORMAT_ND, original_format = ge::FORMAT_ND;
};
using StorageShape = Tensor;
using CompileTimeTensorDesc = Tensor;

}  // namespace gert

namespace ge {

using gert::Shape;

inline int GetSizeByDataType(DataType dtype) {
  return opkiln_ascendc::FindDType(&opkiln_ascendc::DTypeRow::dtype, dtype).bytes;
}

struct TypeUtils {
  static bool GetDataTypeLength(DataType dtype, uint32_t& bytes) {
    bytes = GetSizeByDataType(dtype);
    return GetSizeByDataType(dtype) > 0;
  }
};

}  // namespace ge
