// What calls take and return.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/shape.h"

// The namespace keeps these names apart from the server's, in a program that links both.
namespace opkiln::inline client {

// A description, and either the contents or a handle to them. Copies share the contents.
// As a call's input or output, it may also stand for a sequence of tensors, or an empty optional.
struct Tensor {
  enum class Kind : uint8_t { kTensor, kSequence, kNone };

  TensorDesc desc;
  // The elements, row-major. They are sent in place, so they must not change during a call. gRPC
  // may still hold them after a call has failed: a buffer without an owner must outlive that.
  Buffer data;
  // Names a tensor that stays on a device. A call then ignores `desc` and `data`.
  std::string handle;
  // For any other kind than kTensor, a call ignores the three fields above.
  Kind kind = Kind::kTensor;
  // A sequence's tensors.
  std::vector<Tensor> items;

  static Tensor Sequence(std::vector<Tensor> tensors);
  // An empty optional. As an input, it is the same as std::nullopt.
  static Tensor None();

  // Uninitialised contents. RESOURCE_EXHAUSTED if this machine cannot hold them.
  static absl::StatusOr<Tensor> Allocate(TensorDesc desc);

  // Takes over `elements` without a copy.
  template <typename T>
  static Tensor FromVector(TensorDesc desc, std::vector<T> elements) {
    auto owner = std::make_shared<std::vector<T>>(std::move(elements));
    return {std::move(desc), Buffer(owner, owner->data(), owner->size() * sizeof(T)), {}};
  }

  // The contents as T, which must have the dtype's layout: uint16_t serves for 16-bit floats, and
  // uint8_t for bool.
  template <typename T>
  absl::Span<T> As() const {
    return {reinterpret_cast<T*>(data.data()), data.size() / sizeof(T)};
  }
};

// Puts each sequence's tensors in its place, and drops the empty optionals.
std::vector<Tensor> Flatten(std::vector<Tensor> values);

// All the handles among these values and in their sequences, as Client::Release takes them.
std::vector<std::string> HandlesIn(const std::vector<Tensor>& values);

}  // namespace opkiln::inline client
