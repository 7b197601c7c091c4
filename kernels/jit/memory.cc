#include "kernels/jit/memory.h"

#include <algorithm>
#include <bit>

namespace opkiln::jit {
namespace {

constexpr llvm::Align kUnaligned;

Vec FromStored(Vec value, DType dtype) {
  return dtype == DType::kBool ? value != value.Int(0) : value;
}

Vec ToStored(Vec value) { return value.dtype() == DType::kBool ? value.To(DType::kUint8) : value; }

llvm::Value* Address(llvm::Value* array, DType dtype, Vec index) {
  Builder& b = index.builder();
  return b.CreateGEP(ElementType(b, Stored(dtype)), array, index.value());
}

// LLVM would emulate such a mask with a branch for each lane.
bool LacksMask(DType dtype, const Lanes& lanes, Isa isa) {
  return lanes.is_tail() && SizeOf(dtype) < TraitsOf(isa).narrowest_masked_bytes;
}

// Such a tail is whole words under a mask, and its last few elements one by one.
class Words {
 public:
  static constexpr int kBytes = 4;

  static bool Suit(DType dtype, const Lanes& lanes, Isa isa) {
    return TraitsOf(isa).narrowest_masked_bytes == kBytes && lanes.count * SizeOf(dtype) > kBytes;
  }

  Words(llvm::Value* address, DType dtype, const Lanes& lanes)
      : b_(lanes.left.builder()), address_(address), dtype_(dtype), count_(lanes.count) {
    const int per_word = kBytes / SizeOf(dtype);
    const Vec whole = lanes.left >> std::countr_zero<unsigned>(per_word);
    const Vec limit = Splat(whole.To(DType::kInt32), count_ / per_word);
    type_ = limit.value()->getType();
    mask_ = (LaneNumbers(limit) < limit).value();
    for (int back = 1; back < per_word; ++back) {
      last_.push_back(Greatest(lanes.left - whole.Int(back), whole.Int(0)));
    }
  }

  Vec Load() const {
    llvm::Value* words = b_.CreateMaskedLoad(type_, address_, kUnaligned, mask_,
                                             llvm::Constant::getNullValue(type_));
    llvm::Type* element = ElementType(b_, dtype_);
    Vec value(b_, b_.CreateBitCast(words, llvm::FixedVectorType::get(element, count_)), dtype_);
    for (const Vec index : last_) {
      const Vec one =
          value.With(b_.CreateAlignedLoad(element, Address(address_, dtype_, index), kUnaligned));
      const Vec lane = Splat(index.To(SignedOfSize(dtype_)), count_);
      value = Select(LaneNumbers(lane) == lane, Splat(one, count_), value);
    }
    return value;
  }

  void Store(Vec value) const {
    b_.CreateMaskedStore(b_.CreateBitCast(value.value(), type_), address_, kUnaligned, mask_);
    for (const Vec index : last_) {
      b_.CreateAlignedStore(value.Lane(index.value()).value(), Address(address_, dtype_, index),
                            kUnaligned);
    }
  }

