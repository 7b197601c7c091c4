// Decodes the parts that the messages of calls and of graphs share. Payloads are taken out of the
// messages.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "opkiln/v1/kiln.pb.h"
#include "service/request/call_spec.h"

namespace opkiln {

// Of values, int_values and uint_values.
int CountTypedForms(const v1::Tensor& tensor);

absl::Status DecodeInput(v1::Tensor& tensor, CallSpec::Input& input);

absl::StatusOr<Attributes> DecodeAttributes(
    google::protobuf::Map<std::string, v1::Attribute>& messages);

// Empty means none.
absl::StatusOr<std::optional<DType>> DecodeDType(absl::string_view field, const std::string& name);

}  // namespace opkiln
