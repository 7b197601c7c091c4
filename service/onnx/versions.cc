#include "service/onnx/versions.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_split.h"
#include "kernels/tensor/status.h"

namespace opkiln::onnx {
namespace {

// Versions that were replaced by this opset broadcast, train and cast by other rules.
constexpr int kOldestOpset = 7;
constexpr int kNever = INT32_MAX;

// The last opset of each domain whose changes the rules and the built-in operators know.
constexpr auto kNewestOpsets = std::to_array<std::pair<absl::string_view, int>>({
    {"", 29},
    {"ai.onnx.ml", 5},
    {"ai.onnx.preview", 1},
    {"ai.onnx.preview.training", 1},
    {"ai.onnx.training", 1},
    {"com.microsoft", 1},
});

// The operators by the first opset in which they run. ONNX Runtime's optimiser writes its two layer
// normalisations into any opset.
constexpr auto kFirstOpsets = std::to_array<std::pair<int, absl::string_view>>({
    {1,
     "ArgMax ArgMin Constant Conv ConvTranspose DepthToSpace Flatten Gather GlobalAveragePool "
     "GlobalMaxPool Hardmax Identity If LRN LayerNormalization LogSoftmax Loop LpNormalization "
     "MatMul MaxPool MaxRoiPool Not RandomNormal RandomNormalLike RandomUniform RandomUniformLike "
     "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSum ReduceSumSquare Shape SimplifiedLayerNormalization Size Slice Softmax Softplus "
     "Softsign SpaceToDepth Squeeze TopK Transpose Unsqueeze"},
    {2, "GlobalLpPool LpPool Pad Split"},
    {4, "Concat"},
    {5, "Reshape"},
    {6,
     "Abs Cast Ceil Clip Elu Exp Floor HardSigmoid InstanceNormalization LeakyRelu Log Max Mean "
     "Min Neg Reciprocal Relu Selu Sigmoid Sqrt Sum Tanh Tile"},
    {7,
     "Acos Add And Asin Atan AveragePool BatchNormalization Cos Div Dropout Equal GRU Gemm Greater "
     "LSTM Less Mul Multinomial Or PRelu Pow RNN Sin Sub Tan Upsample Xor"},
    {8, "Expand Scan"},
    {9,
     "Acosh Asinh Atanh Compress ConstantOfShape Cosh Erf EyeLike IsNaN MaxUnpool "
     "MeanVarianceNormalization NonZero OneHot Scatter Shrink Sign Sinh Where"},
    {10,
     "ConvInteger DequantizeLinear IsInf MatMulInteger Mod NonMaxSuppression QLinearConv "
     "QLinearMatMul QuantizeLinear Resize ReverseSequence RoiAlign ThresholdedRelu"},
    {11,
     "BitShift ConcatFromSequence CumSum Det DynamicQuantizeLinear GatherElements GatherND Range "
     "Round ScatterElements ScatterND SequenceAt SequenceConstruct SequenceEmpty SequenceErase "
     "SequenceInsert SequenceLength SplitToSequence Unique"},
    {12,
     "Celu Einsum GreaterOrEqual LessOrEqual NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"},
    {14, "HardSwish Trilu"},
    {15, "Bernoulli CastLike Optional OptionalGetElement OptionalHasElement"},
    {16, "GridSample"},
    {17, "BlackmanWindow DFT HammingWindow HannWindow MelWeightMatrix STFT SequenceMap"},
    {18, "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im GroupNormalization Mish"},
    {19, "DeformConv"},
    {20, "AffineGrid Gelu"},
    {23, "Attention RMSNormalization RotaryEmbedding"},
    {24, "Swish TensorScatter"},
    {26, "BitCast CumProd"},
    {27, "CausalConvWithState LinearAttention"},
    {28, "SwiGLU"},
    {29, "DequantizePacked Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp Pack Unpack"},
});

// The opsets from `first` on and before `end` have these attributes, and the others do not.
struct AttributeSpan {
  absl::string_view ops;
  absl::string_view attributes;
  int first = 1;
  int end = kNever;
  bool is_required = false;
};

constexpr absl::string_view kLaterReductions =
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSumSquare";

constexpr auto kAttributeSpans = std::to_array<AttributeSpan>({
    {"ArgMax ArgMin", "select_last_index", 12},
    {"Attention", "left_window_size right_window_size", 25},
    {"AveragePool", "ceil_mode", 10},
    {"AveragePool", "dilations", 19},
    {"BatchNormalization", "spatial", 1, 9},
    {"BatchNormalization", "training_mode", 14},
    {"Cast CastLike QuantizeLinear", "saturate", 19},
    {"Cast CastLike", "round_mode", 24},
    {"CausalConvWithState", "dilation", 29},
    {"Clip", "min max", 1, 11},
    {"DFT", "axis", 1, 20},
    {"DepthToSpace", "mode", 11},
    {"DequantizeLinear QuantizeLinear", "axis", 13},
    {"DequantizeLinear QuantizeLinear", "block_size", 21},
    {"DequantizeLinear", "output_dtype", 23},
    {"Dropout", "ratio", 1, 12},
    {"Dropout", "seed", 12},
    {"GRU LSTM RNN", "layout", 14},
    {"GatherND", "batch_dims", 12},
    {"GroupNormalization", "stash_type", 21},
    {"HammingWindow", "alpha beta", 29},
    {"LinearAttention", "v_num_heads", 29},
    {"LpPool", "ceil_mode dilations", 18},
    {"MaxPool", "storage_order", 8},
    {"MaxPool", "ceil_mode dilations", 10},
    {"MeanVarianceNormalization", "epsilon", 29},
    {"Pad", "pads", 1, 11, true},
    {"Pad", "value", 1, 11},
    {"QuantizeLinear", "output_dtype", 21},
    {"QuantizeLinear", "precision", 23},
    {"Range", "stash_type", 27},
    {kLaterReductions, "axes", 1, 18},
    {kLaterReductions, "noop_with_empty_axes", 18},
    {"ReduceSum Squeeze", "axes", 1, 13},
    {"ReduceSum", "noop_with_empty_axes", 13},
    {"Reshape", "allowzero", 14},
    {"Resize",
     "coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "nearest_mode",
     11},
    {"Resize", "antialias axes keep_aspect_ratio_policy", 18},
    {"RoiAlign", "coordinate_transformation_mode", 16},
    {"Scan", "directions", 1, 9},
    {"Scan", "scan_input_axes scan_input_directions scan_output_axes scan_output_directions", 9},
    {"ScatterElements ScatterND", "reduction", 16},
    {"Shape", "start end", 15},
    {"Slice", "starts ends", 1, 10, true},
    {"Slice", "axes", 1, 10},
    {"SpaceToDepth", "mode", 28},
    {"Split", "split", 1, 13},
    {"Split", "num_outputs", 18},
    {"TopK", "k", 1, 10, true},
    {"TopK", "largest sorted", 11},
    {"Unsqueeze", "axes", 1, 13, true},
    {"Upsample", "scales", 1, 9, true},
});

// How many inputs the opsets before `end` have. The first row that applies counts. With none, the
// built-in operator says.
struct InputCount {
  absl::string_view ops;
  int end = kNever;
  int least = 1;
  int most = 1;
};

constexpr auto kInputCounts = std::to_array<InputCount>({
    {"Attention", 24, 3, 6},
    {"BatchNormalization", 14, 5, 5},
    {"Clip Pad", 11},
    {"DFT", 20, 1, 2},
    {"Dropout", 12},
    {"Gemm", 11, 3, 3},
    {"GroupNormalization", 21, 3, 3},
    {"Hardmax LogSoftmax ReduceSum Softmax Split Squeeze Unsqueeze", 13},
    {"OneHot", 11, 3, 3},
    {"OptionalHasElement", 18},
    {"Pad", 18, 2, 3},
    {kLaterReductions, 18},
    {"Resize", 11, 2, 2},
    {"Resize", 13, 3, 4},
    {"Scan", 9, 2, kNever},
    {"Scatter", kNever, 3, 3},
    {"Slice TopK", 10},
    {"Upsample", 9},
    {"Upsample", kNever, 2, 2},
});

// The rows of one operator.
struct History {
  int first_opset = 0;
  std::vector<AttributeSpan> attributes;
  std::vector<InputCount> inputs;
};

const absl::flat_hash_map<absl::string_view, History>& Histories() {
  static const auto* const histories = [] {
    auto* all = new absl::flat_hash_map<absl::string_view, History>;
    const auto words = [](absl::string_view text) { return absl::StrSplit(text, ' '); };
    for (const auto& [opset, ops] : kFirstOpsets) {
      for (const absl::string_view op : words(ops)) (*all)[op].first_opset = opset;
    }
    for (const AttributeSpan& row : kAttributeSpans) {
      for (const absl::string_view op : words(row.ops)) {
        for (const absl::string_view name : words(row.attributes)) {
          all->at(op).attributes.push_back({op, name, row.first, row.end, row.is_required});
        }
      }
    }
    for (const InputCount& row : kInputCounts) {
      for (const absl::string_view op : words(row.ops)) all->at(op).inputs.push_back(row);
    }
    return all;
  }();
  return *histories;
}

}  // namespace

absl::Status CheckOpset(absl::string_view domain, int64_t opset) {
  for (const auto& [known, newest] : kNewestOpsets) {
    if (known != domain || opset <= newest) continue;
    return absl::UnimplementedError(absl::StrCat("opset ", opset, " of ",
                                                 domain.empty() ? "ai.onnx" : domain,
                                                 ", which is newer than ", newest));
  }
  return absl::OkStatus();
}

absl::Status CheckInOpset(const std::string& op, int64_t opset) {
  const auto history = Histories().find(op);
  if (history == Histories().end()) return absl::UnimplementedError(op);
  const int first = history->second.first_opset;
  if (opset >= first) return absl::OkStatus();
  return absl::UnimplementedError(first <= kOldestOpset
                                      ? absl::StrCat(op, " as it was before opset ", kOldestOpset)
                                      : absl::StrCat(op, " at opset ", opset));
}

absl::Status CheckSignature(const Node& node, int64_t opset) {
  const History& history = Histories().at(node.op);
  const auto count =
      std::ranges::find_if(history.inputs, [&](const InputCount& row) { return opset < row.end; });
  const int64_t inputs = std::ssize(node.inputs);
  if (count != history.inputs.end() && (inputs < count->least || inputs > count->most)) {
    return InvalidArgument("it has ", inputs, " inputs, but at opset ", opset, " it takes ",
                           inputs < count->least ? "at least " : "at most ",
                           inputs < count->least ? count->least : count->most);
  }
  for (const AttributeSpan& span : history.attributes) {
    const bool exists = span.first <= opset && opset < span.end;
    const bool is_given = node.attributes.contains(span.attributes);
    if (is_given && !exists) {
      return InvalidArgument("at opset ", opset, " it has no attribute ", span.attributes);
    }
    if (!is_given && exists && span.is_required) {
      return InvalidArgument("attribute ", span.attributes, " is missing");
    }
  }
  return absl::OkStatus();
}

}  // namespace opkiln::onnx
