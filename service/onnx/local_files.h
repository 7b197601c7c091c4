// A model on the server's own disk.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "service/onnx/model_files.h"

namespace opkiln::onnx {

// External data comes only from inside the model's folder, after links are followed. If the model
// is itself a link, as in a hub's cache, the folder that it leads to counts too. This is only for
// paths that the server's operator gave. A read ends as CANCELLED once `is_cancelled` gives true.
absl::StatusOr<std::unique_ptr<ModelFiles>> OpenLocalModel(const std::filesystem::path& path,
                                                           std::function<bool()> is_cancelled);

}  // namespace opkiln::onnx
