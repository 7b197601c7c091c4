#include "cli/load/verify/checker.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <ranges>

#include "absl/hash/hash.h"
#include "cli/load/verify/reference.h"
#include "kernels/tensor/number.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli::load {
namespace {

struct FloatFormat {
  long double epsilon;
  long double least_normal;
  long double overflow;  // The power of two past the greatest value.
};

FloatFormat FormatOf(DType dtype) {
  if (dtype == DType::kFloat16) return {0x1p-10L, 0x1p-14L, 0x1p16L};
  if (dtype == DType::kBfloat16) return {0x1p-7L, 0x1p-126L, 0x1p128L};
  if (dtype == DType::kFloat32) return {0x1p-23L, 0x1p-126L, 0x1p128L};
  return {0x1p-52L, 0x1p-1022L, 0x1p1024L};
}

bool Agrees(long double found, const Expectation& expected, DType dtype) {
  if (found == expected.value) return true;
  if (!IsFloat(dtype)) return std::isnan(expected.value);
  if (std::isnan(found) || std::isnan(expected.value)) {
    return std::isnan(found) && std::isnan(expected.value);
  }
  const FloatFormat format = FormatOf(dtype);
  const auto bounded = [&](long double x) {
    return std::clamp(x, -format.overflow, format.overflow);
  };
  const long double value = bounded(expected.value);
  // One rounding to the dtype, and those of the steps before it, which are in float32 at least.
  constexpr int kStepRoundings = 32;
  const FloatFormat steps = FormatOf(dtype == DType::kFloat64 ? dtype : DType::kFloat32);
  long double tolerance = format.epsilon * std::max(std::abs(value), format.least_normal);
  if (expected.error_scale > 0) {
    tolerance +=
        kStepRoundings * steps.epsilon * (bounded(expected.error_scale) + steps.least_normal);
  }
  return std::abs(bounded(found) - value) <= tolerance;
}

template <typename... Parts>
absl::Status Wrong(const Parts&... parts) {
  return absl::DataLossError(absl::StrCat("wrong result: ", parts...));
}

std::string Format(long double value) { return ToString(Number(static_cast<double>(value))); }

absl::Status Compare(const Tensor& output, const Reference& reference, const auto& parts) {
  if (output.desc != reference.desc) {
    return Wrong("it is ", ToString(output.desc), ", not ", ToString(reference.desc));
  }
  absl::Status status;
  const std::function<void(const Expectation&)> expect = [&](const Expectation& expected) {
    const long double found = ElementOf(output, expected.index);
    if (!status.ok() || Agrees(found, expected, output.desc.dtype)) return;
    status = Wrong("element ", expected.index, " of ", ToString(output.desc), " is ", Format(found),
                   ", not ", Format(expected.value));
  };
  for (const int64_t part : parts) {
    if (status.ok() && reference.parts > 0) reference.compute(part, expect);
  }
  return status;
}

absl::Status CompareBits(const Tensor& output, const Tensor& first) {
  if (output.desc != first.desc) {
    return Wrong("it is ", ToString(output.desc), ", but was first ", ToString(first.desc));
  }
  const std::byte* const bytes = output.data.data();
  const int64_t size = output.data.size();
  if (size == 0 || std::memcmp(bytes, first.data.data(), size) == 0) return absl::OkStatus();
  const int64_t index = (std::mismatch(bytes, bytes + size, first.data.data()).first - bytes) /
                        SizeOf(output.desc.dtype);
  return Wrong("element ", index, " of ", ToString(output.desc), " is ",
               Format(ElementOf(output, index)), ", but was first ",
               Format(ElementOf(first, index)));
}

}  // namespace

absl::string_view NameOf(CheckMethod method) {
  constexpr std::array kNames{"none", "reference", "sampled", "repeatable"};
  return kNames[static_cast<size_t>(method)];
}

absl::StatusOr<Checker> Checker::Create(const Entry& entry, std::vector<Tensor> first,
                                        const std::string& graph) {
  const std::optional<Reference> reference = ReferenceFor(entry.largest);
  if (reference) {
    RETURN_IF_ERROR(
        Compare(first.front(), *reference, std::views::iota(int64_t{0}, reference->parts)));
  }
  Checker checker;
  checker.entry_ = &entry;
  checker.graph_ = graph;
  if (entry.has_changing_shapes()) {
    checker.method_ = reference ? CheckMethod::kSampled : CheckMethod::kRepeatable;
  } else {
    checker.method_ = reference ? CheckMethod::kReference : CheckMethod::kRepeatable;
    checker.first_ = std::move(first);
  }
  return checker;
}

absl::Status Checker::Check(const Sizes& sizes, const std::vector<Tensor>& outputs, Random& random,
                            const std::string& graph) const {
  if (method_ == CheckMethod::kNone) return absl::OkStatus();
  if (method_ == CheckMethod::kSampled) {
    const Call call = entry_->CallWith(sizes);
    const std::optional<Reference> reference = ReferenceFor(call);
    if (!reference) return Wrong("it answers a call whose shapes do not fit together");
    const int64_t last = std::max<int64_t>(reference->parts - 1, 0);
    const int64_t any = std::uniform_int_distribution<int64_t>(0, last)(random);
    return Compare(outputs.front(), *reference,
                   any == last ? std::vector{last} : std::vector{any, last});
  }
  if (entry_->has_changing_shapes() || graph != graph_) return CheckDigest(sizes, outputs, graph);
  if (outputs.size() != first_.size()) {
    return Wrong("it has ", outputs.size(), " outputs, but first had ", first_.size());
  }
  for (size_t i = 0; i < outputs.size(); ++i) RETURN_IF_ERROR(CompareBits(outputs[i], first_[i]));
  return absl::OkStatus();
}

absl::Status Checker::CheckDigest(const Sizes& sizes, const std::vector<Tensor>& outputs,
                                  const std::string& graph) const {
  constexpr size_t kMostDigests = size_t{1} << 18;
  size_t digest = 0;
  for (const Tensor& output : outputs) {
    const absl::string_view bytes(reinterpret_cast<const char*>(output.data.data()),
                                  output.data.size());
    digest = absl::HashOf(digest, ToString(output.desc), bytes);
  }
  const std::scoped_lock lock(digests_->mutex);
  if (digests_->firsts.size() == kMostDigests) digests_->firsts.clear();
  if (digests_->firsts.try_emplace({graph, sizes}, digest).first->second == digest) {
    return absl::OkStatus();
  }
  return Wrong("it differs from an earlier result of the same call");
}

}  // namespace opkiln::cli::load
