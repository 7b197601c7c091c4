// Ties a private server's life to that of the process that started it.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace opkiln::cli {

// Ends this process as soon as `parent` has ended, whatever it is doing then. A parent that was
// killed could not tidy up, so this first removes the Unix socket that `listen` may name, and its
// folder if that is then empty.
absl::Status EndWithParent(int parent, const std::string& listen);

}  // namespace opkiln::cli
