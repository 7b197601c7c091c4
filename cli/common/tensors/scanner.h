// The tokens of short texts, for the parsers of literals and of .npy headers.
#pragma once

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli {

// Skips white space after each token. The text must outlive it.
class Scanner {
 public:
  explicit Scanner(absl::string_view text) : rest_(absl::StripAsciiWhitespace(text)) {}

  bool done() const { return rest_.empty(); }

  // Moves past `token` if that is next.
  bool Take(absl::string_view token) {
    const bool found = absl::ConsumePrefix(&rest_, token);
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return found;
  }

  // All that comes before the first of `stops`, or before the end.
  absl::string_view TakeUntil(absl::string_view stops) {
    const absl::string_view word = rest_.substr(0, rest_.find_first_of(stops));
    Take(word);
    return word;
  }

  absl::Status Expected(absl::string_view what) const {
    return InvalidArgument("expected ", what, " at ",
                           done() ? "the end" : Quote(rest_.substr(0, 24)));
  }

 private:
  absl::string_view rest_;
};

}  // namespace opkiln::cli
