#include "cli/common/flags/command.h"

#include "absl/strings/cord.h"

namespace opkiln::cli {
namespace {

constexpr absl::string_view kUsagePayload = "opkiln/usage";

}  // namespace

absl::Status AsUsageError(absl::Status status) {
  status.SetPayload(kUsagePayload, absl::Cord());
  return status;
}

bool IsUsageError(const absl::Status& status) {
  return status.GetPayload(kUsagePayload).has_value();
}

}  // namespace opkiln::cli
