#include "service/models/graph_folder.h"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/match.h"
#include "kernels/tensor/status.h"
#include "service/onnx/importer.h"
#include "service/onnx/local_files.h"
#include "transport/descriptor.h"

namespace opkiln {
namespace {

namespace fs = std::filesystem;

bool IsOnnx(const fs::path& path) { return absl::EndsWithIgnoreCase(path.string(), ".onnx"); }

absl::StatusOr<std::shared_ptr<const LoadedGraph>> LoadFile(
    const fs::path& path, GraphLoader& loader, const std::function<bool()>& is_cancelled) {
  const GraphLoader::Request request{.on_each_device = true, .is_cancelled = is_cancelled};
  if (IsOnnx(path)) {
    ASSIGN_OR_RETURN(const auto files, onnx::OpenLocalModel(path, is_cancelled));
    return onnx::Import(*files, loader, {.load = request});
  }
  // A pipe must not hold up the start.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (file.get() < 0) return absl::ErrnoToStatus(errno, "cannot open it");
  const auto source = [&](std::byte* to, int64_t size) -> absl::StatusOr<int64_t> {
    if (is_cancelled()) return absl::CancelledError("the start was cancelled");
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), to, std::min(size, 16 * kMiB)));
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read it");
    return count;
  };
  return loader.LoadSaved(source, request);
}

absl::Status ShareFile(const fs::path& path, GraphLoader& loader, Catalogue& catalogue,
                       const std::function<bool()>& is_cancelled) {
  const std::string name = path.stem();
  RETURN_IF_ERROR(catalogue.CheckGraphName(name));
  ASSIGN_OR_RETURN(const auto graph, LoadFile(path, loader, is_cancelled));
  catalogue.graphs().Share(graph, name);
  return absl::OkStatus();
}

}  // namespace

absl::Status ShareSavedGraphs(const std::string& folder, GraphLoader& loader, Catalogue& catalogue,
                              const std::function<bool()>& is_cancelled) {
  std::set<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string file = entry->path().filename();
    if (file[0] != '.' && (absl::EndsWithIgnoreCase(file, kSavedGraphExtension) || IsOnnx(file))) {
      paths.insert(*entry);
    }
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot list " + Quote(folder));
  for (const fs::path& path : paths) {
    // A saved graph stands for the model of its name, which it was likely saved from.
    const fs::path saved = fs::path(path).replace_extension(std::string(kSavedGraphExtension));
    if (IsOnnx(path) && paths.contains(saved)) continue;
    RETURN_IF_ERROR(
        WithContext(Quote(path.string()), ShareFile(path, loader, catalogue, is_cancelled)));
  }
  return absl::OkStatus();
}

}  // namespace opkiln
