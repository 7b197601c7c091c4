// Refusals whose whole cause is that two sizes differ. If those are the same for any sizes of a
// graph's inputs, no call of the graph can run.
#pragma once

#include <optional>
#include <string>

#include "absl/strings/cord.h"
#include "kernels/dsl/value.h"

namespace opkiln::dsl {

inline constexpr absl::string_view kClashPayload = "opkiln/clash";

// As Builder::Require. `sizes` names the two that differ, and no others.
template <typename... Parts>
bool RequireAgreement(Builder& builder, bool agree, absl::string_view sizes,
                      const Parts&... message) {
  if (agree || !builder.status.ok()) return builder.status.ok();
  builder.Require(false, message...);
  builder.status.SetPayload(kClashPayload, absl::Cord(absl::StrCat(builder.node, " ", sizes)));
  return false;
}

// The node and the sizes of such a refusal. Any other has none.
inline std::optional<std::string> ClashOf(const absl::Status& refusal) {
  const auto payload = refusal.GetPayload(kClashPayload);
  return payload ? std::optional(std::string(*payload)) : std::nullopt;
}

}  // namespace opkiln::dsl
