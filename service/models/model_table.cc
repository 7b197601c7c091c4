#include "service/models/model_table.h"

#include <algorithm>
#include <array>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

constexpr absl::string_view kNotLoadedPayload = "opkiln/not-loaded";
constexpr auto kUnusedVersionLife = std::chrono::minutes(10);

absl::Status NotLoaded(const std::string& name) {
  absl::Status status = absl::UnavailableError(absl::StrCat("the model ", name, " is loading"));
  status.SetPayload(kNotLoadedPayload, absl::Cord());
  return status;
}

// A refusal for lack of memory keeps its kind, and any hint for a retry.
absl::Status CannotServe(const std::string& name, int64_t version, const absl::Status& failure) {
  const std::string context =
      absl::StrCat("version ", version, " of the model ", name, " cannot load");
  return WithContext(context, absl::IsResourceExhausted(failure)
                                  ? failure
                                  : absl::NotFoundError(failure.message()));
}

}  // namespace

ModelKey ModelKey::Parse(const std::string& text) {
  const size_t at = text.rfind('@');
  int64_t version = 0;
  if (at == std::string::npos || !absl::SimpleAtoi(text.substr(at + 1), &version)) return {text};
  return {text.substr(0, at), version};
}

absl::string_view Name(ModelStatus::State state) {
  constexpr auto kNames =
      std::to_array<absl::string_view>({"ready", "on_demand", "loading", "failed", "unloaded"});
  return kNames[static_cast<size_t>(state)];
}

bool IsNotLoaded(const absl::Status& status) {
  return status.GetPayload(kNotLoadedPayload).has_value();
}

absl::StatusOr<Callee> ModelTable::LookUp(const ModelKey& key, Time now) {
  const auto named = models_.find(key.name);
  if (named == models_.end())
    return absl::NotFoundError(absl::StrCat("the model ", key.name, " has left the folder"));
  Model& model = named->second;
  if (model.is_unloaded)
    return absl::NotFoundError(absl::StrCat("the model ", key.name, " has been unloaded"));
  const int64_t highest = model.versions.rbegin()->first;
  if (!key.version && !model.default_version) {
    const auto may_load = [](const auto& version) { return version.second.failure.ok(); };
    if (std::ranges::any_of(model.versions, may_load)) return NotLoaded(key.name);
  }
  const int64_t number = key.version.value_or(model.default_version.value_or(highest));
  const auto found = model.versions.find(number);
  if (found == model.versions.end()) {
    return absl::NotFoundError(absl::StrCat("the model ", key.name, " has no version ", number,
                                            "; its highest is ", highest));
  }
  Version& version = found->second;
  if (!version.graph) {
    return version.failure.ok() ? NotLoaded(key.name)
                                : CannotServe(key.name, number, version.failure);
  }
  version.used = now;
  return Callee{
      .graph = version.graph, .version = number, .meter = version.meter, .recent = model.recent};
}

std::optional<absl::StatusOr<Callee>> ModelTable::Find(const ModelKey& key, Time now) {
  const std::lock_guard lock(mutex_);
  if (!models_.contains(key.name)) return std::nullopt;
  return LookUp(key, now);
}

std::optional<Callee> ModelTable::FindHash(const std::string& hash, Time now) {
  const std::lock_guard lock(mutex_);
  const auto found = by_hash_.find(hash);
  if (found == by_hash_.end()) return std::nullopt;
  return *LookUp(found->second, now);
}

bool ModelTable::Contains(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  return models_.contains(name);
}

std::shared_ptr<Meter> ModelTable::MeterOf(const ModelKey& key) const {
  const std::lock_guard lock(mutex_);
  const auto named = models_.find(key.name);
  if (named == models_.end()) return nullptr;
  const auto& [versions, default_version, is_unloaded, recent] = named->second;
  const auto found =
      versions.find(key.version.value_or(default_version.value_or(versions.rbegin()->first)));
  return found != versions.end() ? found->second.meter : nullptr;
}

std::vector<RecentCalls::Example> ModelTable::RecentCallsOf(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  return models_.at(name).recent->List();
}

void ModelTable::Demand(const ModelKey& key, Listener listener) {
  std::unique_lock lock(mutex_);
  absl::StatusOr<Callee> callee = LookUp(key, Clock::now());
  if (IsNotLoaded(callee.status())) {
    demands_.emplace_back(key, std::move(listener));
    if (wake_) wake_();
    return;
  }
  lock.unlock();
  listener(std::move(callee));
}

ModelStatus::State ModelTable::StateOf(const Model& model, int64_t version) {
  using State = ModelStatus::State;
  if (model.is_unloaded) return State::kUnloaded;
  if (model.versions.at(version).graph) return State::kReady;
  if (!model.versions.at(version).failure.ok()) return State::kFailed;
  return version < model.default_version ? State::kOnDemand : State::kLoading;
}

