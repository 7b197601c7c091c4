// Loads and stores of vectors.
#pragma once

#include <cstdint>

#include "kernels/jit/isa.h"
#include "kernels/jit/loops.h"

namespace opkiln::jit {

// In memory a bool is a byte.
constexpr DType Stored(DType dtype) { return dtype == DType::kBool ? DType::kUint8 : dtype; }

// Room for `bytes` on the stack.
llvm::Value* StackSlot(Builder& b, int64_t bytes);

llvm::Value* Offset(llvm::Value* pointer, Vec bytes);

// The pointer as an int64.
Vec AddressOf(Builder& b, llvm::Value* pointer);

inline constexpr int kLineBytes = 64;

// Starts bringing a line into a cache. Any address will do.
enum class Cache : uint8_t { kSecond = 2, kFirst = 3 };
void Fetch(Builder& b, llvm::Value* address, Cache cache);

// These touch the lanes' elements of the array at `array`, and no byte beyond. The array need not
// be aligned.
Vec Load(llvm::Value* array, DType dtype, const Lanes& lanes, Isa isa);
void Store(llvm::Value* array, Vec value, const Lanes& lanes, Isa isa);

// Stores a whole vector past the caches. Its address must be a multiple of its size, or of a
// line's.
void Stream(llvm::Value* address, Vec value);
// A Store that streams where `may_stream` holds, and its place allows.
void StoreOrStream(llvm::Value* array, Vec value, const Lanes& lanes, Vec may_stream, Isa isa);

// Where the elements of some lanes are, when they need not be neighbours. Distances count bytes.
struct Place {
  llvm::Value* array;
  Lanes lanes;
  // With neither of these the elements are contiguous. A stride is a scalar, from one index to the
  // next. Offsets give each lane's distance from `array`.
  Vec stride;
  Vec offsets;
};

Vec Load(const Place& place, DType dtype, Isa isa);
void Store(const Place& place, Vec value, Isa isa);

}  // namespace opkiln::jit
