#include "service/repository/folder_model.h"

#include "absl/strings/str_format.h"
#include "kernels/tensor/status.h"
#include "service/exec/warming.h"
#include "service/repository/model_file.h"

namespace opkiln {
namespace {

constexpr auto kRetryPeriod = std::chrono::seconds(5);

// Whether the same bytes would fail again.
bool IsFaultOfFile(const absl::Status& failure) {
  return absl::IsInvalidArgument(failure) || absl::IsUnimplemented(failure) ||
         absl::IsFailedPrecondition(failure);
}

}  // namespace

void FolderModel::Follow(const absl::StatusOr<VersionFiles>& found) {
  // A folder that cannot be listed has not lost its versions.
  if (!found.ok() && versions_.empty()) versions_[1];
  for (auto& [number, version] : versions_) {
    version.path.reset();
    if (!found.ok()) version.path.emplace(absl::PermissionDeniedError(found.status().message()));
  }
  for (const auto& [number, path] : found.value_or(VersionFiles())) versions_[number].path = path;
  for (auto& [number, version] : versions_) Look(number, version);
  if (!is_unloaded_) ChooseDefault();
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

void FolderModel::ChooseDefault() {
  for (auto& [number, version] : versions_) {
    const bool is_removed = !version.path || absl::IsNotFound(version.path->status());
    if (version.files.is_settled() && is_removed) continue;
    const bool is_due = default_ == number ? !version.is_current() : !version.has_failed();
    if (version.files.is_settled() && is_due) Load(number, /*as_default=*/true);
    if (default_ == number) return;
  }
}

void FolderModel::Tidy() {
  for (auto next = versions_.begin(); next != versions_.end();) {
    const auto here = next++;
    auto& [number, version] = *here;
    if (!version.files.is_settled() || (version.path && version.is_current())) continue;
    const bool is_removed = !version.path || absl::IsNotFound(version.path->status());
    if (!is_removed && number >= default_) continue;
    if (default_ == number) {
      default_.reset();
      // Its memory may be what the others have lacked.
      for (auto& [other_number, other] : versions_) {
        if (other.retry_at != Time::max()) other.retry_at = Clock::now();
      }
    }
    if (!version.path) {
      context_.log.Info("model_removed", {{"model", name_}, {"version", absl::StrCat(number)}});
      table().Remove(name_, number);
      versions_.erase(here);
      continue;
    }
    version.handled = version.files.stamps();
    version.retry_at = Time::max();
    table().Reset(name_, number, version.path->status());
    if (is_removed) Fail(number, version.path->status());
    version.failure = version.path->status();
  }
}

void FolderModel::LoadOnDemand(int64_t version) {
  const auto found = versions_.find(version);
  if (found != versions_.end() && found->second.path && found->second.files.is_settled() &&
      version < default_) {
    Load(version, /*as_default=*/false);
  }
}

void FolderModel::SetUnloaded(bool is_unloaded) {
  if (std::exchange(is_unloaded_, is_unloaded) == is_unloaded) return;
  default_.reset();
  for (auto& [number, version] : versions_) version.handled.reset();
  table().SetUnloaded(name_, is_unloaded);
  if (is_unloaded) context_.log.Info("model_unloaded", {{"model", name_}});
}

absl::StatusOr<std::shared_ptr<const LoadedGraph>> FolderModel::Read(Version& version,
                                                                     FileStamps& read) const {
  RETURN_IF_ERROR(context_.core.catalogue().CheckModelName(name_));
  RETURN_IF_ERROR(version.path->status());
  return LoadModelFile(**version.path, context_.core.loader(), context_.is_cancelled, read);
}

absl::Status FolderModel::Prepare(const std::shared_ptr<const LoadedGraph>& graph) const {
  const absl::StatusOr<Callee> serving = *table().Find({name_}, Clock::now());
  if (serving.ok()) RETURN_IF_ERROR(CheckDoubt(graph->doubt, name_, *serving->graph));
  if (!context_.warms) return absl::OkStatus();
  using Urgency = KernelCache::Urgency;
  const auto warm = [&](absl::Span<const RecentCalls::Example> examples) {
    return Warm(context_.core, graph, examples, context_.is_cancelled,
                context_.is_starting ? Urgency::kCall : Urgency::kBackground);
  };
  if (!serving.ok() || !warm(serving->recent->List())) warm({RecentCalls::Example()});
  return absl::OkStatus();
}

void FolderModel::Load(int64_t number, bool as_default) {
  const Time start = Clock::now();
  Version& version = versions_.at(number);
  FileStamps read;
  const absl::StatusOr<std::shared_ptr<const LoadedGraph>> graph = Read(version, read);
  if (!read.empty()) {
    const bool is_as_settled = read.front() == version.files.stamps().front();
    version.files.Assume(read);
    version.files.Look(Restamp(read));
    // What was read may be a mix of two files, so it counts for nothing.
    if (!is_as_settled || !version.files.is_settled()) return;
  }
  const absl::Status status = graph.ok() && as_default ? Prepare(*graph) : graph.status();
  if (context_.is_cancelled()) return;
  version.retry_at = status.ok() || IsFaultOfFile(status) ? Time::max() : start + kRetryPeriod;
  if (status.ok()) {
    table().Install(name_, number, *graph, as_default);
    if (as_default) default_ = number;
    context_.log.Info(as_default ? "model_ready" : "model_loaded",
                      {{"model", name_},
                       {"version", absl::StrCat(number)},
                       {"hash", (*graph)->composite->hash},
                       {"seconds", absl::StrFormat("%.3f", ToSeconds(Clock::now() - start))}});
  } else {
    Fail(number, status);
  }
  version.handled = version.files.stamps();
  version.failure = status;
}

void FolderModel::Fail(int64_t number, const absl::Status& failure) {
  const Version& version = versions_.at(number);
  table().Fail(name_, number, Abridged(failure));
  const bool is_retry = version.handled == version.files.stamps();
  if (is_retry && version.failure.code() == failure.code()) return;
  context_.log.Warn("model_failed", {{"model", name_},
                                     {"version", absl::StrCat(number)},
                                     {"file", version.path->value_or("").string()},
                                     {"message", failure.message()}});
}

}  // namespace opkiln