 private:
  Builder& b_;
  llvm::Value* address_;
  DType dtype_;
  int count_;
  llvm::Type* type_;
  llvm::Value* mask_;
  Carried last_;
};

// Without any mask, a tail goes through the stack. This copies the lanes that it holds.
void CopyLeft(llvm::Value* to, llvm::Value* from, DType dtype, const Lanes& lanes, Isa isa) {
  const Vec left = lanes.left;
  const auto copy = [&](Vec begin, Vec end, int count) {
    For(begin, end, count,
        [&](Vec i) { Store(to, Load(from, dtype, {i, count}, isa), {i, count}, isa); });
  };
  const Vec whole = left & left.Int(lanes.count);
  copy(left.Int(0), whole, lanes.count);
  copy(whole, left, 1);
}

// A tail's idle lanes repeat its last element, so that no lane needs a branch.
llvm::Value* StridedAddress(const Place& place, int lane) {
  const Lanes& lanes = place.lanes;
  Vec number = lanes.index.Int(lane);
  if (lanes.is_tail()) number = Least(number, lanes.left - number.Int(1));
  return Offset(Offset(place.array, lanes.index * place.stride), number * place.stride);
}

// Likewise, here with the first lane.
Vec RepeatInIdleLanes(Vec value, const Lanes& lanes) {
  if (!lanes.is_tail()) return value;
  return Select(lanes.mask, value, Splat(value.Lane(uint64_t{0}), lanes.count));
}

llvm::Value* Addresses(const Place& place) {
  return Offset(place.array, RepeatInIdleLanes(place.offsets, place.lanes));
}

}  // namespace

llvm::Value* StackSlot(Builder& b, int64_t bytes) {
  llvm::BasicBlock& entry = b.GetInsertBlock()->getParent()->getEntryBlock();
  llvm::AllocaInst* slot = llvm::IRBuilder<>(&entry, entry.begin())
                               .CreateAlloca(llvm::ArrayType::get(b.getInt8Ty(), bytes));
  slot->setAlignment(llvm::Align(16));
  return slot;
}

llvm::Value* Offset(llvm::Value* pointer, Vec bytes) {
  return Address(pointer, DType::kUint8, bytes);
}

Vec AddressOf(Builder& b, llvm::Value* pointer) {
  return {b, b.CreatePtrToInt(pointer, b.getInt64Ty()), DType::kInt64};
}

void Fetch(Builder& b, llvm::Value* address, Cache cache) {
  constexpr int kRead = 0;
  constexpr int kData = 1;
  b.CreateIntrinsic(
      llvm::Intrinsic::prefetch, {address->getType()},
      {address, b.getInt32(kRead), b.getInt32(static_cast<int>(cache)), b.getInt32(kData)});
}

Vec Load(llvm::Value* array, DType dtype, const Lanes& lanes, Isa isa) {
  Builder& b = lanes.index.builder();
  llvm::Value* address = Address(array, dtype, lanes.index);
  llvm::Type* type = ElementType(b, Stored(dtype));
  if (lanes.count > 1) type = llvm::FixedVectorType::get(type, lanes.count);
  llvm::Value* zeros = llvm::Constant::getNullValue(type);
  llvm::Value* value = nullptr;
  if (LacksMask(dtype, lanes, isa) && Words::Suit(dtype, lanes, isa)) {
    value = Words(address, Stored(dtype), lanes).Load().value();
  } else if (LacksMask(dtype, lanes, isa)) {
    llvm::Value* slot = StackSlot(b, int64_t{lanes.count} * SizeOf(dtype));
    b.CreateAlignedStore(zeros, slot, kUnaligned);
    CopyLeft(slot, address, Stored(dtype), lanes, isa);
    value = b.CreateAlignedLoad(type, slot, kUnaligned);
  } else if (lanes.is_tail()) {
    value = b.CreateMaskedLoad(type, address, kUnaligned, lanes.mask.value(), zeros);
  } else {
    value = b.CreateAlignedLoad(type, address, kUnaligned, b.loads_once);
  }
  return FromStored({b, value, Stored(dtype)}, dtype);
}

void Store(llvm::Value* array, Vec value, const Lanes& lanes, Isa isa) {
  Builder& b = value.builder();
  value = ToStored(value);
  llvm::Value* address = Address(array, value.dtype(), lanes.index);
  if (LacksMask(value.dtype(), lanes, isa) && Words::Suit(value.dtype(), lanes, isa)) {
    Words(address, value.dtype(), lanes).Store(value);
  } else if (LacksMask(value.dtype(), lanes, isa)) {
    llvm::Value* slot = StackSlot(b, int64_t{lanes.count} * SizeOf(value.dtype()));
    b.CreateAlignedStore(value.value(), slot, kUnaligned);
    CopyLeft(address, slot, value.dtype(), lanes, isa);
  } else if (lanes.is_tail()) {
    b.CreateMaskedStore(value.value(), address, kUnaligned, lanes.mask.value());
  } else {
    b.CreateAlignedStore(value.value(), address, kUnaligned);
  }
}

void Stream(llvm::Value* address, Vec value) {
  Builder& b = value.builder();
  const llvm::Align alignment(std::min(value.lanes() * SizeOf(value.dtype()), kLineBytes));
  llvm::MDNode* yes =
      llvm::MDNode::get(b.getContext(), llvm::ConstantAsMetadata::get(b.getInt32(1)));
  b.CreateAlignedStore(value.value(), address, alignment)
      ->setMetadata(llvm::LLVMContext::MD_nontemporal, yes);
}

void StoreOrStream(llvm::Value* array, Vec value, const Lanes& lanes, Vec may_stream, Isa isa) {
  value = ToStored(value);
  const int bytes = std::min(lanes.count * SizeOf(value.dtype()), kLineBytes);
  // A line is slow to finish with an ordinary store, which may follow in a tail.
  constexpr int kLeastBytes = 16;
  if (isa == Isa::kNeon || bytes < (lanes.is_tail() ? kLineBytes : kLeastBytes)) {
    Store(array, value, lanes, isa);
    return;
  }
  llvm::Value* address = Address(array, value.dtype(), lanes.index);
  const Vec number = AddressOf(value.builder(), address);
  Vec streams = may_stream & ((number & number.Int(bytes - 1)) == number.Int(0));
  if (lanes.is_tail()) streams = streams & (lanes.left == number.Int(lanes.count));
  If(streams, [&] { Stream(address, value); }, [&] { Store(array, value, lanes, isa); });
}

Vec Load(const Place& place, DType dtype, Isa isa) {
  if (!place.stride && !place.offsets) return Load(place.array, dtype, place.lanes, isa);
  Builder& b = place.lanes.index.builder();
  llvm::Type* element = ElementType(b, Stored(dtype));
  llvm::Type* type = llvm::FixedVectorType::get(element, place.lanes.count);
  llvm::Value* vector = llvm::PoisonValue::get(type);
  if (place.offsets) {
    vector = b.CreateMaskedGather(type, Addresses(place), kUnaligned);
  } else {
    for (int lane = 0; lane < place.lanes.count; ++lane) {
      llvm::Value* value =
          b.CreateAlignedLoad(element, StridedAddress(place, lane), kUnaligned, b.loads_once);
      vector = b.CreateInsertElement(vector, value, lane);
    }
  }
  return FromStored({b, vector, Stored(dtype)}, dtype);
}

void Store(const Place& place, Vec value, Isa isa) {
  Builder& b = value.builder();
  value = ToStored(value);
  if (place.offsets) {
    b.CreateMaskedScatter(RepeatInIdleLanes(value, place.lanes).value(), Addresses(place),
                          kUnaligned);
  } else if (place.stride) {
    // Backward, so that a tail's last element is written after the idle lanes that repeat it.
    for (uint64_t lane = place.lanes.count; lane-- > 0;) {
      b.CreateAlignedStore(value.Lane(lane).value(), StridedAddress(place, lane), kUnaligned);
    }
  } else {
    Store(place.array, value, place.lanes, isa);
  }
}

}  // namespace opkiln::jit
