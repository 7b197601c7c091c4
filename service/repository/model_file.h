// From a file on the server's disk to a graph.
#pragma once

#include <filesystem>
#include <memory>

#include "service/models/graph_loader.h"
#include "service/repository/file_stamps.h"

namespace opkiln {

// Loads a saved graph or an ONNX model. Even on failure, `read`
// gets the stamp that each file had before it was read, starting with `path`.
absl::StatusOr<std::shared_ptr<const LoadedGraph>> LoadModelFile(
    const std::filesystem::path& path, GraphLoader& loader, const GraphLoader::Request& request,
    FileStamps& read);

}  // namespace opkiln
