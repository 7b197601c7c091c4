#include "service/repository/model_file.h"

#include <fcntl.h>

#include <algorithm>

#include "kernels/tensor/status.h"
#include "service/onnx/importer.h"
#include "service/onnx/local_files.h"
#include "service/repository/layout.h"
#include "transport/descriptor.h"

namespace opkiln {
namespace {

// Stamps each file of external data as the import asks about it.
class StampedFiles final : public onnx::ModelFiles {
 public:
  StampedFiles(ModelFiles& files, FileStamps& stamps) : files_(files), stamps_(stamps) {}

  int64_t size() const override { return files_.size(); }

  absl::StatusOr<std::vector<Size>> SizesOf(absl::Span<const std::string> files) override {
    const std::filesystem::path folder = stamps_.front().path.parent_path();
    for (const std::string& file : files) stamps_.push_back(FileStamp::Of(folder / file));
    return files_.SizesOf(files);
  }

  absl::Status Read(absl::Span<const Range> ranges) override { return files_.Read(ranges); }

 private:
  ModelFiles& files_;
  FileStamps& stamps_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const LoadedGraph>> LoadModelFile(
    const std::filesystem::path& path, GraphLoader& loader, const GraphLoader::Request& request,
    FileStamps& read) {
  read = {FileStamp::Of(path)};
  if (IsOnnxFile(path)) {
    ASSIGN_OR_RETURN(const auto files, onnx::OpenLocalModel(path, request.is_cancelled));
    StampedFiles stamped(*files, read);
    return onnx::Import(stamped, loader, {.load = request});
  }
  // A pipe must not hold up the other models.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (file.get() < 0) return absl::ErrnoToStatus(errno, "cannot open it");
  const auto source = [&](std::byte* to, int64_t size) -> absl::StatusOr<int64_t> {
    if (request.is_cancelled()) return absl::CancelledError("reading the graph was cancelled");
    const ssize_t count = TEMP_FAILURE_RETRY(::read(file.get(), to, std::min(size, 16 * kMiB)));
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read it");
    return count;
  };
  return loader.LoadSaved(source, request);
}

}  // namespace opkiln
