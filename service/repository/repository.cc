#include "service/repository/repository.h"

#include <algorithm>

#include "kernels/tensor/status.h"
#include "service/host/scheduling.h"

namespace opkiln {

Repository::Repository(const ServerOptions& options, ServerCore& core)
    : graph_dir_(options.graph_dir),
      plugin_dir_(options.plugin_dir),
      context_{.core = core, .log = options.log, .warms = options.warms_models},
      plugins_(context_, options.plugin_timeout) {}

absl::StatusOr<std::unique_ptr<Repository>> Repository::Open(
    const ServerOptions& options, ServerCore& core, const std::function<bool()>& is_cancelled) {
  std::unique_ptr<Repository> repository(new Repository(options, core));
  Repository& self = *repository;
  self.context_.is_cancelled = is_cancelled;
  RETURN_IF_ERROR(WithContext("--plugin-dir", self.LookAtPlugins()));
  RETURN_IF_ERROR(WithContext("--graph-dir", self.LookAtModels()));
  if (is_cancelled()) return absl::CancelledError("the start was cancelled");
  self.context_.is_starting = false;
  self.context_.is_cancelled = [&self] { return self.is_stopping_.load(); };
  if (self.graph_dir_.empty() && self.plugin_dir_.empty()) return repository;
  core.catalogue().models().OnDemand([&self] {
    const std::lock_guard lock(self.sleep_);
    self.has_demand_ = true;
    self.wake_.notify_one();
  });
  self.thread_ = std::thread(&Repository::Watch, &self);
  return repository;
}

void Repository::Stop() {
  if (!thread_.joinable()) return;
  context_.core.catalogue().models().OnDemand(nullptr);
  {
    const std::lock_guard lock(sleep_);
    is_stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Repository::Watch() {
  MarkThreadBulk("repository");
  for (Time next_look = Clock::now() + kLookPeriod;;) {
    std::unique_lock sleep(sleep_);
    wake_.wait_until(sleep, next_look,
                     [this] { return std::exchange(has_demand_, false) || is_stopping_; });
    sleep.unlock();
    if (is_stopping_) return;
    const std::lock_guard lock(work_);
    if (Clock::now() >= next_look) {
      Report(LookAtPlugins(), plugins_looked_);
      Report(LookAtModels(), models_looked_);
      ++looks_;
      next_look = Clock::now() + kLookPeriod;
    }
    ServeDemands();
  }
}

void Repository::Report(const absl::Status& looked, absl::Status& last) const {
  if (std::exchange(last, looked) != looked && !looked.ok())
    context_.log.Warn("folder_unreadable", {{"message", looked.message()}});
}

absl::Status Repository::LookAtPlugins() {
  if (plugin_dir_.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto paths, ListFolder(plugin_dir_));
  plugins_.Follow(paths);
  return absl::OkStatus();
}

absl::Status Repository::LookAtModels() {
  if (graph_dir_.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(auto found, FindModels(graph_dir_));
  for (const auto& [name, versions] : found) models_.try_emplace(name, context_, name);
  for (auto& [name, model] : models_) {
    if (context_.is_cancelled()) break;
    model.Follow(found.try_emplace(name, VersionFiles()).first->second);
  }
  std::erase_if(models_, [](const auto& entry) { return entry.second.is_gone(); });
  const auto is_hopeless = [](const ModelStatus& version) {
    return version.state == ModelStatus::State::kFailed;
  };
  const bool has_none = std::ranges::all_of(context_.core.catalogue().models().List(), is_hopeless);
  if (!std::exchange(has_warned_of_no_models_, has_none) && has_none) {
    context_.log.Warn("no_models",
                      {{"folder", graph_dir_},
                       {"message", absl::StrCat("it has nothing to serve; add ", kLayouts)}});
  }
  return absl::OkStatus();
}

void Repository::ServeDemands() {
  ModelTable& table = context_.core.catalogue().models();
  for (const ModelKey& key : table.Demanded()) {
    const auto model = models_.find(key.name);
    // Many calls may wait for one version.
    if (key.version && model != models_.end() &&
        IsNotLoaded(table.Find(key, Clock::now())->status())) {
      model->second.LoadOnDemand(*key.version);
    }
  }
}

absl::Status Repository::Poll(const std::function<bool()>& is_cancelled,
                              absl::FunctionRef<std::optional<absl::Status>()> step) {
  while (!is_cancelled()) {
    if (const std::unique_lock lock(work_, std::try_to_lock); lock) {
      if (std::optional<absl::Status> status = step()) return *std::move(status);
    }
    RETURN_IF_ERROR(context_.core.CheckServing());
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return absl::CancelledError("the client went away");
}

absl::Status Repository::OutcomeOf(const std::string& name) const {
  Catalogue& catalogue = context_.core.catalogue();
  if (catalogue.FindOperator(name).op != nullptr && !models_.contains(name))
    return absl::OkStatus();
  if (!models_looked_.ok()) return absl::FailedPreconditionError(models_looked_.message());
  const std::vector<ModelStatus> versions = catalogue.models().List(name);
  if (versions.empty()) {
    return absl::NotFoundError(
        absl::StrCat("the server's --graph-dir has no model ", Quote(name), " as ", kLayouts));
  }
  // The server's own trouble with a file is no fault of the caller's permissions.
  const absl::Status& failure = versions.back().failure;
  return WithContext(absl::StrCat("version ", versions.back().version, " of the model ", name),
                     absl::IsPermissionDenied(failure)
                         ? absl::FailedPreconditionError(failure.message())
                         : failure);
}

absl::Status Repository::Load(const std::string& name, const absl::Status& permission,
                              const std::function<bool()>& is_cancelled) {
  std::optional<int64_t> last_look;
  return Poll(is_cancelled, [&]() -> std::optional<absl::Status> {
    const auto model = models_.find(name);
    const bool is_known = model != models_.end();
    if (!last_look && is_known && model->second.is_unloaded()) {
      if (!permission.ok()) return permission;
      model->second.SetUnloaded(false);
    }
    // One look finds a new file, and the next sees that it has settled.
    if (!last_look) last_look = graph_dir_.empty() && plugin_dir_.empty() ? 0 : looks_ + 2;
    const bool is_changing = is_known && !model->second.is_settled() && models_looked_.ok();
    if (looks_ < last_look || is_changing) return std::nullopt;
    return OutcomeOf(name);
  });
}

absl::Status Repository::Unload(const std::string& name,
                                const std::function<bool()>& is_cancelled) {
  return Poll(is_cancelled, [&]() -> std::optional<absl::Status> {
    const auto model = models_.find(name);
    if (model == models_.end()) return OutcomeOf(name);
    model->second.SetUnloaded(true);
    return absl::OkStatus();
  });
}

}  // namespace opkiln
