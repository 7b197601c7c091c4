// It registers nothing, so its functions are found by their names.
#include "register/op_def_registry.h"
#include "shift_tiling.h"

namespace optiling {

static ge::graphStatus TilingFunc(gert::TilingContext* context) {
  ShiftTiling* tiling = context->GetTilingData<ShiftTiling>();
  tiling->count = context->GetOutputShape(0)->GetStorageShape().GetShapeSize();
  tiling->step = *context->GetAttrs()->GetAttrPointer<int>(0);
  return context->SetBlockDim(1);
}

}  // namespace optiling

namespace ge {

static graphStatus InferShape(gert::InferShapeContext* context) {
  const gert::Shape* x = context->GetInputShape(0);
  *context->GetOutputShape(0) = *x;
  return x->GetDimNum() <= 2 ? GRAPH_SUCCESS : GRAPH_FAILED;
}

}  // namespace ge
