// Lets a run end early and still report.
#pragma once

namespace opkiln::cli::load {

// After this, the first SIGINT or SIGTERM only makes Interrupted true. A repeat ends the process.
void CatchInterrupts();

bool Interrupted();

}  // namespace opkiln::cli::load
