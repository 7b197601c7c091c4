#include "kernels/dsl/clash.h"

#include <algorithm>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace opkiln {
namespace {

constexpr absl::string_view kClashPayload = "opkiln/clash";

}  // namespace

absl::Status WithClash(absl::Status refusal, const Clash& clash) {
  const std::string text = absl::StrCat(clash.left, " ", clash.right, " ", clash.place);
  refusal.SetPayload(kClashPayload, absl::Cord(text));
  return refusal;
}

std::optional<Clash> FindClash(const absl::Status& refusal) {
  const auto payload = refusal.GetPayload(kClashPayload);
  if (!payload) return std::nullopt;
  const std::vector<std::string> parts =
      absl::StrSplit(std::string(*payload), absl::MaxSplits(' ', 2));
  Clash clash{parts.back()};
  if (!absl::SimpleAtoi(parts[0], &clash.left) || !absl::SimpleAtoi(parts[1], &clash.right))
    return std::nullopt;
  return clash;
}

Clash ClashOfShapes(const Shape& left, const Shape& right) {
  const auto [mine, other] = std::ranges::mismatch(left, right);
  if (left.size() != right.size() || mine == left.end())
    return {"rank", std::ssize(left), std::ssize(right)};
  return {absl::StrCat("axis ", mine - left.begin()), *mine, *other};
}

Clash ClashOfBroadcast(const Shape& left, const Shape& right) {
  Shape mine = PadToRank(left, right.size());
  Shape other = PadToRank(right, left.size());
  for (size_t axis = 0; axis < mine.size(); ++axis) {
    if (mine[axis] == 1 || other[axis] == 1) mine[axis] = other[axis];
  }
  return ClashOfShapes(mine, other);
}

}  // namespace opkiln
