// y = LeakyRelu(x weight' + bias). The Matmul object hands each tile of this core's share to the
// vector unit. The host code declares the tiling data.
#include "kernel_operator.h"
#include "lib/matmul_intf.h"

using namespace AscendC;

using Product = Matmul<MatmulType<TPosition::GM, CubeFormat::ND, half>,
                       MatmulType<TPosition::GM, CubeFormat::ND, half, true>,
                       MatmulType<TPosition::VECIN, CubeFormat::ND, float>,
                       MatmulType<TPosition::GM, CubeFormat::ND, float>>;

template <typename T>
__aicore__ inline GlobalTensor<T> From(GM_ADDR address, int64_t offset) {
  GlobalTensor<T> tensor;
  tensor.SetGlobalBuffer((__gm__ T*)address + offset);
  return tensor;
}

extern "C" __global__ __aicore__ void linear_custom(GM_ADDR x, GM_ADDR weight, GM_ADDR bias,
                                                    GM_ADDR y, GM_ADDR workspace, GM_ADDR tiling) {
  GET_TILING_DATA(data, tiling);
  const TCubeTiling& t = data.product;
  TPipe pipe;
  Product product;
  REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), product, &t);
  if (GetBlockIdx() >= t.usedCoreNum) return;

  const int64_t row = GetBlockIdx() % Ceil(t.M, t.singleCoreM) * t.singleCoreM;
  const int64_t column = GetBlockIdx() / Ceil(t.M, t.singleCoreM) * t.singleCoreN;
  const int32_t rows = min(t.singleCoreM, t.M - row);
  const int32_t columns = min(t.singleCoreN, t.N - column);
  product.SetTensorA(From<half>(x, row * t.Ka));
  product.SetTensorB(From<half>(weight, column * t.Kb), true);
  product.SetBias(From<float>(bias, column));
  product.SetTail(rows, columns);

  TQue<TPosition::VECOUT, 1> queue;
  pipe.InitBuffer(queue, 2, t.baseM * t.baseN * sizeof(float));
  for (int32_t number = 0; product.Iterate(); ++number) {
    const int32_t top = number % Ceil(rows, t.baseM) * t.baseM;
    const int32_t left = number / Ceil(rows, t.baseM) * t.baseN;
    const uint16_t height = min(t.baseM, rows - top);
    const uint32_t width = min(t.baseN, columns - left);

    LocalTensor<float> tile = queue.AllocTensor<float>();
    product.GetTensorC(tile, 0, true);
    LeakyRelu(tile, tile, data.slope, height * AlignUp(width, 8));
    queue.EnQue(tile);

    tile = queue.DeQue<float>();
    DataCopyPad(From<float>(y, (row + top) * t.N + column + left), tile,
                DataCopyExtParams{height, width * 4, 0, (t.N - width) * 4, 0});
    queue.FreeTensor(tile);
  }
  product.End();
}
