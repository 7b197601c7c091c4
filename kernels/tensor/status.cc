#include "kernels/tensor/status.h"

#include "absl/strings/cord.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"

namespace opkiln {
namespace {

constexpr absl::string_view kRetryPayload = "opkiln/retry-after-ms";

absl::Status WithMessage(const absl::Status& status, absl::string_view message) {
  absl::Status other(status.code(), message);
  status.ForEachPayload([&](auto type, const auto& payload) { other.SetPayload(type, payload); });
  return other;
}

}  // namespace

absl::Status WithContext(absl::string_view context, const absl::Status& status) {
  return WithMessage(status, absl::StrCat(context, ": ", status.message()));
}

absl::Status Abridged(const absl::Status& status) {
  // Clients take 8 KiB of trailers, in which a byte may become three.
  constexpr size_t kEachEnd = 1200;
  const absl::string_view message = status.message();
  if (message.size() <= 2 * kEachEnd) return status;
  const auto start_of_character = [&](size_t at) {
    while (at > 0 && (message[at] & 0xc0) == 0x80) --at;
    return at;
  };
  return WithMessage(status,
                     absl::StrCat(message.substr(0, start_of_character(kEachEnd)), " ... ",
                                  message.substr(start_of_character(message.size() - kEachEnd))));
}

std::string Quote(absl::string_view text) {
  constexpr size_t kLongest = 200;
  // Escaping every non-ASCII byte keeps a message valid UTF-8, wherever the cut falls.
  return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kLongest)),
                      text.size() > kLongest ? "...\"" : "\"");
}

absl::Status WithRetryAfter(absl::Status status, uint32_t milliseconds) {
  status.SetPayload(kRetryPayload, absl::Cord(absl::AlphaNum(milliseconds).Piece()));
  return status;
}

uint32_t RetryAfterMs(const absl::Status& status) {
  const auto payload = status.GetPayload(kRetryPayload);
  uint32_t milliseconds = 0;
  return payload && absl::SimpleAtoi(std::string(*payload), &milliseconds) ? milliseconds : 0;
}

}  // namespace opkiln
