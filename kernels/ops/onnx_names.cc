#include "kernels/ops/onnx_names.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"

namespace opkiln {
namespace {

// Those of the default domain, then those for classical models and for training.
constexpr absl::string_view kOnnxNames =
    "Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool "
    "BatchNormalization Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor "
    "BlackmanWindow Cast CastLike CausalConvWithState Ceil Celu CenterCropPad Clip Col2Im "
    "Compress Concat ConcatFromSequence Constant ConstantOfShape Conv ConvInteger ConvTranspose "
    "Cos Cosh CumProd CumSum DFT DeformConv DepthToSpace DequantizeLinear DequantizePacked Det "
    "Div Dropout DynamicQuantizeLinear Einsum Elu Equal Erf Exp Expand Expm1 EyeLike Flatten "
    "Floor GRU Gather GatherElements GatherND GeGLU Gelu Gemm GlobalAveragePool GlobalLpPool "
    "GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization GroupedMatMul "
    "HammingWindow HannWindow HardSigmoid HardSwish Hardmax Identity If ImageDecoder "
    "InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual "
    "LinearAttention Log Log1p LogCumSumExp LogSoftmax Loop LpNormalization LpPool MatMul "
    "MatMulInteger Max MaxPool MaxRoiPool MaxUnpool Mean MeanVarianceNormalization "
    "MelWeightMatrix Min Mish Mod Mul Multinomial Neg NegativeLogLikelihoodLoss NonMaxSuppression "
    "NonZero Not OneHot Optional OptionalGetElement OptionalHasElement Or PRelu Pack Pad Pow "
    "QLinearConv QLinearMatMul QuantizeLinear RMSNormalization RNN RandomNormal RandomNormalLike "
    "RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum "
    "ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare "
    "RegexFullMatch Relu Reshape Resize ReverseSequence RoiAlign RotaryEmbedding Round STFT Scan "
    "Scatter ScatterElements ScatterND Selu SequenceAt SequenceConstruct SequenceEmpty "
    "SequenceErase SequenceInsert SequenceLength SequenceMap Shape Shrink Sigmoid Sign Sin Sinh "
    "Size Slice Softmax SoftmaxCrossEntropyLoss Softplus Softsign SpaceToDepth Split "
    "SplitToSequence Sqrt Squeeze StringConcat StringNormalizer StringSplit Sub Sum SwiGLU Swish "
    "Tan Tanh TensorScatter TfIdfVectorizer ThresholdedRelu Tile TopK Transpose Trilu Unique "
    "Unpack Unsqueeze Upsample Where Xor "
    "Adagrad Adam ArrayFeatureExtractor Binarizer CastMap CategoryMapper DictVectorizer "
    "FeatureVectorizer FlexAttention Gradient Imputer LabelEncoder LinearClassifier "
    "LinearRegressor Momentum Normalizer OneHotEncoder SVMClassifier SVMRegressor Scaler "
    "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap";

}  // namespace

bool IsOnnxOperator(absl::string_view name) {
  return absl::c_linear_search(absl::StrSplit(kOnnxNames, ' '), name);
}

}  // namespace opkiln
