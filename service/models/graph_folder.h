// The saved graphs and the ONNX models of --graph-dir.
#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "service/models/catalogue.h"
#include "service/models/graph_loader.h"

namespace opkiln {

// Offers each NAME.kiln and NAME.onnx in `folder` to every caller as NAME. An error names the file.
absl::Status ShareSavedGraphs(const std::string& folder, GraphLoader& loader, Catalogue& catalogue,
                              const std::function<bool()>& is_cancelled);

}  // namespace opkiln
