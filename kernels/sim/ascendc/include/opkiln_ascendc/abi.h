// All that passes between a kernel and opkiln: plain structs, and one table of functions each way.
// Any change to this file or to tiling_abi.h, or to what a field means, takes a new kAbiVersion.
#pragma once

#include <cstddef>
#include <cstdint>

namespace opkiln_ascendc {

inline constexpr int32_t kAbiVersion = 2;

struct Site {
  const char* file;
  int32_t line;

  // As a default argument, it gives the caller's line.
  static constexpr Site Here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

// NOLINTBEGIN(readability-identifier-naming, readability-enum-initial-value): Ascend C's names.

// In the order of the simulator's pipes.
enum PipeId : uint8_t {
  PIPE_MTE2,
  PIPE_V,
  PIPE_M,
  PIPE_MTE3,
  PIPE_S,
  PIPE_MTE1,
  PIPE_FIX,
  PIPE_ALL
};

enum class Position : uint8_t {
  GM,
  A1,
  A2,
  B1,
  B2,
  C1,
  C2,
  CO1,
  CO2,
  VECIN,
  VECOUT,
  VECCALC,
  TSCM,
  MAX,
  LCM = VECCALC,
};

// NOLINTEND(readability-identifier-naming, readability-enum-initial-value)

// Which units a block of the kernel runs on.
enum class Task : uint8_t { kUnstated, kVector, kCube, kCubeAndVector, kCubeAndTwoVectors };

// Dtypes have ONNX's numbers. This one has two elements in a byte.
inline constexpr int32_t kInt4 = 22;

// A place in a core's own memory.
struct Local {
  int32_t buffer = -1;
  uint32_t lease = 0;
  int64_t offset = 0;
  int64_t bytes = 0;  // Only what GetSize reports: calls are checked against the whole buffer.
};

// A place in device memory. `base` tells which tensor is meant, however wrong `offset` is.
struct Global {
  const void* base = nullptr;
  int64_t offset = 0;
};

struct Place {
  Place() = default;
  // NOLINTBEGIN(google-explicit-constructor): it is one or the other.
  Place(const Local& place) : local(place) {}
  Place(const Global& place) : is_global(true), global(place) {}
  // NOLINTEND(google-explicit-constructor)

  bool is_global = false;
  Local local;
  Global global;
};

// One axis of a sliced copy, from the innermost on. All count elements, but for the first axis's
// burst, which counts blocks.
struct Slice {
  int64_t first, last, gap, burst, size;
};

// All sizes are in bytes. A gap lies between one burst and the next.
struct Copy {
  Place destination;
  Place source;
  int32_t dtype;
  int64_t element_bytes;
  bool is_exact = false;  // DataCopyPad, whose bursts each start a new block of the core's memory.
  bool is_by_count = false;
  int64_t bursts = 1;
  int64_t burst_bytes = 0;
  int64_t source_gap = 0;
  int64_t destination_gap = 0;
  int64_t left_padding = 0;
  int64_t right_padding = 0;
  const void* padding_value = nullptr;  // Null leaves the padding unwritten.
  // If there are axes, these take the place of the bursts and their gaps.
  int32_t axes = 0;
  const Slice* source_slices = nullptr;
  const Slice* destination_slices = nullptr;
};

// One axis of a matrix that may lie in blocks. Strides count elements.
struct Axis {
  int64_t stride = 1;
  int64_t block = INT32_MAX;
  int64_t block_stride = 0;

  constexpr int64_t OffsetOf(int64_t index) const {
    return index / block * block_stride + index % block * stride;
  }
};

struct Matrix {
  Place place;
  int32_t dtype = 0;
  Axis rows;
  Axis columns;
  int64_t batch_stride = 0;
  // If set, the matrix is the sums of this Matmul object, and has no place.
  const void* sums_of = nullptr;

  Matrix Transposed() const { return {place, dtype, columns, rows, batch_stride}; }
};

// A copy that changes the layout, and perhaps the dtype.
struct MatrixCopy {
  const char* name;
  Matrix destination;
  Matrix source;
  int64_t rows;
  int64_t columns;
  int64_t batches = 1;
  // The destination gets zeros in this many further columns.
  int64_t padding_columns = 0;
  float scale = 1;
  bool has_relu = false;
  bool is_atomic = false;
  // Whether the hardware orders it against the cube unit's work.
  bool has_unit_flag = false;
};

// c[m,n] = a[m,k] b[k,n], plus c or a row of biases.
struct Product {
  const char* name;
  Matrix c, a, b;
  int64_t m, n, k;
  bool accumulates = false;
  const Matrix* bias = nullptr;
  bool has_unit_flag = false;
};

// A tensor, or one element that stands for all.
struct Operand {
  int32_t dtype = 0;
  Local tensor;
  const void* scalar = nullptr;
  // In blocks, for a call by repeats.
  int64_t block_stride = 1;
  int64_t repeat_stride = 8;
};

// Which elements a vector call works on: the first `count`, or some lanes of each repeat.
struct Extent {
  int64_t count = 0;
  bool by_repeats = false;
  int64_t repeats = 0;
  const uint64_t* lane_bits = nullptr;  // Two words. Null means the first `count` lanes.
  // Otherwise the call takes the mask that SetVectorMask has left.
  bool sets_mask = true;
};

struct VectorCall {
  const char* name;
  Extent extent;
  // Its RoundMode, CMPMODE, SELMODE or ReduceOrder, or what else the call's header says.
  int64_t mode;
  Operand result;
  const Operand* sources;
  int32_t source_count;
};

// The core that is running.
struct Self {
  int64_t index;
  int64_t sub_index;
  int64_t sub_count;
  bool has_cube_unit;
  bool has_vector_unit;
  // The addresses of its unified buffer.
  uintptr_t local_begin;
  uintptr_t local_bytes;
  float deq_scale;  // What SetDeqScale has left.
  void* pipe;       // Its TPipe, which the header keeps here.
};

// opkiln's side. On a mistake past which the kernel cannot go on, a function does not return.
struct Host {
  Self self;
  int64_t block_count;
  uint64_t tiling_key;
  uint8_t* workspace;
  // All device memory lies among these addresses, and nothing else does.
  uintptr_t device_begin;
  uintptr_t device_bytes;

