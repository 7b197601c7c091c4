// The loop nest of each schedule, over one row.
#pragma once

#include "kernels/jit/row.h"

namespace opkiln::jit {

// In map.cc.
void EmitMap(Row& row);
void EmitScatter(Row& row);

// In transpose.cc.
void EmitTranspose(Row& row);

// In cube.cc and matrix_cube.cc. Each has its own loop over the rows.
void EmitCube(Row& row);
void EmitMatrixCube(Row& row);

// In row_reduce.cc and column_reduce.cc. The first has its own loop over the rows.
void EmitRowReduce(Row& row);
void EmitColumnReduce(Row& row);

// In scan.cc.
void EmitRowScan(Row& row);
void EmitColumnScan(Row& row);

// In sort.cc.
void EmitSort(Row& row);

}  // namespace opkiln::jit
