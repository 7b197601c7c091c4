// It has an optional input, and registers its nested struct before its own, as host code must.
#include "register/op_def_registry.h"
#include "register/tilingdata_base.h"

namespace optiling {

BEGIN_TILING_DATA_DEF(Sizes)
TILING_DATA_FIELD_DEF(uint32_t, count);
END_TILING_DATA_DEF;
#ifdef REGISTERS_NESTED
REGISTER_TILING_DATA_CLASS(SizesOp, Sizes)
#endif

BEGIN_TILING_DATA_DEF(OffsetTiling)
TILING_DATA_FIELD_DEF(bool, hasBias);
TILING_DATA_FIELD_DEF_STRUCT(Sizes, sizes);
END_TILING_DATA_DEF;
REGISTER_TILING_DATA_CLASS(OffsetCustom, OffsetTiling)

static ge::graphStatus TilingFunc(gert::TilingContext* context) {
  OffsetTiling tiling;
  tiling.set_hasBias(context->GetOptionalInputShape(1) != nullptr);
  tiling.sizes.set_count(context->GetInputShape(0)->GetStorageShape().GetShapeSize());
  gert::TilingData* data = context->GetRawTilingData();
  tiling.SaveToBuffer(data->GetData(), data->GetCapacity());
  data->SetDataSize(tiling.GetDataSize());
  return context->SetBlockDim(1);
}

}  // namespace optiling

namespace ops {

class OffsetCustom : public OpDef {
 public:
  explicit OffsetCustom(const char* name) : OpDef(name) {
    Input("x").ParamType(REQUIRED).DataType({ge::DT_INT32});
    Input("bias").ParamType(OPTIONAL).DataType({ge::DT_INT32});
    Output("y").ParamType(REQUIRED).DataType({ge::DT_INT32});
    SetInferShape([](gert::InferShapeContext* context) {
      *context->GetOutputShape(0) = *context->GetInputShape(0);
      return ge::GRAPH_SUCCESS;
    });
    AICore().SetTiling(optiling::TilingFunc);
  }
};

OP_ADD(OffsetCustom);

}  // namespace ops
