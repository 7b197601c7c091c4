// Setters for the kinds of value that flags have.
#pragma once

#include <chrono>
#include <string>

#include "cli/common/flags/command.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli {

// Takes "30s", "500ms", "1m30s", and a bare number of seconds.
absl::StatusOr<std::chrono::nanoseconds> ParseDuration(absl::string_view text);

// Each `target` must outlive its setter.
// A switch that is given has the text "true". Its variable or its key may also say "false".
Setter SetTrue(bool& target);
Setter SetText(std::string& target);
Setter SetCount(int& target, int least, int most);

// `parse` gives an absl::StatusOr of something that `target` can be assigned.
template <typename T, typename Parser>
Setter SetParsed(T& target, Parser parse) {
  return [&target, parse](absl::string_view text) -> absl::Status {
    ASSIGN_OR_RETURN(target, parse(text));
    return absl::OkStatus();
  };
}

}  // namespace opkiln::cli
