// All that passes between an operator's host code and opkiln. It shares kAbiVersion with abi.h.
#pragma once

#include <cstdint>

namespace opkiln_ascendc {

// One call of the host code. It holds no pointer, so two processes can share it.
struct TilingCall {
  static constexpr int kMostAxes = 32;
  static constexpr int kMostTensors = 64;
  static constexpr int kMostAttributes = 64;
  static constexpr int kMostItems = 256;
  static constexpr int kMostTilingBytes = 64 << 10;

  struct Platform {
    char soc[32];
    bool is_split;
    int64_t cube_cores, vector_cores;
    int64_t unified_bytes, l1_bytes, l0_bytes, l0c_bytes, memory_bytes;
  };

  struct Shape {
    // -1 for an output whose shape the host code is to give.
    int64_t rank;
    int64_t sizes[kMostAxes];
  };

  struct Tensor {
    char dtype[16];  // Empty for an input that the call omits.
    char format[16];
    char original_format[16];
    Shape shape;
    Shape original_shape;
  };

  // A number, a list of them or a text, from the start of the member for its type.
  struct Attribute {
    bool is_list;
    int64_t count;
    union {
      int64_t integers[kMostItems];
      float floats[kMostItems];
      char text[8 * kMostItems];
    };
  };

  char name[128];
  Platform platform;
  int32_t input_count, output_count, attribute_count;
  // The inputs, and then the outputs.
  Tensor tensors[kMostTensors];
  Attribute attributes[kMostAttributes];

  // The host code sets these. It refuses a call by returning anything but GRAPH_SUCCESS.
  int32_t is_refused;
  int64_t blocks;
  uint64_t tiling_key;
  uint64_t workspace_bytes;
  uint64_t tiling_bytes;
  alignas(64) uint8_t tiling[kMostTilingBytes];
};

// The host code's side, under the name kHostSymbol.
struct HostCode {
  // What its OpDef says, in the form of OP.json. It is empty without one.
  const char* (*describe_operator)();
  // C++ that declares its tiling data for a kernel.
  const char* (*declare_tiling)();
  bool (*has_tiling_function)();
  // Gives null, or why it failed.
  const char* (*tile)(TilingCall*);
};

inline constexpr const char* kHostSymbol = "opkiln_host_code";

}  // namespace opkiln_ascendc
