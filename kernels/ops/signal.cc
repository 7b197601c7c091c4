// Fourier transforms, their windows, and the mel scale.
#include <algorithm>
#include <cmath>

#include "kernels/dsl/padding.h"
#include "kernels/ops/families.h"
#include "kernels/ops/fourier.h"

namespace opkiln {
namespace {

// Signals and spectra here are [1 or 2, length, columns], as in fourier.h.

// Cut, or completed with zeros.
Value WithLength(Value x, int64_t length) {
  if (x.size(1) >= length) return Slice(x, 1, 0, length);
  return PadWith(x, {{0, 0, 0}, {0, length - x.size(1), 0}}, x.builder().Fill(0.0, x.dtype()));
}

// Whether a bin of a real signal of length `n` is its own mirror image, and so is real.
Value IsRealBin(Value spectrum, int64_t n) {
  const Value bin = spectrum.builder().Iota(spectrum.shape(), 1);
  return Equal(bin, 0) | Equal(bin * 2, n);
}

Value ClearRealBins(Value spectrum, int64_t n, dsl::Term zero = 0) {
  const Value is_imaginary = Equal(spectrum.builder().Iota(spectrum.shape(), 0), 1);
  return Select(is_imaginary & IsRealBin(spectrum, n), zero, spectrum);
}

// The first `bins` of the transform.
Value SpectrumOf(Value x, int64_t bins, bool inverse) {
  const int64_t n = x.size(1);
  Value spectrum = WithLength(FourierTransform(x, inverse), bins);
  if (inverse) spectrum = spectrum / n;
  return x.size(0) == 1 ? ClearRealBins(spectrum, n) : spectrum;
}

// Each other bin stands for its mirror image too, which adds the same real part.
Value RealSignalOf(Value spectrum, int64_t n) {
  const Value half = ClearRealBins(WithLength(spectrum, n / 2 + 1), n);
  const Value doubled = Select(IsRealBin(half, n), half, half * 2);
  return Slice(FourierTransform(WithLength(doubled, n), true), 0, 0, 1) / n;
}

bool RequireParts(const Arguments& in, Value x) {
  return in.Require(x.rank() >= 2 && (x.shape().back() == 1 || x.shape().back() == 2),
                    "input 0 is ", ToString(x.desc()),
                    ", but after a signal's axes it needs one of size 1 (real) or 2 (complex)");
}

bool RequireLength(const Arguments& in, absl::string_view name, int64_t n) {
  return in.Require(n >= 1 && n <= kLongestTransform, name, " is ", n, ", but must be from 1 to ",
                    kLongestTransform);
}

Results Dft(const Arguments& in) {
  const Value x = in[0];
  if (!RequireParts(in, x)) return {};
  const size_t last = x.rank() - 1;
  const size_t axis = in.Given("axis") ? in.Axis("axis", x) : last - 1;
  if (!in.Require(axis != last, "axis must not be the last, which holds the parts of a number"))
    return {};
  const bool inverse = in.Bool("inverse");
  const bool gives_real = in.Bool("onesided") && inverse;
  const bool gives_half = in.Bool("onesided") && !inverse;
  in.Require(!gives_half || x.size(last) == 1, "onesided needs a real input, not ",
             ToString(x.desc()));
  const int64_t implied = gives_real ? 2 * (x.size(axis) - 1) : x.size(axis);
  const int64_t n = in.Given("dft_length") ? in.Int("dft_length") : implied;
  if (!RequireLength(in, "dft_length", n)) return {};

  Shape shape = x.shape();
  shape[axis] = gives_half ? n / 2 + 1 : n;
  shape[last] = gives_real ? 1 : 2;
  if (!in.builder().Allows(shape)) return {};
  if (x.elements() == 0) return {in.builder().Fill(0.0, x.dtype(), shape)};
  const int64_t outer = NumElements(SizesOf(x, 0, axis));
  const int64_t inner = NumElements(SizesOf(x, axis + 1, last));
  const Value turned =
      Transpose(Reshape(x, {outer, x.size(axis), inner, x.size(last)}), {3, 1, 0, 2});
  const Value columns =
      Reshape(Cast(turned, dsl::Working(x.dtype())), {x.size(last), x.size(axis), outer * inner});
  const Value y = gives_real ? RealSignalOf(columns, n)
                             : SpectrumOf(WithLength(columns, n), shape[axis], inverse);
  const Value back = Transpose(Reshape(y, {shape[last], shape[axis], outer, inner}), {2, 1, 3, 0});
  return {RoundLater(Reshape(back, shape), x.dtype())};
}

Results Stft(const Arguments& in) {
  // ONNX Runtime also takes a real signal without its last axis.
  const Value x = in[0].rank() == 2 ? Arrange(in[0], "bt", "btp") : in[0];
  in.Require(x.rank() == 3, "signal is ", ToString(x.desc()),
             ", but must be [batch,length,1 or 2]");
  if (!RequireParts(in, x)) return {};
  const int64_t length = x.size(1);
  const int64_t implied = in.Has(2) ? in[2].elements() : length;
  const int64_t n = in.Given("frame_length") ? in.Int("frame_length") : implied;
  in.Require(in.Int("frame_step") >= 1, "frame_step is ", in.Int("frame_step"),
             ", but must be at least 1");
  if (in.Has(2)) {
    in.Require(in[2].shape() == Shape{n}, "window is ", ToString(in[2].desc()),
               ", but must be a list of ", n);
  }
  in.Require(n <= length, "a frame of ", n, " is longer than the signal, ", ToString(x.desc()));
  if (!RequireLength(in, "frame_length", n)) return {};

  const int64_t step = std::min(in.Int("frame_step"), length);
  const int64_t batch = x.size(0);
  const int64_t parts = x.size(2);
  const int64_t count = (length - n) / step + 1;
  const int64_t bins = in.Bool("onesided") ? n / 2 + 1 : n;
  if (batch == 0) return {in.builder().Fill(0.0, x.dtype(), {batch, count, bins, 2})};
  const DType working = dsl::Working(x.dtype());
  Value frames =
      Cast(View(x, {parts, n, batch, count}, {{1, parts, length * parts, step * parts}}), working);
  if (in.Has(2)) frames = frames * Cast(AlongAxis(in[2], 1, 4), working);
  Value y = WithLength(FourierTransform(Reshape(frames, {parts, n, batch * count}), false), bins);
  // Exporters write a phase as atan(imaginary / real), turned by the sign of the imaginary part. An
  // exact 0 there gives −π where PyTorch has π, or NaN. So it is positive, far below any rounding.
  if (parts == 1) y = ClearRealBins(y, n, Abs(Slice(Slice(y, 0, 0, 1), 1, 0, 1)) * 0x1p-60);
  return {RoundLater(Transpose(Reshape(y, {2, bins, batch, count}), {2, 3, 1, 0}), x.dtype())};
}

Results AsOutputDatatype(const Arguments& in, Value x) {
  const DType dtype = in.Type("output_datatype");
  in.Require(dtype != DType::kBool, "output_datatype must be a dtype of numbers, not bool");
  return {Cast(x, dtype)};
}

// Σ weights[k] × cos(2π k i / period)
Results CosineWindow(const Arguments& in, std::initializer_list<double> weights) {
  const int64_t size = in.Int("size");
  if (!in.Require(size >= 0, "size is ", size, ", but must not be negative")) return {};
  const int64_t period = in.Bool("periodic") ? size : size - 1;
  // A symmetric window of one element is its peak.
  if (period < 1) return AsOutputDatatype(in, in.builder().Fill(1.0, DType::kFloat64, {size}));
  const Value index = Cast(in.builder().Iota({size}, 0), DType::kFloat64);
  Value sum = in.builder().Fill(*weights.begin(), DType::kFloat64);
  for (int k = 1; k < std::ssize(weights); ++k) {
    sum = sum + CosOfTurn(index * k, period, DType::kFloat64) * weights.begin()[k];
  }
  return AsOutputDatatype(in, sum);
}

// The triangles' corners are evenly spaced in mels, and rounded down to bins. ONNX divides the
// range into as many steps as there are corners, so the last triangle ends below the upper edge.
Results MelWeightMatrix(const Arguments& in) {
  const int64_t bands = in.Int("num_mel_bins");
  const int64_t n = in.Int("dft_length");
  const int64_t rate = in.Int("sample_rate");
  const double lower = in.Float("lower_edge_hertz");
  const double upper = in.Float("upper_edge_hertz");
  in.Require(bands >= 0, "num_mel_bins is ", bands, ", but must not be negative");
  in.Require(rate >= 1, "sample_rate is ", rate, ", but must be at least 1");
  if (!RequireLength(in, "dft_length", n)) return {};
  const Shape shape{n / 2 + 1, bands};
  const double bins_per_hertz = static_cast<double>(n + 1) / static_cast<double>(rate);
  const bool fits = upper * 2 <= static_cast<double>(rate) ||
                    upper * bins_per_hertz < static_cast<double>(shape[0]);
  in.Require(lower >= 0 && lower <= upper && fits, "the edges are ", lower, " and ", upper,
             " Hz, but must ascend from 0 to half the sample rate of ", rate);
  if (!in.builder().Allows(shape)) return {};

  constexpr double kBreakHertz = 700;
  const double first = std::log1p(lower / kBreakHertz);
  const double step = (std::log1p(upper / kBreakHertz) - first) / static_cast<double>(bands + 2);
  const Value band = Cast(in.builder().Iota(shape, 1), DType::kFloat64);
  const auto corner = [&](int offset) {
    return Floor(Expm1((band + offset) * step + first) * (kBreakHertz * bins_per_hertz));
  };
  const Value left = corner(0);
  const Value peak = corner(1);
  const Value right = corner(2);
  const Value bin = Cast(in.builder().Iota(shape, 0), DType::kFloat64);
  const Value slope =
      Select(bin < peak, (bin - left) / (peak - left), (right - bin) / (right - peak));
  return AsOutputDatatype(in, Select(Equal(bin, peak), 1, Max(slope, 0)));
}

InputDef DecidingInt(absl::string_view name, Presence presence = Presence::kRequired) {
  return Deciding(name, presence, AttributeType::kInt);
}

AttributeDef OutputDatatype() { return {"output_datatype", AttributeType::kDType, "float32"}; }

Operator WindowOperator(absl::string_view name, absl::string_view summary,
                        std::vector<AttributeDef> attributes, Results (*define)(const Arguments&)) {
  attributes.push_back({"periodic", AttributeType::kBool, 1});
  attributes.push_back(OutputDatatype());
  return {name,
          summary,
          {DecidingInt("size")},
          {"output"},
          std::move(attributes),
          define,
          Layouts::kRearranging};
}

}  // namespace

std::vector<Operator> SignalOperators() {
  return {
      {.name = "DFT",
       .summary =
           "The discrete Fourier transform along the axis, by default the last but one. The last "
           "holds a real number, or the two parts of a complex one. Any length up to 2^31 takes n "
           "log n steps. The error is within 2e-6 of the largest value in float32, and 1e-14 in "
           "float64. A real signal's first and Nyquist bins have an imaginary part of exactly +0.",
       .inputs = {{"input", kFloats},
                  DecidingInt("dft_length", Presence::kOptional),
                  DecidingInt("axis", Presence::kOptional)},
       .outputs = {"output"},
       .attributes = {{"inverse", AttributeType::kBool, 0}, {"onesided", AttributeType::kBool, 0}},
       .define = Dft,
       .layouts = Layouts::kRearranging,
       .multiplies = true},
      {.name = "STFT",
       .summary =
           "The DFT of each frame of the signal, times the window. In a real signal's first and "
           "Nyquist bins, the imaginary part is 2^-60 of the first bin's magnitude. So the "
           "arctangent that exporters write gives pi there, as in PyTorch, and not -pi or NaN.",
       .inputs = {{"signal", kFloats},
                  DecidingInt("frame_step"),
                  {"window", kFloats, Presence::kOptional},
                  DecidingInt("frame_length", Presence::kOptional)},
       .outputs = {"output"},
       .attributes = {{"onesided", AttributeType::kBool, 1}},
       .define = Stft,
       .layouts = Layouts::kRearranging,
       .multiplies = true},
      WindowOperator("HannWindow",
                     "0.5 - 0.5 cos(t), over one period. A symmetric window of size 1 is [1].", {},
                     [](const Arguments& in) { return CosineWindow(in, {0.5, -0.5}); }),
      WindowOperator(
          "HammingWindow",
          "alpha - beta cos(t), over one period. Before opset 29, alpha and beta are 25/46 and "
          "21/46. A symmetric window of size 1 is [1].",
          {{"alpha", AttributeType::kFloat, 0.54}, {"beta", AttributeType::kFloat, 0.46}},
          [](const Arguments& in) {
            return CosineWindow(in, {in.Float("alpha"), -in.Float("beta")});
          }),
      WindowOperator(
          "BlackmanWindow",
          "0.42 - 0.5 cos(t) + 0.08 cos(2t), over one period. A symmetric window of size 1 is [1].",
          {}, [](const Arguments& in) { return CosineWindow(in, {0.42, -0.5, 0.08}); }),
      {.name = "MelWeightMatrix",
       .summary = "The triangular filters that take the bins of a onesided DFT to the mel scale.",
       .inputs = {DecidingInt("num_mel_bins"), DecidingInt("dft_length"),
                  DecidingInt("sample_rate"),
                  Deciding("lower_edge_hertz", Presence::kRequired, AttributeType::kFloat),
                  Deciding("upper_edge_hertz", Presence::kRequired, AttributeType::kFloat)},
       .outputs = {"output"},
       .attributes = {OutputDatatype()},
       .define = MelWeightMatrix,
       .layouts = Layouts::kRearranging},
  };
}

}  // namespace opkiln
