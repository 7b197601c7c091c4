// How opkiln sees a kernel's plain pointers and arrays.
//
// Kernels are compiled with -fsanitize=thread,bounds, and linked without the sanitizers' runtimes.
// The compiler then calls these functions before each load and store, and on an index past an
// array's end. The linker sends memcpy and its kin here.
#pragma once

#include <cstdio>

#include "abi.h"

#define OPKILN_UNWATCHED __attribute__((no_sanitize("thread", "bounds")))
#define OPKILN_HOOK extern "C" inline OPKILN_UNWATCHED __attribute__((used, noinline))

namespace opkiln_ascendc {

// Null outside a kernel.
inline Host* host = nullptr;

inline OPKILN_UNWATCHED void Touch(const void* code, const void* address, size_t bytes,
                                   bool stores) {
  if (host == nullptr) return;
  const auto at = reinterpret_cast<uintptr_t>(address);
  if (at - host->device_begin < host->device_bytes ||
      at - host->self.local_begin < host->self.local_bytes) {
    host->touch(code, address, bytes, stores);
  }
}

}  // namespace opkiln_ascendc

#define OPKILN_TOUCH(address, bytes, stores) \
  opkiln_ascendc::Touch(__builtin_return_address(0), address, bytes, stores)

#define OPKILN_LOADS_AND_STORES(kind, bytes)                                                \
  OPKILN_HOOK void __tsan_##kind##read##bytes(void* at) { OPKILN_TOUCH(at, bytes, false); } \
  OPKILN_HOOK void __tsan_##kind##write##bytes(void* at) { OPKILN_TOUCH(at, bytes, true); }

OPKILN_LOADS_AND_STORES(, 1)
OPKILN_LOADS_AND_STORES(, 2)
OPKILN_LOADS_AND_STORES(, 4)
OPKILN_LOADS_AND_STORES(, 8)
OPKILN_LOADS_AND_STORES(, 16)
OPKILN_LOADS_AND_STORES(unaligned_, 2)
OPKILN_LOADS_AND_STORES(unaligned_, 4)
OPKILN_LOADS_AND_STORES(unaligned_, 8)
OPKILN_LOADS_AND_STORES(unaligned_, 16)
OPKILN_HOOK void __tsan_read_range(void* at, long bytes) { OPKILN_TOUCH(at, bytes, false); }
OPKILN_HOOK void __tsan_write_range(void* at, long bytes) { OPKILN_TOUCH(at, bytes, true); }

extern "C" void* __real_memmove(void*, const void*, size_t);
extern "C" void* __real_memset(void*, int, size_t);

#define OPKILN_COPIES(name)                                          \
  OPKILN_HOOK void* name(void* to, const void* from, size_t bytes) { \
    OPKILN_TOUCH(from, bytes, false);                                \
    OPKILN_TOUCH(to, bytes, true);                                   \
    return __real_memmove(to, from, bytes);                          \
  }
#define OPKILN_FILLS(name)                                    \
  OPKILN_HOOK void* name(void* to, int value, size_t bytes) { \
    OPKILN_TOUCH(to, bytes, true);                            \
    return __real_memset(to, value, bytes);                   \
  }

OPKILN_COPIES(__wrap_memcpy)
OPKILN_COPIES(__wrap_memmove)
OPKILN_COPIES(__tsan_memcpy)
OPKILN_COPIES(__tsan_memmove)
OPKILN_FILLS(__wrap_memset)
OPKILN_FILLS(__tsan_memset)

// The rest of the sanitizer's interface is only for host code, and does what that code asks.
OPKILN_HOOK void __tsan_init() {}
OPKILN_HOOK void __tsan_func_entry(void*) {}
#ifdef __clang__
OPKILN_HOOK void __tsan_func_exit() {}
#else
OPKILN_HOOK void __tsan_func_exit(void*) {}
#endif
OPKILN_HOOK void __tsan_vptr_read(void*) {}
OPKILN_HOOK void __tsan_vptr_update(void*, void*) {}
OPKILN_HOOK void __tsan_atomic_thread_fence(int) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
OPKILN_HOOK void __tsan_atomic_signal_fence(int) {}

