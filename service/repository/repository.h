// Watches --graph-dir and --plugin-dir, and serves what they hold.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "service/repository/folder_model.h"
#include "service/repository/plugin_folder.h"

namespace opkiln {

// One thread looks at the folders twice a second, and loads one file at a time. No path is ever
// made of a client's text: a name only picks among what a look has found.
//
// Thread-safe. Stop it before the core's threads.
class Repository {
 public:
  // Loads what the folders hold now. It fails only if one cannot be listed, or as CANCELLED.
  static absl::StatusOr<std::unique_ptr<Repository>> Open(
      const ServerOptions& options, ServerCore& core, const std::function<bool()>& is_cancelled);
  ~Repository() { Stop(); }

  // Gives up any load that is under way.
  void Stop();

  // Waits until what the folder holds now is served, and says why the model's highest version is
  // not, if it is not. A model that has been unloaded comes back only if `permission` is OK.
  absl::Status Load(const std::string& name, const absl::Status& permission,
                    const std::function<bool()>& is_cancelled);
  // The model stays away until Load, or until all its files have gone.
  absl::Status Unload(const std::string& name, const std::function<bool()>& is_cancelled);

 private:
  Repository(const ServerOptions& options, ServerCore& core);

  void Watch();
  // Calls `step` with `work_` held, again and again until it gives a status.
  absl::Status Poll(const std::function<bool()>& is_cancelled,
                    absl::FunctionRef<std::optional<absl::Status>()> step);
  absl::Status OutcomeOf(const std::string& name) const;
  // These need `work_`.
  absl::Status LookAtModels();
  absl::Status LookAtPlugins();
  void ServeDemands();
  // Logs the failure of a look, unless the last one had it too.
  void Report(const absl::Status& looked, absl::Status& last) const;

  const std::string graph_dir_;
  const std::string plugin_dir_;

  std::mutex work_;
  FolderContext context_;
  std::map<std::string, FolderModel> models_;
  PluginFolder plugins_;
  bool has_warned_of_no_models_ = false;
  int64_t looks_ = 0;
  absl::Status models_looked_;
  absl::Status plugins_looked_;

  std::mutex sleep_;
  std::condition_variable wake_;
  bool has_demand_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

}  // namespace opkiln
