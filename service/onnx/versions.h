// What each opset of ONNX allows.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "service/onnx/draft.h"

namespace opkiln::onnx {

// Refuses an opset that is too new, in which any operator may have another meaning.
absl::Status CheckOpset(absl::string_view domain, int64_t opset);

// Refuses an operator of the default domain that this opset lacks, or has with a meaning that was
// dropped by opset 7.
absl::Status CheckInOpset(const std::string& op, int64_t opset);

// A built-in operator is ONNX's latest version, and takes older versions' attributes for its
// inputs. So it would take what only other versions have, and give it their meaning. This refuses
// that. The node must have passed CheckInOpset.
absl::Status CheckSignature(const Node& node, int64_t opset);

}  // namespace opkiln::onnx
