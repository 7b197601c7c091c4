#include "proto/convert.h"

#include "kernels/tensor/kernel_report.h"
#include "kernels/tensor/layout.h"
#include "kernels/tensor/status.h"

namespace opkiln::wire {
namespace {

void Set(v1::Attribute& message, int64_t value) { message.set_i(value); }
void Set(v1::Attribute& message, double value) { message.set_f(value); }
void Set(v1::Attribute& message, const std::string& value) { message.set_s(value); }
void Set(v1::Attribute& message, const std::vector<int64_t>& values) {
  message.mutable_ints()->Add(values.begin(), values.end());
}
void Set(v1::Attribute& message, const std::vector<double>& values) {
  message.mutable_floats()->Add(values.begin(), values.end());
}
void Set(v1::Attribute& message, const TensorValue& tensor) {
  EncodeDesc(tensor.desc, *message.mutable_t());
  message.mutable_t()->set_data(tensor.bytes);
}

}  // namespace

absl::StatusOr<TensorDesc> DecodeDesc(const v1::Tensor& tensor) {
  TensorDesc desc{.shape = Shape(tensor.shape().begin(), tensor.shape().end()),
                  .ori_shape = Shape(tensor.ori_shape().begin(), tensor.ori_shape().end())};
  ASSIGN_OR_RETURN(desc.dtype, ParseDType(tensor.dtype()));
  ASSIGN_OR_RETURN(desc.format, ParseFormat(tensor.format()));
  const absl::StatusOr<Format> ori_format = ParseFormat(tensor.ori_format());
  if (!ori_format.ok()) return WithContext("ori_format", ori_format.status());
  desc.ori_format = *ori_format;
  RETURN_IF_ERROR(Validate(desc));
  return IsBlocked(desc.format) ? desc : Original(desc);
}

void EncodeDesc(const TensorDesc& desc, v1::Tensor& tensor) {
  tensor.set_dtype(std::string(Name(desc.dtype)));
  tensor.mutable_shape()->Assign(desc.shape.begin(), desc.shape.end());
  if (desc.format == Format::kNd) return;
  const TensorDesc original = Original(desc);
  tensor.set_format(std::string(Name(desc.format)));
  tensor.mutable_ori_shape()->Assign(original.shape.begin(), original.shape.end());
  tensor.set_ori_format(std::string(Name(original.format)));
}

ShapePattern DecodePattern(const v1::ShapePattern& message) {
  return {Shape(message.sizes().begin(), message.sizes().end()),
          {message.names().begin(), message.names().end()},
          message.hint()};
}

v1::ShapePattern EncodePattern(const ShapePattern& pattern) {
  v1::ShapePattern message;
  message.mutable_sizes()->Assign(pattern.sizes.begin(), pattern.sizes.end());
  message.mutable_names()->Assign(pattern.names.begin(), pattern.names.end());
  message.set_hint(pattern.is_hint);
  return message;
}

v1::Attribute EncodeAttribute(const Attribute& attribute) {
  v1::Attribute message;
  std::visit([&](const auto& value) { Set(message, value); }, attribute);
  return message;
}

absl::Status DecodeError(const v1::CallError& error) {
  // An error without a code must not read as success.
  const auto code =
      error.code() == 0 ? absl::StatusCode::kUnknown : static_cast<absl::StatusCode>(error.code());
  const absl::Status status =
      WithKernelReport(absl::Status(code, error.message()),
                       {{error.findings().begin(), error.findings().end()}, error.printed()});
  return error.retry_after_ms() == 0 ? status : WithRetryAfter(status, error.retry_after_ms());
}

v1::CallError EncodeError(const absl::Status& status) {
  v1::CallError error;
  error.set_code(status.raw_code());
  error.set_message(std::string(status.message()));
  error.set_retry_after_ms(RetryAfterMs(status));
  const KernelReport report = KernelReportOf(status);
  error.mutable_findings()->Add(report.findings.begin(), report.findings.end());
  error.set_printed(report.printed);
  return error;
}

}  // namespace opkiln::wire
