// Doubles 64 floats on each core, and makes the mistake that `which` picks. The test finds the
// number of each from the enum, and the line to blame from a comment with its name.
#include <unistd.h>

#include <cstdlib>

#include "kernel_operator.h"

using namespace AscendC;

enum Mistake {
  none,
  buffer_overflow,
  tensor_overflow,
  bfloat16_add,
  bfloat16_cast,
  float_exp,
  two_step_cast,
  misaligned_source,
  misaligned_copy,
  ragged_copy,
  ragged_elements,
  read_out_of_range,
  write_out_of_range,
  value_out_of_range,
  no_global_buffer,
  uninitialised,
  uninitialised_tail,
  uninitialised_value,
  unwritten_output_read,
  other_cores_output_read,
  use_after_free,
  double_free,
  wrong_queue,
  unset_tensor,
  no_init_buffer,
  empty_queue,
  full_queue,
  too_many_allocs,
  leak,
  empty_copy,
  dead_value,
  dead_overread,
  same_bytes,
  unwritten_tail,
  unwritten_output,
  unwritten_by_pointer,
  small_work,
  many_repeats,
  wide_mask,
  assertion,
  null_pointer,
  pointer_overrun,
  divides,
  aborts,
  exits,
  recursion,
  endless_loop,
  endless_calls,
  endless_with_child,
  leaves_child,
};

constexpr int kCount = 64;

// clang-format off
int Recurse(volatile int* depth) { volatile int deeper = *depth + 1; return deeper > 0 ? Recurse(&deeper) + deeper : 0; };  // recursion

void Misbehave(int which, GM_ADDR z, const LocalTensor<float>& tile) {
  Duplicate(tile, 0.0f, kCount);  // runaway
  volatile int spins = 0;
  if (which == null_pointer) *reinterpret_cast<volatile int*>(intptr_t{spins}) = 1;  // null_pointer
  if (which == pointer_overrun) reinterpret_cast<volatile float*>(z)[GetBlockNum() * kCount] = 1;  // pointer_overrun
  if (which == divides) spins = which / spins;  // divides
  if (which == aborts) abort();  // aborts
  if (which == exits) exit(0);
  if (which == recursion) Recurse(&spins);
  if (which == leaves_child && fork() == 0) pause();
  if (which == endless_with_child) fork();
  while (which == endless_loop || which == endless_with_child) spins = spins + 1;
  while (which == endless_calls) Duplicate(tile, 0.0f, kCount);  // endless_calls
}