  // The launch starts again if it had guessed otherwise.
  void (*declare_task)(Task, bool is_for_key);

  int32_t (*init_queue)(Site, Position from, Position to, int32_t buffers, int64_t bytes,
                        int32_t depth);
  Local (*init_buffer)(Site, Position, int64_t bytes);
  Local (*whole_memory)(Site, Position);
  void* (*address_of)(Site, Local);
  // 512 in L0A and L0B, and otherwise 32.
  int64_t (*block_bytes_at)(Site, Local);
  void (*reset_pipe)();
  Local (*alloc_tensor)(Site, int32_t queue);
  // With Position::MAX, the queue's own positions hold.
  void (*enqueue)(Site, int32_t queue, Local, Position from, Position to);
  Local (*dequeue)(Site, int32_t queue, Position from, Position to);
  void (*free_tensor)(Site, int32_t queue, Local);
  int32_t (*queued_tensors)(Site, int32_t queue);
  int32_t (*free_buffers)(Site, int32_t queue);

  void (*set_flag)(Site, PipeId from, PipeId to, int32_t id);
  void (*wait_flag)(Site, PipeId from, PipeId to, int32_t id);
  int32_t (*take_event_id)(Site, PipeId from, PipeId to, bool keeps);
  void (*release_event_id)(Site, PipeId from, PipeId to, int32_t id);
  void (*barrier)(Site, const char* call, PipeId);
  // `cores` is 0 for all of them.
  void (*sync_all)(Site, bool vector_only, int32_t cores);
  void (*set_core_flag)(Site, Global flags, int32_t block, int32_t id);
  void (*wait_core_flag)(Site, Global flags, int32_t block, int32_t id);
  void (*set_cross_core_flag)(Site, int32_t mode, PipeId, int32_t id);
  void (*wait_cross_core_flag)(Site, int32_t id);

  void (*set_global_buffer)(Site, const void* base);
  // Gives 0, or a doubt about the value, for `use_value`.
  int32_t (*get_value)(Site, const char* call, const Place*, void* value, int64_t bytes);
  void (*use_value)(Site, const char* call, int32_t doubt);
  void (*set_value)(Site, const Place*, const void* value, int64_t bytes);
  // The kernel's code at `code` is about to load or store through a plain pointer.
  void (*touch)(const void* code, const void* address, size_t bytes, bool stores);
  // With a null base, every line.
  void (*clean_cache)(Site, Global);

  void (*copy)(Site, const Copy*);
  void (*fill)(Site, const char* call, const Place*, const void* value, int64_t element_bytes,
               int64_t count);
  void (*copy_matrix)(Site, const MatrixCopy*);
  void (*multiply)(Site, const Product*);
  // `combiner` is "Add", "Max", "Min", or null for none.
  void (*set_atomic)(Site, const char* combiner, int32_t dtype);
  // Only GatherMask has a result: the count of its elements.
  int64_t (*vector)(Site, const VectorCall*);
  void (*set_mask)(const Extent*);
  void (*set_mask_counts)(bool);

  void (*dump)(Site, const Place*, int32_t dtype, int64_t count, int64_t label);
  void (*fail)(Site, const char* message);
};

// What the device's compiler would learn from the source, to pick a Task.
struct Traits {
  Task task = Task::kUnstated;
  bool uses_vector_unit = false;
  bool uses_cube_unit = false;
};

// The kernel's side. A plugin exports one under the name kKernelSymbol.
struct Kernel {
  Site entry;
  const Traits* traits;
  // Runs one core's part.
  void (*run)(Host*, const void* arguments);
};

// What a plugin's `run` is given.
struct PluginArguments {
  // Of each input, each output, the workspace and the tiling data. Signature::Call takes them in
  // the order of the entry's pointers.
  void* const* addresses;
  // Each is at the start of its word.
  const uint64_t* scalars;
  // For a struct among the parameters.
  const void* tiling;
};

inline constexpr const char* kKernelSymbol = "opkiln_kernel";

}  // namespace opkiln_ascendc
