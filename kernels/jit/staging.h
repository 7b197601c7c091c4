// Copies a panel of the right factor into scratch memory, as float32.
#pragma once

#include "kernels/jit/panel.h"

namespace opkiln::jit {

// From one term of the copy to the next. Its blocks of columns are neighbours.
inline constexpr int64_t kStagedTermBytes = kPanelColumns * sizeof(float);

// Stages the terms of this call, as the routine's Staging says. Gives the address that the copy's
// term 0 would have.
Vec StagePanel(Row& row, const Panel& panel);

}  // namespace opkiln::jit
