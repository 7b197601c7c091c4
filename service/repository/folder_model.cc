#include "service/repository/folder_model.h"

#include <algorithm>
#include <thread>

#include "absl/strings/str_format.h"
#include "kernels/tensor/status.h"
#include "service/exec/warming.h"
#include "service/repository/model_file.h"

namespace opkiln {
namespace {

constexpr auto kRetryPeriod = std::chrono::seconds(5);
// The calls of a version that has just been evicted hold its memory until they end.
constexpr auto kPatienceForCalls = std::chrono::seconds(2);

}  // namespace

void FolderModel::Follow(const absl::StatusOr<VersionFiles>& found) {
  // A folder that cannot be listed has not lost its versions.
  if (!found.ok() && versions_.empty()) versions_[1];
  for (auto& [number, version] : versions_) {
    version.path.reset();
    if (!found.ok()) version.path.emplace(found.status());
  }
  for (const auto& [number, path] : found.value_or(VersionFiles())) versions_[number].path = path;
  for (auto& [number, version] : versions_) Look(number, version);
  // A version may have failed for lack of a plugin, or for what an earlier build of one took.
  const PluginSet plugins = context_.core.catalogue().CurrentPlugins();
  if (std::exchange(plugins_, plugins) != plugins) {
    for (auto& [number, version] : versions_) {
      if (!version.failure.ok()) version.retry_at = Clock::now();
    }
  }
  if (default_ && versions_.at(*default_).is_removed()) {
    // A rollback may need its memory, and the others may have failed for lack of just that.
    table().GiveWay(name_, *default_);
    for (auto& [number, version] : versions_) {
      if (version.retry_at != Time::max()) version.retry_at = Clock::now();
    }
  }
  const bool is_only_choice = !default_ && versions_.size() == 1;
  if (!is_unloaded_ && (is_only_choice || serves_in_doubt_ || !ChooseDefault(Role::kDefault)))
    ChooseDefault(Role::kDefaultEvenInDoubt);
  Tidy();
}

void FolderModel::Look(int64_t number, Version& version) {
  const FileStamps before = version.files.stamps();
  FileStamps stamps;
  if (version.path && !version.path->ok()) {
    stamps = {{.path = std::string(version.path->status().message())}};
  } else if (version.path) {
    // The last load has told which files of external data belong to it.
    const bool is_same_file = !before.empty() && before.front().path == **version.path;
    stamps = Restamp(is_same_file ? before : FileStamps{{**version.path}});
  }
  context_.is_starting ? version.files.Assume(stamps) : version.files.Look(stamps);
  table().Add(name_, number);
  // Calls wait for a file that may be whole, but not for one that is seen to grow.
  if (!version.files.is_settled() && !version.handled && !before.empty())
    table().Fail(name_, number, absl::UnavailableError("its file is still being written"));
}

bool FolderModel::ChooseDefault(Role role) {
  for (auto& [number, version] : versions_) {
    if (version.is_removed()) continue;
    const bool was_passed_over = role == Role::kDefaultEvenInDoubt && version.is_in_doubt;
    const bool is_due =
        default_ == number ? !version.is_current() : !version.has_failed() || was_passed_over;
    if (version.files.is_settled() && is_due) Load(number, role);
    if (default_ == number) break;
  }
  return default_ && !versions_.at(*default_).is_removed();
}

void FolderModel::Tidy() {
  for (auto next = versions_.begin(); next != versions_.end();) {
    const auto here = next++;
    auto& [number, version] = *here;
    if (version.is_removed() && default_ == number) {
      default_.reset();
      serves_in_doubt_ = false;
    }
    if (version.is_removed() && !version.path) {
      context_.log.Info("model_removed", {{"model", name_}, {"version", absl::StrCat(number)}});
      table().Remove(name_, number);
      versions_.erase(here);
      continue;
    }
    const bool is_spare = version.is_removed() || (number < default_ && version.files.is_settled());
    const bool was_passed_over = version.is_in_doubt && version.has_failed();
    if (!is_spare || (version.is_current() && !was_passed_over)) continue;
    version.is_in_doubt = false;
    version.retry_at = Time::max();
    table().Reset(name_, number, version.path->status());
    Conclude(number, version.path->status());
  }
}

void FolderModel::LoadOnDemand(int64_t version) {
  const auto found = versions_.find(version);
  if (found != versions_.end() && found->second.path && found->second.files.is_settled() &&
      version < default_) {
    Load(version, Role::kOnDemand);
  }
}

void FolderModel::SetUnloaded(bool is_unloaded) {
  if (std::exchange(is_unloaded_, is_unloaded) == is_unloaded) return;
  default_.reset();
  serves_in_doubt_ = false;
  for (auto& [number, version] : versions_) version.handled.reset();
  table().SetUnloaded(name_, is_unloaded);
  if (is_unloaded) context_.log.Info("model_unloaded", {{"model", name_}});
}

bool FolderModel::is_settled() const {
  return std::ranges::all_of(versions_,
                             [](const auto& version) { return version.second.files.is_settled(); });
}

FolderModel::Loaded FolderModel::Read(int64_t number, FileStamps& read) const {
  const absl::StatusOr<std::filesystem::path>& path = *versions_.at(number).path;
  RETURN_IF_ERROR(context_.core.catalogue().CheckModelName(name_));
  RETURN_IF_ERROR(path.status());
  GraphLoader::Request request{.on_each_device = true, .is_cancelled = context_.is_cancelled};
  // A new link to a file, or a new owner, changes its stamp and none of its bytes.
  if (default_ == number)
    request.incumbent = table().Find({name_}, Clock::now())->value_or(Callee()).graph;
  for (const Time deadline = Clock::now() + kPatienceForCalls;;) {
    Loaded graph = LoadModelFile(*path, context_.core.loader(), request, read);
    const std::chrono::milliseconds pause(RetryAfterMs(graph.status()));
    if (pause.count() == 0 || Clock::now() >= deadline) return graph;
    std::this_thread::sleep_for(pause);
  }
}

std::optional<FolderModel::Loaded> FolderModel::ReadSettled(int64_t number) {
  Settling& files = versions_.at(number).files;
  FileStamps read;
  Loaded graph = Read(number, read);
  if (read.empty()) return graph;
  const bool is_as_settled = read.front() == files.stamps().front();
  // Only reading has found the external data, which must have its two looks as well.
  if (graph.ok() && read != files.stamps() && context_.warms)
    std::this_thread::sleep_for(kLookPeriod);
  files.Assume(read);
  files.Look(Restamp(read));
  if (!is_as_settled || !files.is_settled()) return std::nullopt;
  return graph;
}

void FolderModel::WarmUp(const std::shared_ptr<const LoadedGraph>& graph) const {
  using Urgency = KernelCache::Urgency;
  const auto warm = [&](absl::Span<const RecentCalls::Example> examples) {
    return Warm(context_.core, graph, examples, context_.is_cancelled,
                context_.is_starting ? Urgency::kCall : Urgency::kBackground);
  };
  if (!warm(table().RecentCallsOf(name_))) warm({RecentCalls::Example()});
}

void FolderModel::Load(int64_t number, Role role) {
  const Time start = Clock::now();
  const std::optional<Loaded> graph = ReadSettled(number);
  if (!graph) return;
  Version& version = versions_.at(number);
  version.is_in_doubt = graph->ok() && !(**graph)->doubt.empty();
  absl::Status status = graph->status();
  if (version.is_in_doubt && role == Role::kDefault) {
    status = InvalidArgument("no trial call of it passes: ", (**graph)->doubt,
                             ". If it needs sizes that no trial guessed, declare them, or serve "
                             "it under a new name");
  }
  const bool as_default = role != Role::kOnDemand;
  if (status.ok() && as_default && context_.warms) WarmUp(**graph);
  if (context_.is_cancelled()) return;
  const bool is_fault_of_file =
      (absl::IsInvalidArgument(status) || absl::IsUnimplemented(status)) &&
      !context_.core.catalogue().plugins().PluginOrNull(name_);
  version.retry_at = status.ok() || is_fault_of_file ? Time::max() : Clock::now() + kRetryPeriod;
  Conclude(number, status);
  if (!status.ok()) return;
  table().Install(name_, number, **graph, as_default);
  if (as_default) {
    default_ = number;
    serves_in_doubt_ = version.is_in_doubt;
  }
  context_.log.Info(as_default ? "model_ready" : "model_loaded",
                    {{"model", name_},
                     {"version", absl::StrCat(number)},
                     {"hash", (**graph)->composite->hash},
                     {"seconds", absl::StrFormat("%.3f", ToSeconds(Clock::now() - start))}});
}

void FolderModel::Conclude(int64_t number, const absl::Status& status) {
  Version& version = versions_.at(number);
  const bool is_retry =
      std::exchange(version.handled, version.files.stamps()) == version.files.stamps();
  const bool is_as_before = std::exchange(version.failure, status).code() == status.code();
  if (status.ok()) return;
  table().Fail(name_, number, Abridged(status));
  if (is_retry && is_as_before) return;
  context_.log.Warn("model_failed", {{"model", name_},
                                     {"version", absl::StrCat(number)},
                                     {"file", version.path->value_or("").string()},
                                     {"message", status.message()}});
}

}  // namespace opkiln
