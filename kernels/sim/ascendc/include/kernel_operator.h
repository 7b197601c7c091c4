// Ascend C for opkiln's simulated cores. A kernel that was written for the device compiles against
// this with the host's compiler: see `opkiln plugin build`, and ascend.md in the manual.
//
// The calls are in these files of opkiln_ascendc/:
//
//   language.h  half, bfloat16_t, int4b_t, GM_ADDR, printf and ASSERT
//   tensors.h   GlobalTensor, LocalTensor, GetValue, SetValue and DumpTensor
//   queues.h    TPipe, TQue, TQueBind and TBuf
//   copies.h    DataCopy, DataCopyPad, and the atomic modes
//   layouts.h   copies between ND and NZ
//   vector.h    elementwise calls, Cast, Compare, Select, masks and reductions
//   gathers.h   Gather, GatherMask and Scatter
//   library.h   SoftMax, Sum, Mean, activations and other math functions
//   cube.h      LoadData, Mmad and Fixpipe
//   matmul.h    the Matmul object, which a kernel includes as lib/matmul_intf.h
//   events.h    flags and barriers among a core's pipes
//   cores.h     task types, block indices, waits among cores, and the scalar cache
//   entry.h     the tiling data and the workspace
//   scalars.h   helpers for the scalar pipe
//
// Outside the library, a vector call's result has the bits of the built-in operator, and a
// reduction of float16 sums in float32. The library's functions are computed in float64 and rounded
// once. Plain pointers and memcpy are checked and costed like GetValue and SetValue.
//
// A launch with <<<...>>> may stay in the source. __CCE_AICORE__ is 220 on every SoC, unless -D
// sets it. InitSocState, ICachePreLoad, SetHF32Mode, SetL2CacheHint, SetSysWorkspace and
// FreeAllEvent have no effect. Among the missing calls are TransDataTo5HD, Sort32, MrgSort,
// GetCmpMask, GetAccVal and IterateBatch.
//
// opkiln is independent of Huawei. This header shares only its names with the vendor's.
#pragma once

#include "opkiln_ascendc/copies.h"
#include "opkiln_ascendc/cores.h"
#include "opkiln_ascendc/cube.h"
#include "opkiln_ascendc/entry.h"
#include "opkiln_ascendc/events.h"
#include "opkiln_ascendc/gathers.h"
#include "opkiln_ascendc/language.h"
#include "opkiln_ascendc/layouts.h"
#include "opkiln_ascendc/library.h"
#include "opkiln_ascendc/queues.h"
#include "opkiln_ascendc/scalars.h"
#include "opkiln_ascendc/tensors.h"
#include "opkiln_ascendc/vector.h"
