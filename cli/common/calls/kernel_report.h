#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "opkiln/client.h"

namespace opkiln::cli {

// What a call's plugins printed, and then their findings, but for those in a failure's message.
std::string FormatKernelReport(const absl::StatusOr<Result>& answer);

}  // namespace opkiln::cli