extern "C" __global__ __aicore__ void mistakes(GM_ADDR x, GM_ADDR z, int32_t which) {
  TPipe pipe;
  TQue<TPosition::VECIN, 1> in, unready;
  TQue<TPosition::VECOUT, 1> out;
  TBuf<TPosition::VECCALC> scratch, small, huge;
  GlobalTensor<float> xs, zs, nowhere;
  const int first = GetBlockIdx() * kCount;
  const bool is_last = GetBlockIdx() == GetBlockNum() - 1;
  xs.SetGlobalBuffer((__gm__ float*)x + first, kCount);
  zs.SetGlobalBuffer((__gm__ float*)z + first, kCount);  // unwritten_output
  pipe.InitBuffer(in, 2, kCount * sizeof(float));
  pipe.InitBuffer(out, 1, kCount * sizeof(float));
  pipe.InitBuffer(scratch, 4096);
  pipe.InitBuffer(small, 32);
  if (which == buffer_overflow) pipe.InitBuffer(huge, 224480);  // buffer_overflow
  if (which == no_init_buffer) unready.AllocTensor<float>();  // no_init_buffer
  ASSERT(which != assertion && "a reason");  // assertion
  const LocalTensor<float> spare = scratch.Get<float>();
  const LocalTensor<bfloat16_t> narrow = scratch.Get<bfloat16_t>();
  if (which >= null_pointer) Misbehave(which, z, spare);

  LocalTensor<float> a = in.AllocTensor<float>();  // leak
  if (which == ragged_copy) DataCopy(a, xs, 13);  // ragged_copy
  if (which == ragged_elements) DataCopyPad(a, xs, {1, 13, 0, 0}, {});  // ragged_elements
  if (which == misaligned_copy) DataCopy(a[3], xs, 8);  // misaligned_copy
  if (which == read_out_of_range) DataCopy(a, xs[8], kCount);  // read_out_of_range
  if (which == value_out_of_range) xs.GetValue(-1);  // value_out_of_range
  if (which == no_global_buffer) DataCopy(a, nowhere, kCount);  // no_global_buffer
  if (which == empty_copy) DataCopy(a, xs, DataCopyParams(1, 16 / 32, 0, 0));  // empty_copy
  if (which == dead_overread) DataCopy(spare, xs[8], kCount);  // dead_overread
  PipeBarrier<PIPE_MTE2>();
  if (which != uninitialised && which != read_out_of_range) DataCopy(a, xs, which == uninitialised_tail ? 56 : kCount);
  PipeBarrier<PIPE_MTE2>();
  if (which == unwritten_output_read) DataCopy(a, zs, kCount);  // unwritten_output_read
  if (which == other_cores_output_read && is_last) DataCopy(a, zs[-kCount], kCount);  // other_cores_output_read
  if (which != empty_queue) in.EnQue(a);
  if (which == full_queue) in.EnQue(in.AllocTensor<float>());  // full_queue

  a = in.DeQue<float>();  // empty_queue
  LocalTensor<float> b = out.AllocTensor<float>();
  if (which == too_many_allocs) out.AllocTensor<float>();  // too_many_allocs
  if (which == tensor_overflow) Adds(b, a, 1, kCount + 1);  // tensor_overflow
  if (which == misaligned_source) Add(b, a, a[1], 8);  // misaligned_source
  if (which == bfloat16_add) Add(narrow, narrow, narrow, kCount);  // bfloat16_add
  if (which == bfloat16_cast) Cast(narrow, a, RoundMode::CAST_RINT, kCount);  // bfloat16_cast
  if (which == two_step_cast) Cast(scratch.Get<int8_t>(), a, RoundMode::CAST_RINT, kCount);  // two_step_cast
  if (which == float_exp) Exp(spare, a, kCount);  // float_exp
  if (which == uninitialised_value) spare.SetValue(0, spare.GetValue(5));  // uninitialised_value
  if (which == dead_value) spare.GetValue(5);  // dead_value
  if (which == unset_tensor) Abs(LocalTensor<float>(), a, kCount);  // unset_tensor
  if (which == many_repeats) Abs(b, a, 64, 256, {1, 1, 0, 0});  // many_repeats
  if (which == wide_mask) Abs(b, a, 65, 1, {});  // wide_mask
  if (which == small_work) Duplicate(spare, 1, 1024), ReduceSum(b, spare, small.Get<float>(), 1024);  // small_work
  if (which == wrong_queue) out.FreeTensor(a);  // wrong_queue
  if (which == use_after_free || which == double_free) in.FreeTensor(a);  // freed
  if (which == double_free) in.FreeTensor(a);  // double_free
  Add(b, a, a, kCount);  // uninitialised uninitialised_tail use_after_free
  if (which != leak) in.FreeTensor(a);
  out.EnQue(b);

  b = out.DeQue<float>();
  if (which == write_out_of_range && is_last) DataCopy(zs[8], b, kCount);  // write_out_of_range
  if (which == same_bytes && is_last) DataCopy(zs[-8], b, 8);  // same_bytes
  if (which == unwritten_by_pointer) {
    for (int i = 0; i < kCount - is_last; ++i) zs.GetPhyAddr()[i] = b.GetValue(i);  // unwritten_by_pointer
  } else if (which != unwritten_output) {
    DataCopy(zs, b, which == unwritten_tail && is_last ? 56 : kCount);  // unwritten_tail copy_out
  }
  out.FreeTensor(b);
}
// clang-format on
