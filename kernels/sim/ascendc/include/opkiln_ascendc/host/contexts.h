// What an operator's TilingFunc and InferShape are given.
#pragma once

#include "../tiling_abi.h"
#include "types.h"

namespace fe {
using PlatFormInfos = opkiln_ascendc::TilingCall::Platform;
}  // namespace fe

namespace gert {

class ContinuousVector {
 public:
  ContinuousVector(const void* items, size_t count) : items_(items), count_(count) {}

  size_t GetSize() const { return count_; }
  const void* GetData() const { return items_; }

 private:
  const void* items_;
  size_t count_;
};

template <typename T>
struct TypedContinuousVector : ContinuousVector {
  const T* GetData() const { return static_cast<const T*>(ContinuousVector::GetData()); }
};

class RuntimeAttrs {
 public:
  explicit RuntimeAttrs(const opkiln_ascendc::TilingCall& call) : call_(call) {
    for (int i = 0; i < call.attribute_count; ++i)
      lists_.emplace_back(call.attributes[i].integers, call.attributes[i].count);
  }

  size_t GetAttrNum() const { return lists_.size(); }
  template <typename T>
  const T* GetAttrPointer(size_t index) const {
    if (index >= lists_.size()) return nullptr;
    const auto& attribute = call_.attributes[index];
    return static_cast<const T*>(attribute.is_list ? static_cast<const void*>(&lists_[index])
                                                   : attribute.integers);
  }
  const int64_t* GetInt(size_t index) const { return GetAttrPointer<int64_t>(index); }
  const float* GetFloat(size_t index) const { return GetAttrPointer<float>(index); }
  const bool* GetBool(size_t index) const { return GetAttrPointer<bool>(index); }
  const char* GetStr(size_t index) const { return GetAttrPointer<char>(index); }
  auto GetListInt(size_t index) const {
    return GetAttrPointer<TypedContinuousVector<int64_t>>(index);
  }
  auto GetListFloat(size_t index) const {
    return GetAttrPointer<TypedContinuousVector<float>>(index);
  }

 private:
  const opkiln_ascendc::TilingCall& call_;
  std::vector<ContinuousVector> lists_;
};

class TilingData {
 public:
  explicit TilingData(opkiln_ascendc::TilingCall& call) : call_(call) {}

  void* GetData() { return call_.tiling; }
  size_t GetCapacity() const { return sizeof(call_.tiling); }
  size_t GetDataSize() const { return call_.tiling_bytes; }
  void SetDataSize(size_t bytes) { call_.tiling_bytes = bytes; }
  template <typename T>
  ge::graphStatus Append(const T& value) {
    if (GetDataSize() + sizeof(T) > GetCapacity()) return ge::GRAPH_FAILED;
    std::memcpy(call_.tiling + call_.tiling_bytes, &value, sizeof(T));
    call_.tiling_bytes += sizeof(T);
    return ge::GRAPH_SUCCESS;
  }

 private:
  opkiln_ascendc::TilingCall& call_;
};

// An omitted input, or an index past the last tensor, gives null.
class ExtendedKernelContext {
 public:
  ExtendedKernelContext(opkiln_ascendc::TilingCall& call, std::vector<Tensor>& tensors)
      : call_(call), tensors_(tensors), attributes_(call) {}

  const Tensor* GetInputTensor(size_t index) const {
    const bool is_given =
        index < GetComputeNodeInputNum() && tensors_[index].dtype != ge::DT_UNDEFINED;
    return is_given ? &tensors_[index] : nullptr;
  }
  const Tensor* GetOptionalInputTensor(size_t index) const { return GetInputTensor(index); }
  const Tensor* GetRequiredInputTensor(size_t index) const { return GetInputTensor(index); }
  const Tensor* GetInputDesc(size_t index) const { return GetInputTensor(index); }
  const Tensor* GetOptionalInputDesc(size_t index) const { return GetInputTensor(index); }
  const Tensor* GetRequiredInputDesc(size_t index) const { return GetInputTensor(index); }
  const Tensor* GetOutputDesc(size_t index) const { return Output(index); }
  size_t GetComputeNodeInputNum() const { return call_.input_count; }
  size_t GetComputeNodeOutputNum() const { return call_.output_count; }

  const RuntimeAttrs* GetAttrs() const { return &attributes_; }
  const char* GetNodeName() const { return call_.name; }
  const char* GetNodeType() const { return call_.name; }

 protected:
  Tensor* Output(size_t index) const {
    return index < GetComputeNodeOutputNum() ? &tensors_[call_.input_count + index] : nullptr;
  }

  opkiln_ascendc::TilingCall& call_;

 private:
  std::vector<Tensor>& tensors_;
  RuntimeAttrs attributes_;
};

class InferShapeContext : public ExtendedKernelContext {
 public:
  using ExtendedKernelContext::ExtendedKernelContext;

  const Shape* GetInputShape(size_t index) const {
    return GetInputTensor(index) != nullptr ? &GetInputTensor(index)->stored : nullptr;
  }
  const Shape* GetOptionalInputShape(size_t index) const { return GetInputShape(index); }
  const Shape* GetRequiredInputShape(size_t index) const { return GetInputShape(index); }
  Shape* GetOutputShape(size_t index) {
    return Output(index) != nullptr ? &Output(index)->stored : nullptr;
  }
};

// opkiln takes the outputs' dtypes from the operator's lists, and calls no such function.
class InferDataTypeContext : public ExtendedKernelContext {
 public:
  ge::DataType GetInputDataType(size_t index) const { return GetInputTensor(index)->dtype; }
  ge::graphStatus SetOutputDataType(size_t index, ge::DataType dtype) {
    Output(index)->dtype = dtype;
    return ge::GRAPH_SUCCESS;
  }
};

class TilingContext : public ExtendedKernelContext {
 public:
  using ExtendedKernelContext::ExtendedKernelContext;

  const StorageShape* GetInputShape(size_t index) const { return GetInputTensor(index); }
  const StorageShape* GetOptionalInputShape(size_t index) const { return GetInputTensor(index); }
  const StorageShape* GetRequiredInputShape(size_t index) const { return GetInputTensor(index); }
  const StorageShape* GetOutputShape(size_t index) const { return Output(index); }
  fe::PlatFormInfos* GetPlatformInfo() const { return &call_.platform; }

  ge::graphStatus SetBlockDim(uint32_t blocks) { return call_.blocks = blocks, ge::GRAPH_SUCCESS; }
  uint32_t GetBlockDim() const { return call_.blocks; }
  ge::graphStatus SetTilingKey(uint64_t key) { return call_.tiling_key = key, ge::GRAPH_SUCCESS; }
  uint64_t GetTilingKey() const { return call_.tiling_key; }
  // All blocks that fit the SoC start together in any case.
  ge::graphStatus SetScheduleMode(uint32_t) { return ge::GRAPH_SUCCESS; }

  // A kernel gets the first.
  size_t* GetWorkspaceSizes(size_t count) { return count <= 16 ? workspaces_ : nullptr; }

  TilingData* GetRawTilingData() { return &tiling_; }
  template <typename T>
  T* GetTilingData() {
    if (sizeof(T) > tiling_.GetCapacity()) return nullptr;
    tiling_.SetDataSize(sizeof(T));
    return static_cast<T*>(tiling_.GetData());
  }

 private:
  TilingData tiling_{call_};
  size_t workspaces_[16] = {};
};

}  // namespace gert
