// Collects all that would stop a model from running, to name it at once.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace opkiln::onnx {

// Equal problems are named once, with their first place:
//
//   the model needs what opkiln does not run yet: ImageDecoder, at "a" and 1 more; the type string,
//   at "s". Also, Conv "stem": attribute group: got 1.5, but its type is int
class Problems {
 public:
  // `kind` is an operator or a word like "input", and `name` says which one. Both may be empty. The
  // message of an UNIMPLEMENTED problem says only what is lacking. OK adds nothing.
  void Add(const absl::Status& problem, absl::string_view kind = "", absl::string_view name = "");

  // Notes in a problem that its node's operator, here without the domain, does not exist. The
  // refusal then says how a plugin would serve.
  static void MarkMissingOperator(absl::string_view type, absl::Status& problem);

  // As it was added.
  const absl::Status& first() const { return first_; }

  // UNIMPLEMENTED if anything is lacking, and otherwise the first code. OK if there is no problem.
  absl::Status ToStatus() const;

 private:
  struct Places {
    std::string first;
    int64_t count = 0;
  };

  std::string Remedy() const;

  std::set<std::string> missing_operators_;
  // By their messages.
  std::map<std::string, Places> lacks_;
  std::map<std::string, Places> faults_;
  absl::Status first_;
};

}  // namespace opkiln::onnx
