// Lets a run end early and still report.
#pragma once

namespace opkiln::cli::load {

// From now on, the first SIGINT and the first SIGTERM only set what Interrupted returns.
void CatchInterrupts();

bool Interrupted();

}  // namespace opkiln::cli::load
