#include "service/repository/plugin_folder.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "kernels/tensor/status.h"
#include "service/plugin/package.h"

namespace opkiln {

void PluginFolder::Follow(const std::vector<std::filesystem::path>& paths) {
  for (const std::filesystem::path& path : paths) {
    if (path.extension() == plugin::kExtension) files_[path];
  }
  for (auto& [path, file] : files_) {
    FileStamps stamps;
    if (std::ranges::binary_search(paths, path)) stamps = {FileStamp::Of(path)};
    context_.is_starting ? file.stamps.Assume(stamps) : file.stamps.Look(stamps);
  }
  std::erase_if(files_, [this](const auto& entry) {
    const auto& [path, file] = entry;
    const bool is_gone = file.stamps.is_settled() && file.stamps.stamps().empty();
    if (is_gone) context_.log.Info("plugin_removed", {{"file", path.string()}});
    return is_gone;
  });
  PluginTable::Contents contents;
  for (auto& [path, file] : files_) {
    const absl::Status status = file.stamps.is_settled() ? Offer(path, file) : file.reported;
    if (std::exchange(file.reported, status) != status && !status.ok())
      context_.log.Warn("plugin_failed", {{"file", path.string()}, {"message", status.message()}});
    if (!status.ok()) contents.failures[absl::CHexEscape(path.filename().string())] = status;
    if (file.serving) contents.plugins[std::string(file.serving->op().name)] = file.serving;
  }
  context_.core.catalogue().plugins().Replace(std::move(contents));
}

absl::Status PluginFolder::Offer(const std::filesystem::path& path, File& file) {
  if (file.handled != file.stamps.stamps()) {
    absl::StatusOr<std::unique_ptr<Plugin>> loaded = Plugin::Load(path, timeout_);
    // What was read may be a mix of two files.
    if (Restamp(file.stamps.stamps()) != file.stamps.stamps()) return file.reported;
    file.handled = file.stamps.stamps();
    file.loaded = std::move(loaded);
  }
  RETURN_IF_ERROR(file.loaded.status());
  if (*file.loaded == file.serving) return absl::OkStatus();
  const std::string name((*file.loaded)->op().name);
  for (const auto& [other_path, other] : files_) {
    if (&other != &file && other.serving && other.serving->op().name == name) {
      return InvalidArgument("it is a second plugin with the name ", name, ", beside ",
                             Quote(other_path.filename().string()));
    }
  }
  const bool has_name = file.serving && file.serving->op().name == name;
  if (!has_name && context_.core.catalogue().models().Contains(name))
    return InvalidArgument("a model of --graph-dir has its name, ", name);
  file.serving = *file.loaded;
  context_.log.Info("plugin_ready", {{"op", name}, {"file", path.string()}});
  return absl::OkStatus();
}

}  // namespace opkiln
