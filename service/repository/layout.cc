#include "service/repository/layout.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "kernels/tensor/status.h"
#include "service/models/saved.h"
#include "service/repository/file_stamps.h"

namespace opkiln {
namespace {

using Path = std::filesystem::path;

bool IsSavedGraph(const Path& path) {
  return absl::EndsWithIgnoreCase(path.string(), kSavedGraphExtension);
}

bool IsModelFile(const Path& path) { return IsOnnxFile(path) || IsSavedGraph(path); }

// What cannot be examined, such as a broken link, may be a folder. Listing it then gives the
// reason.
bool MayBeFolder(const Path& path) {
  std::error_code error;
  return std::filesystem::is_directory(path, error) || (error && !IsModelFile(path));
}

// A folder that is still listed has not been removed, even if what it leads to is away.
absl::StatusOr<std::vector<Path>> ListInner(const Path& folder) {
  absl::StatusOr<std::vector<Path>> paths = ListFolder(folder);
  return paths.ok() ? paths : absl::PermissionDeniedError(paths.status().message());
}

// The model files among these, by their stems.
std::map<std::string, Path> ModelFilesAmong(const std::vector<Path>& paths) {
  std::map<std::string, Path> files;
  for (const Path& path : paths) {
    if (IsOnnxFile(path)) files.try_emplace(path.stem(), path);
    if (IsSavedGraph(path)) files[path.stem()] = path;
  }
  return files;
}

absl::StatusOr<Path> FileOfVersion(const Path& folder, bool may_descend = true) {
  ASSIGN_OR_RETURN(const std::vector<Path> paths, ListInner(folder));
  const std::map<std::string, Path> files = ModelFilesAmong(paths);
  const auto file = files.size() == 1 ? files.begin() : files.find("model");
  if (files.empty()) return absl::NotFoundError("its folder has no model.onnx and no model.kiln");
  if (file == files.end()) {
    return InvalidArgument("its folder has both ", Quote(files.begin()->second.filename().string()),
                           " and ", Quote(files.rbegin()->second.filename().string()),
                           ", so name the one to serve model.onnx");
  }
  if (may_descend && MayBeFolder(file->second)) return FileOfVersion(file->second, false);
  return file->second;
}

std::optional<int64_t> VersionNamed(const std::string& name) {
  int64_t version = 0;
  if (!std::ranges::all_of(name, absl::ascii_isdigit) || !absl::SimpleAtoi(name, &version))
    return std::nullopt;
  return version;
}

absl::StatusOr<VersionFiles> VersionsIn(const Path& folder) {
  ASSIGN_OR_RETURN(const std::vector<Path> paths, ListInner(folder));
  VersionFiles versions;
  for (const Path& path : paths) {
    const std::optional<int64_t> version = VersionNamed(path.filename());
    if (version && MayBeFolder(path)) versions[*version] = FileOfVersion(path);
  }
  const std::map<std::string, Path> files = ModelFilesAmong(paths);
  if (files.contains("model")) versions.try_emplace(1, files.at("model"));
  return versions;
}

}  // namespace

bool IsOnnxFile(const Path& path) { return absl::EndsWithIgnoreCase(path.string(), ".onnx"); }

absl::StatusOr<std::map<std::string, absl::StatusOr<VersionFiles>>> FindModels(const Path& folder) {
  ASSIGN_OR_RETURN(const std::vector<Path> paths, ListFolder(folder));
  std::map<std::string, absl::StatusOr<VersionFiles>> models;
  std::vector<Path> files;
  for (const Path& path : paths) {
    if (!MayBeFolder(path)) {
      files.push_back(path);
    } else if (auto versions = VersionsIn(path); !versions.ok() || !versions->empty()) {
      // The root of a volume has this, for its administrator alone.
      if (path.filename() == "lost+found") continue;
      models[absl::CHexEscape(path.filename().string())] = std::move(versions);
    }
  }
  for (const auto& [name, path] : ModelFilesAmong(files)) {
    auto& versions = models.try_emplace(absl::CHexEscape(name), VersionFiles()).first->second;
    if (versions.ok()) versions->try_emplace(1, path);
  }
  return models;
}

}  // namespace opkiln
