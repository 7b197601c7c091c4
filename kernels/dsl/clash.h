// Refusals whose whole cause is that two numbers differ. Trial calls learn sizes from those, and
// refuse a graph in which no size changes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kernels/dsl/value.h"

namespace opkiln {

struct Clash {
  // Tells the clashes of one node apart.
  std::string place;
  int64_t left = 0;
  int64_t right = 0;
};

absl::Status WithClash(absl::Status refusal, const Clash& clash);
std::optional<Clash> FindClash(const absl::Status& refusal);

// That of the first axis on which two shapes differ, or else of their ranks.
Clash ClashOfShapes(const Shape& left, const Shape& right);
// The same for two shapes that do not broadcast.
Clash ClashOfBroadcast(const Shape& left, const Shape& right);

// Refuses the builder's node for this clash, with this message.
template <typename... Parts>
void Refuse(dsl::Builder& builder, const Clash& clash, const Parts&... message) {
  builder.status.Update(WithClash(InvalidArgument(message...), clash));
}

}  // namespace opkiln
