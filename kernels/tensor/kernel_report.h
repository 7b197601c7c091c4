// What a failed run of a hand-written kernel has to say beyond its status's message. It goes to the
// caller, and never into a log.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace opkiln {

struct KernelReport {
  // Every finding of the run, warnings too. Each is one line.
  std::vector<std::string> findings;
  // The output of printf and DumpTensor.
  std::string printed;
};

absl::Status WithKernelReport(absl::Status status, const KernelReport& report);

// It is empty for any other failure.
KernelReport KernelReportOf(const absl::Status& status);

}  // namespace opkiln
