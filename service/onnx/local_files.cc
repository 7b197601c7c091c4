#include "service/onnx/local_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"
#include "transport/descriptor.h"

namespace opkiln::onnx {
namespace {

namespace fs = std::filesystem;

struct OpenFile {
  Descriptor descriptor;
  int64_t size = 0;
};

absl::StatusOr<OpenFile> OpenRegular(const fs::path& path) {
  // A pipe must not hold up the start.
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts{};
  if (file.get() < 0 || fstat(file.get(), &facts) != 0) {
    return absl::ErrnoToStatus(errno, "cannot open it");
  }
  if (!S_ISREG(facts.st_mode)) return InvalidArgument("it is no regular file");
  return OpenFile{std::move(file), facts.st_size};
}

absl::StatusOr<fs::path> RealPath(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::canonical(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot open it");
  return real;
}

class LocalFiles final : public ModelFiles {
 public:
  LocalFiles(OpenFile model, std::vector<fs::path> folders, std::function<bool()> is_cancelled)
      : model_(std::move(model)),
        folders_(std::move(folders)),
        is_cancelled_(std::move(is_cancelled)) {}

  int64_t size() const override { return model_.size; }

  absl::StatusOr<std::vector<Size>> SizesOf(absl::Span<const std::string> files) override {
    std::vector<Size> sizes;
    for (const std::string& name : files) {
      const absl::StatusOr<OpenFile> file = OpenExternal(name);
      sizes.push_back(file.ok() ? Size(file->size) : file.status());
    }
    return sizes;
  }

  absl::Status Read(absl::Span<const Range> ranges) override {
    std::optional<OpenFile> external;
    absl::string_view name;
    for (const Range& range : ranges) {
      if (!range.file.empty() && range.file != name) {
        name = range.file;
        ASSIGN_OR_RETURN(OpenFile file, OpenExternal(std::string(name)));
        external.emplace(std::move(file));
      }
      RETURN_IF_ERROR(ReadFrom(range.file.empty() ? model_ : *external, range));
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<OpenFile> OpenExternal(const std::string& name) const {
    ASSIGN_OR_RETURN(const fs::path real, RealPath(folders_.front() / name));
    const auto holds_it = [&](const fs::path& folder) {
      return std::ranges::mismatch(folder, real).in1 == folder.end();
    };
    if (std::ranges::any_of(folders_, holds_it)) return OpenRegular(real);
    return InvalidArgument("it is outside the model's folder");
  }

  absl::Status ReadFrom(const OpenFile& file, const Range& range) const {
    for (int64_t done = 0; done < range.size;) {
      if (is_cancelled_()) return absl::CancelledError("reading the model was cancelled");
      const ssize_t count =
          TEMP_FAILURE_RETRY(pread(file.descriptor.get(), range.to + done,
                                   std::min(range.size - done, 16 * kMiB), range.offset + done));
      if (count < 0) return absl::ErrnoToStatus(errno, "cannot read it");
      if (count == 0) return InvalidArgument("a file of the model shrank while it was read");
      done += count;
    }
    return absl::OkStatus();
  }

  const OpenFile model_;
  // The first is the one that locations start from.
  const std::vector<fs::path> folders_;
  const std::function<bool()> is_cancelled_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ModelFiles>> OpenLocalModel(const fs::path& path,
                                                           std::function<bool()> is_cancelled) {
  ASSIGN_OR_RETURN(const fs::path real, RealPath(path));
  ASSIGN_OR_RETURN(const fs::path folder, RealPath(path.parent_path() / "."));
  ASSIGN_OR_RETURN(OpenFile model, OpenRegular(real));
  return std::make_unique<LocalFiles>(std::move(model), std::vector{folder, real.parent_path()},
                                      std::move(is_cancelled));
}

}  // namespace opkiln::onnx