std::vector<ModelStatus> ModelTable::List(const std::string& name) const {
  std::vector<ModelStatus> list;
  const std::lock_guard lock(mutex_);
  auto [next, end] =
      name.empty() ? std::pair(models_.begin(), models_.end()) : models_.equal_range(name);
  for (; next != end; ++next) {
    const Model& model = next->second;
    for (const auto& [number, version] : model.versions) {
      list.push_back({next->first, number, StateOf(model, number), number == model.default_version,
                      version.failure, version.graph, version.loaded_at, version.meter->sums()});
    }
  }
  return list;
}

void ModelTable::EvictUnused(Time now) {
  Change([&](Graphs& dropped) {
    for (auto& [name, model] : models_) {
      for (auto& [number, version] : model.versions) {
        if (version.graph && number != model.default_version &&
            now - version.used >= kUnusedVersionLife) {
          Drop(name, number, dropped);
        }
      }
    }
  });
}

void ModelTable::GiveWay(const std::string& name, int64_t version) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const LoadedGraph> graph = models_.at(name).versions.at(version).graph;
  lock.unlock();
  if (!graph) return;
  graph->GiveWay([this, name, version, weak = std::weak_ptr(graph)] {
    Change([&](Graphs& dropped) {
      // The version may have gone since, or have another graph.
      const LoadedGraph* evicted = dropped.emplace_back(weak.lock()).get();
      const auto model = models_.find(name);
      if (model != models_.end() && model->second.versions.contains(version) &&
          model->second.versions.at(version).graph.get() == evicted && evicted != nullptr) {
        Drop(name, version, dropped);
      }
    });
  });
}

void ModelTable::OnDemand(std::function<void()> wake) {
  const std::lock_guard lock(mutex_);
  wake_ = std::move(wake);
}

std::vector<ModelKey> ModelTable::Demanded() const {
  const std::lock_guard lock(mutex_);
  std::vector<ModelKey> keys;
  keys.reserve(demands_.size());
  for (const auto& [key, listener] : demands_) keys.push_back(key);
  return keys;
}

void ModelTable::Add(const std::string& name, int64_t version) {
  const std::lock_guard lock(mutex_);
  models_[name].versions.try_emplace(version);
}

void ModelTable::Install(const std::string& name, int64_t version,
                         std::shared_ptr<const LoadedGraph> graph, bool as_default) {
  // The version that is not the default afterward.
  std::optional<int64_t> spare = version;
  Change([&](Graphs& dropped) {
    Drop(name, version, dropped);
    Model& model = models_[name];
    if (as_default) spare = std::exchange(model.default_version, version);
    by_hash_.emplace(graph->composite->hash, ModelKey{name, version});
    model.versions[version] = {.graph = std::move(graph),
                               .meter = model.versions[version].meter,
                               .loaded_at = std::chrono::system_clock::now()};
    if (spare) model.versions[*spare].used = Clock::now();
  });
  if (spare) GiveWay(name, *spare);
}

void ModelTable::Fail(const std::string& name, int64_t version, const absl::Status& failure) {
  Change([&](Graphs& /*dropped*/) { models_[name].versions[version].failure = failure; });
}

void ModelTable::Reset(const std::string& name, int64_t version, const absl::Status& failure) {
  Change([&](Graphs& dropped) {
    Drop(name, version, dropped);
    models_[name].versions[version].failure = failure;
  });
}

void ModelTable::Remove(const std::string& name, int64_t version) {
  Change([&](Graphs& dropped) {
    Drop(name, version, dropped);
    models_[name].versions.erase(version);
    if (models_[name].versions.empty()) models_.erase(name);
  });
}

void ModelTable::SetUnloaded(const std::string& name, bool is_unloaded) {
  Change([&](Graphs& dropped) {
    Model& model = models_.at(name);
    model.is_unloaded = is_unloaded;
    for (auto& [number, version] : model.versions) {
      Drop(name, number, dropped);
      version.failure = absl::OkStatus();
    }
  });
}

void ModelTable::Drop(const std::string& name, int64_t version, Graphs& dropped) {
  Model& model = models_[name];
  if (model.default_version == version) model.default_version.reset();
  std::shared_ptr<const LoadedGraph>& graph = model.versions[version].graph;
  if (!graph) return;
  const auto [first, end] = by_hash_.equal_range(graph->composite->hash);
  by_hash_.erase(std::find_if(first, end, [&](const auto& entry) {
    return entry.second.name == name && entry.second.version == version;
  }));
  dropped.push_back(std::exchange(graph, nullptr));
}

void ModelTable::Change(absl::FunctionRef<void(Graphs& dropped)> change) {
  Graphs dropped;
  std::vector<std::pair<Listener, absl::StatusOr<Callee>>> answers;
  std::unique_lock lock(mutex_);
  change(dropped);
  for (auto& [key, listener] : std::exchange(demands_, {})) {
    absl::StatusOr<Callee> callee = LookUp(key, Clock::now());
    if (IsNotLoaded(callee.status())) {
      demands_.emplace_back(std::move(key), std::move(listener));
    } else {
      answers.emplace_back(std::move(listener), std::move(callee));
    }
  }
  lock.unlock();
  for (auto& [listener, callee] : answers) listener(std::move(callee));
}

}  // namespace opkiln
