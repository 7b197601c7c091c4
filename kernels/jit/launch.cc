#include "kernels/jit/launch.h"

#include "absl/strings/str_cat.h"
#include "kernels/ir/printer.h"
#include "kernels/tensor/byte_size.h"

namespace opkiln::jit {

std::string Print(const Launch& launch) {
  std::string text = absl::StrCat(
      opkiln::Print(launch.routine), "  over ", opkiln::Print(launch.whole), "\n  ", launch.tiles(),
      launch.tiles() == 1 ? " tile of " : " tiles of ", opkiln::Print(launch.tile), "\n  ");
  if (launch.cube) {
    absl::StrAppend(&text, NumElements(launch.cube->contraction->terms), " terms");
  } else {
    const int64_t bytes = CeilDiv(launch.tile.elements(), launch.passes) * launch.live_bytes;
    absl::StrAppend(&text, FormatBytes(bytes), " of unified buffer");
  }
  if (launch.passes > 1) absl::StrAppend(&text, ", in ", launch.passes, " passes");
  if (launch.chained > 0) {
    absl::StrAppend(&text, "\n  each tile goes on through the next ", launch.chained, " kernels");
  }
  if (launch.is_preemptible) text += "\n  each tile lets other calls run at its checkpoints";
  if (launch.prepares) text += "\n  runs once, for resident inputs";
  return text + "\n";
}

}  // namespace opkiln::jit
