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

bool IsFolder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

// The model files among these, by their stems.
std::map<std::string, Path> ModelFilesAmong(const std::vector<Path>& paths) {
  std::map<std::string, Path> files;
  for (const Path& path : paths) {
    if (IsOnnxFile(path)) files.try_emplace(path.stem(), path);
    if (absl::EndsWithIgnoreCase(path.string(), kSavedGraphExtension)) files[path.stem()] = path;
  }
  return files;
}

absl::StatusOr<Path> FileOfVersion(const Path& folder, bool may_descend = true) {
  ASSIGN_OR_RETURN(const std::vector<Path> paths, ListFolder(folder));
  const std::map<std::string, Path> files = ModelFilesAmong(paths);
  const auto file = files.size() == 1 ? files.begin() : files.find("model");
  if (file == files.end())
    return absl::NotFoundError("its folder has no model.onnx and no model.kiln");
  if (may_descend && IsFolder(file->second)) return FileOfVersion(file->second, false);
  return file->second;
}

std::optional<int64_t> VersionNamed(const std::string& name) {
  int64_t version = 0;
  if (!std::ranges::all_of(name, absl::ascii_isdigit) || !absl::SimpleAtoi(name, &version))
    return std::nullopt;
  return version;
}

absl::StatusOr<VersionFiles> VersionsIn(const Path& folder) {
  ASSIGN_OR_RETURN(const std::vector<Path> paths, ListFolder(folder));
  VersionFiles versions;
  for (const Path& path : paths) {
    const std::optional<int64_t> version = VersionNamed(path.filename());
    if (version && IsFolder(path)) versions[*version] = FileOfVersion(path);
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
    if (!IsFolder(path)) {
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
