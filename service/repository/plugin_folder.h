// Keeps the PluginTable in step with --plugin-dir.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "service/repository/folder_model.h"

namespace opkiln {

// A file that cannot load leaves its earlier plugin serving. Of two files with one operator's name,
// the one that has it already keeps it. Not thread-safe.
class PluginFolder {
 public:
  PluginFolder(const FolderContext& context, Duration timeout)
      : context_(context), timeout_(timeout) {}

  // Takes what the latest look has found in the folder.
  void Follow(const std::vector<std::filesystem::path>& paths);

 private:
  struct File {
    Settling stamps;
    std::optional<FileStamps> handled;
    // What it gave last, and what it has in the table.
    absl::StatusOr<std::shared_ptr<const Plugin>> loaded;
    std::shared_ptr<const Plugin> serving;
    absl::Status reported;
  };

  // Says why the file's latest plugin does not serve, if it does not.
  absl::Status Offer(const std::filesystem::path& path, File& file);

  const FolderContext& context_;
  const Duration timeout_;
  std::map<std::filesystem::path, File> files_;
};

}  // namespace opkiln