#define OPKILN_WORD(bits) static_cast<volatile uint##bits##_t*>(const_cast<volatile void*>(at))
#define OPKILN_UPDATES(bits, name, builtin)                                                        \
  OPKILN_HOOK uint##bits##_t __tsan_atomic##bits##_##name(volatile void* at, uint##bits##_t value, \
                                                          int) {                                   \
    return builtin(OPKILN_WORD(bits), value, __ATOMIC_SEQ_CST);                                    \
  }
#define OPKILN_EXCHANGES(bits, name)                                                              \
  OPKILN_HOOK bool __tsan_atomic##bits##_##name(volatile void* at, void* expected,                \
                                                uint##bits##_t value, int, int) {                 \
    return __atomic_compare_exchange_n(OPKILN_WORD(bits), static_cast<uint##bits##_t*>(expected), \
                                       value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);         \
  }
#define OPKILN_ATOMICS(bits)                                                                   \
  OPKILN_HOOK uint##bits##_t __tsan_atomic##bits##_load(const volatile void* at, int) {        \
    return __atomic_load_n(OPKILN_WORD(bits), __ATOMIC_SEQ_CST);                               \
  }                                                                                            \
  OPKILN_HOOK void __tsan_atomic##bits##_store(volatile void* at, uint##bits##_t value, int) { \
    __atomic_store_n(OPKILN_WORD(bits), value, __ATOMIC_SEQ_CST);                              \
  }                                                                                            \
  OPKILN_HOOK uint##bits##_t __tsan_atomic##bits##_compare_exchange_val(                       \
      volatile void* at, uint##bits##_t expected, uint##bits##_t value, int, int) {            \
    return __sync_val_compare_and_swap(OPKILN_WORD(bits), expected, value);                    \
  }                                                                                            \
  OPKILN_UPDATES(bits, exchange, __atomic_exchange_n)                                          \
  OPKILN_UPDATES(bits, fetch_add, __atomic_fetch_add)                                          \
  OPKILN_UPDATES(bits, fetch_sub, __atomic_fetch_sub)                                          \
  OPKILN_UPDATES(bits, fetch_and, __atomic_fetch_and)                                          \
  OPKILN_UPDATES(bits, fetch_or, __atomic_fetch_or)                                            \
  OPKILN_UPDATES(bits, fetch_xor, __atomic_fetch_xor)                                          \
  OPKILN_EXCHANGES(bits, compare_exchange_strong)                                              \
  OPKILN_EXCHANGES(bits, compare_exchange_weak)

OPKILN_ATOMICS(8)
OPKILN_ATOMICS(16)
OPKILN_ATOMICS(32)
OPKILN_ATOMICS(64)

OPKILN_HOOK void __ubsan_handle_out_of_bounds(void* data, void* index) {
  // The compiler's record. A type's name follows four bytes about its kind.
  struct Record {
    const char* file;
    uint32_t line, column;
    const char* array_type;
  };
  const Record& record = *static_cast<const Record*>(data);
  char message[256];
  snprintf(message, sizeof(message), "the index %ld is outside an array of type %s",
           static_cast<long>(reinterpret_cast<intptr_t>(index)), record.array_type + 4);
  if (opkiln_ascendc::host != nullptr) {
    opkiln_ascendc::host->fail({record.file, static_cast<int32_t>(record.line)}, message);
  }
  fprintf(stderr, "%s:%u: %s\n", record.file, record.line, message);
}

#undef OPKILN_HOOK
#undef OPKILN_TOUCH
#undef OPKILN_LOADS_AND_STORES
#undef OPKILN_COPIES
#undef OPKILN_FILLS
#undef OPKILN_WORD
#undef OPKILN_UPDATES
#undef OPKILN_EXCHANGES
#undef OPKILN_ATOMICS
