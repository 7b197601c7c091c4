// Puts all that host code can learn into the tiling data, or misbehaves as `mode` says.
#include <iostream>
#include <stdexcept>

#include "register/op_def_registry.h"
#include "register/tilingdata_base.h"
#include "tiling/platform/platform_ascendc.h"

namespace optiling {

BEGIN_TILING_DATA_DEF(SocTiling)
TILING_DATA_FIELD_DEF(uint8_t, version);
TILING_DATA_FIELD_DEF_ARR(uint16_t, 3, cores);
TILING_DATA_FIELD_DEF_ARR(uint64_t, 3, bytes);
END_TILING_DATA_DEF;

BEGIN_TILING_DATA_DEF(EchoTiling)
TILING_DATA_FIELD_DEF(bool, flag);
TILING_DATA_FIELD_DEF_STRUCT(SocTiling, soc);
TILING_DATA_FIELD_DEF(int8_t, elementBytes);
TILING_DATA_FIELD_DEF(int64_t, number);
TILING_DATA_FIELD_DEF(float, scale);
TILING_DATA_FIELD_DEF_ARR(int32_t, 3, sizes);
TILING_DATA_FIELD_DEF_ARR(float, 3, weights);
TILING_DATA_FIELD_DEF(uint32_t, elements);
END_TILING_DATA_DEF;

REGISTER_TILING_DATA_CLASS(EchoCustom, EchoTiling)

static void DescribeSoc(SocTiling& tiling) {
  using platform_ascendc::CoreMemType;
  const auto& soc = *platform_ascendc::PlatformAscendCManager::GetInstance();
  uint16_t cores[] = {uint16_t(soc.GetCoreNum()), uint16_t(soc.GetCoreNumAic()),
                      uint16_t(soc.GetCoreNumAiv())};
  tiling.set_cores(cores);
  soc.GetCoreMemSize(CoreMemType::UB, tiling.get_bytes()[0]);
  soc.GetCoreMemSize(CoreMemType::L1, tiling.get_bytes()[1]);
  soc.GetCoreMemSize(CoreMemType::L0_C, tiling.get_bytes()[2]);
  tiling.set_version(soc.GetSocVersion() == platform_ascendc::SocVersion::ASCEND910B);
}

static ge::graphStatus Tile(gert::TilingContext* context) {
  const gert::RuntimeAttrs* attrs = context->GetAttrs();
  const std::string mode = attrs->GetAttrPointer<char>(0);
  EchoTiling tiling;
  DescribeSoc(tiling.soc);
  tiling.set_flag(*attrs->GetAttrPointer<bool>(1));
  tiling.set_number(*attrs->GetInt(2));
  tiling.set_scale(*attrs->GetFloat(3));
  const auto* sizes = attrs->GetAttrPointer<gert::ContinuousVector>(4);
  std::copy_n(static_cast<const int64_t*>(sizes->GetData()), sizes->GetSize(), tiling.get_sizes());
  const auto* weights = attrs->GetListFloat(5);
  std::copy_n(weights->GetData(), weights->GetSize(), tiling.get_weights());
  tiling.set_elements(context->GetInputTensor(0)->GetShapeSize());
  tiling.set_elementBytes(ge::GetSizeByDataType(context->GetInputDesc(0)->GetDataType()));

  if (mode == "prints" || mode == "fails" || mode == "crashes") printf("mode %s\n", mode.c_str());
  if (mode == "streams") std::cout << "mode " << mode << std::endl;
  if (mode == "fails") return ge::GRAPH_FAILED;
  if (mode == "throws") throw std::runtime_error("no such layout");
  if (mode == "crashes") tiling.set_number(*attrs->GetInt(9));
  if (mode == "divides") tiling.set_number(tiling.get_elements() / tiling.get_number());
  if (mode == "reads") tiling.set_scale(*context->GetInputTensor(0)->GetData<float>());
  for (volatile bool spins = mode == "loops"; spins;) continue;

  gert::TilingData* data = context->GetRawTilingData();
  tiling.SaveToBuffer(data->GetData(), data->GetCapacity());
  if (mode != "unsized") data->SetDataSize(tiling.GetDataSize());
  if (mode != "blockless") context->SetBlockDim(3);
  context->SetTilingKey(mode == "keyed" ? 10000000000000000001UL : 1);
  context->GetWorkspaceSizes(1)[0] = mode == "cramped" ? 32 : 64;
  return ge::GRAPH_SUCCESS;
}

}  // namespace optiling

namespace ops {

class EchoCustom : public OpDef {
 public:
  explicit EchoCustom(const char* name) : OpDef(name) {
    this->Input("x")
        .ParamType(REQUIRED)
        .DataType({ge::DT_FLOAT16, ge::DT_FLOAT})
        .Format({ge::FORMAT_ND, ge::FORMAT_ND});
    this->Output("y").ParamType(REQUIRED).DataType({ge::DT_DOUBLE, ge::DT_DOUBLE});
    this->Attr("mode").AttrType(OPTIONAL).String("");
    this->Attr("flag").AttrType(OPTIONAL).Bool(true);
    this->Attr("number").AttrType(OPTIONAL).Int(-7);
    this->Attr("scale").AttrType(OPTIONAL).Float(1e-5);
    this->Attr("sizes").AttrType(OPTIONAL).ListInt({1, -2});
    this->Attr("weights").AttrType(OPTIONAL).ListFloat({});
    this->SetInferShape([](gert::InferShapeContext* context) {
      context->GetOutputShape(0)->SetDimNum(1);
      context->GetOutputShape(0)->SetDim(0, 22);
      return ge::GRAPH_SUCCESS;
    });
    this->AICore().SetTiling(optiling::Tile);
    this->AICore().AddConfig("ascend910b").AddConfig("ascend310p");
  }
};

OP_ADD(EchoCustom);

}  // namespace ops
