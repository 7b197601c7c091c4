#include "kernels/sections/signatures.h"
#include "kernels/ir/packing.h"

#include <ranges>
#include <type_traits>
#include <variant>

namespace opkiln {
namespace {

// Floats go by their bits, so the two zeros differ and a NaN equals itself.
template <typename T>
  requires std::is_scalar_v<T>
void Encode(T value, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

template <std::ranges::contiguous_range List>
void Encode(const List& list, std::string& bytes) {
  Encode(list.size(), bytes);
  bytes.append(reinterpret_cast<const char*>(list.data()), list.size() * sizeof(list[0]));
}

void Encode(const TensorDesc& desc, std::string& bytes) {
  Encode(desc.dtype, bytes);
  Encode(desc.shape, bytes);
  Encode(desc.format, bytes);
  Encode(desc.ori_shape, bytes);
  Encode(desc.ori_format, bytes);
}

void Encode(const TensorValue& tensor, std::string& bytes) {
  Encode(tensor.desc, bytes);
  Encode(tensor.bytes, bytes);
}

}  // namespace

int Signatures::Of(const Graph::Node& node) {
  bytes_ = 'n';
  Encode(node.op, bytes_);
  Encode(node.inputs.size(), bytes_);
  Encode(node.outputs, bytes_);
  Encode(node.out_dtype ? static_cast<int>(*node.out_dtype) : -1, bytes_);
  for (const auto& [name, attribute] : node.attributes) {
    Encode(name, bytes_);
    Encode(attribute.index(), bytes_);
    std::visit([&](const auto& value) { Encode(value, bytes_); }, attribute);
  }
  return Number();
}

void AppendSignature(const Graph::Input& input, bool is_opaque, std::string& bytes) {
  Encode(input.desc, bytes);
  const bool has_contents = input.contents && !is_opaque;
  for (const bool flag :
       {input.is_resident, has_contents, input.packing != nullptr, input.room.has_value()})
    Encode(flag, bytes);
  if (has_contents)
    Encode(absl::MakeConstSpan(input.contents->data(), input.contents->size()), bytes);
  if (const Packing* packing = input.packing.get()) {
    Encode(packing->terms, bytes);
    Encode(packing->term_strides, bytes);
    Encode(Shape{packing->columns, packing->column_stride, packing->group}, bytes);
  }
  if (input.room)
    Encode(Shape{static_cast<int64_t>(input.room->axis), input.room->capacity}, bytes);
}

int Signatures::Of(const Graph::Input& input, bool is_opaque) {
  bytes_ = 'i';
  AppendSignature(input, is_opaque, bytes_);
  return Number();
}

int Signatures::Of(const std::vector<int>& numbers) {
  bytes_ = 'l';
  Encode(numbers, bytes_);
  return Number();
}

int Signatures::Number() { return numbers_.try_emplace(bytes_, numbers_.size()).first->second; }

}  // namespace opkiln
