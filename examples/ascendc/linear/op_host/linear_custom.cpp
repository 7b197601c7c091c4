// The host code of LinearCustom: its signature, its result's shape, and how the cores share its
// work.
#include "linear_custom_tiling.h"
#include "register/op_def_registry.h"

namespace optiling {

static ge::graphStatus TilingFunc(gert::TilingContext* context) {
  using namespace matmul_tiling;
  const gert::Shape& x = context->GetInputShape(0)->GetStorageShape();
  const gert::Shape& weight = context->GetInputShape(1)->GetStorageShape();
  if (x.GetDimNum() != 2 || weight.GetDimNum() != 2 || x.GetDim(1) != weight.GetDim(1) ||
      context->GetInputShape(2)->GetStorageShape().GetShapeSize() != weight.GetDim(0)) {
    printf("LinearCustom takes x[m,k], weight[n,k] and bias[n]\n");
    return ge::GRAPH_FAILED;
  }

  const platform_ascendc::PlatformAscendC soc(context->GetPlatformInfo());
  MultiCoreMatmulTiling product(soc);
  product.SetDim(soc.GetCoreNum());
  product.SetAType(TPosition::GM, CubeFormat::ND, DataType::DT_FLOAT16);
  product.SetBType(TPosition::GM, CubeFormat::ND, DataType::DT_FLOAT16, true);
  product.SetCType(TPosition::VECIN, CubeFormat::ND, DataType::DT_FLOAT);
  product.SetBiasType(TPosition::GM, CubeFormat::ND, DataType::DT_FLOAT);
  product.SetOrgShape(x.GetDim(0), weight.GetDim(0), x.GetDim(1));
  product.SetShape(x.GetDim(0), weight.GetDim(0), x.GetDim(1));
  product.SetTraverse(MatrixTraverse::FIRSTM);
  product.EnableBias(true);

  LinearTiling tiling;
  if (product.GetTiling(tiling.product) == -1) return ge::GRAPH_FAILED;
  tiling.set_slope(*context->GetAttrs()->GetAttrPointer<float>(0));
  gert::TilingData* data = context->GetRawTilingData();
  tiling.SaveToBuffer(data->GetData(), data->GetCapacity());
  data->SetDataSize(tiling.GetDataSize());
  context->SetBlockDim(soc.CalcTschBlockDim(tiling.product.get_usedCoreNum(), soc.GetCoreNumAic(),
                                            soc.GetCoreNum()));
  context->GetWorkspaceSizes(1)[0] = soc.GetLibApiWorkSpaceSize();
  return ge::GRAPH_SUCCESS;
}

}  // namespace optiling

namespace ge {

static graphStatus InferShape(gert::InferShapeContext* context) {
  *context->GetOutputShape(0) = {context->GetInputShape(0)->GetDim(0),
                                 context->GetInputShape(1)->GetDim(0)};
  return GRAPH_SUCCESS;
}

}  // namespace ge

namespace ops {

class LinearCustom : public OpDef {
 public:
  explicit LinearCustom(const char* name) : OpDef(name) {
    Input("x").ParamType(REQUIRED).DataType({ge::DT_FLOAT16}).Format({ge::FORMAT_ND});
    Input("weight").ParamType(REQUIRED).DataType({ge::DT_FLOAT16}).Format({ge::FORMAT_ND});
    Input("bias").ParamType(REQUIRED).DataType({ge::DT_FLOAT}).Format({ge::FORMAT_ND});
    Output("y").ParamType(REQUIRED).DataType({ge::DT_FLOAT}).Format({ge::FORMAT_ND});
    Attr("slope").AttrType(OPTIONAL).Float(0.01);
    SetInferShape(ge::InferShape);
    AICore().SetTiling(optiling::TilingFunc).AddConfig("ascend910b");
  }
};

OP_ADD(LinearCustom);

}  // namespace ops
