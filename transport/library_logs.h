// What gRPC and protobuf log.
#pragma once

#include "absl/strings/string_view.h"

namespace opkiln::transport {

// `is_last_word` says that the library is about to end the process.
using LibraryLogSink = void (*)(absl::string_view library, absl::string_view message,
                                bool is_last_word);

// Sends their lines to `sink` instead of standard error. Call it once, before they start.
void RedirectLibraryLogs(LibraryLogSink sink);

}  // namespace opkiln::transport
