// A plain struct, which the kernel and its host code share.
#pragma once

#include <cstdint>

struct ShiftTiling {
  uint8_t count;
  int64_t step;
};
