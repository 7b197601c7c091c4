// The models that the server's folder offers to every caller.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "service/models/callee.h"

namespace opkiln {

// "resnet", or "resnet@2" for one of its versions.
struct ModelKey {
  // Text with no number after its @ is all name.
  static ModelKey Parse(const std::string& text);

  std::string name;
  std::optional<int64_t> version;
};

// One version of a model, for those who watch the server.
struct ModelStatus {
  enum class State : uint8_t { kReady, kOnDemand, kLoading, kFailed, kUnloaded };

  bool takes_calls() const { return state == State::kReady || state == State::kOnDemand; }

  std::string name;
  int64_t version = 1;
  State state = State::kReady;
  bool is_default = false;
  // Why its file cannot load. An earlier file of this version may still be ready.
  absl::Status failure;
  // Null unless it is ready.
  std::shared_ptr<const LoadedGraph> graph;
  std::chrono::system_clock::time_point loaded_at;
  Meter::Sums calls;
};

// "on_demand"
absl::string_view Name(ModelStatus::State state);

// Whether a look-up has failed only because the version is still to be loaded.
bool IsNotLoaded(const absl::Status& status);

// Maps names to versions, of which one is the default. Calls only read it. service/repository
// follows the folder, loads the versions and puts them here.
//
// A version that is not the default loads when a call demands it. It is cached memory, and also
// goes after a while without calls.
//
// Thread-safe.
class ModelTable {
 public:
  using Listener = std::function<void(absl::StatusOr<Callee>)>;

  // None if there is no model of that name.
  std::optional<absl::StatusOr<Callee>> Find(const ModelKey& key, Time now);
  // Among the versions that are loaded.
  std::optional<Callee> FindHash(const std::string& hash, Time now);
  bool Contains(const std::string& name) const;
  // Where a call counts even if Find fails. Null if there is no such version.
  std::shared_ptr<Meter> MeterOf(const ModelKey& key) const;

  // Calls `listener` once, from any thread, with what Find gives when the version has loaded or
  // failed.
  void Demand(const ModelKey& key, Listener listener);

  // By name and then by version. An empty name means all.
  std::vector<ModelStatus> List(const std::string& name = "") const;

  void EvictUnused(Time now);

  // The rest is for the repository.

  // `wake` is called, with the lock held, whenever a demand has to wait.
  void OnDemand(std::function<void()> wake);
  // The keys that wait.
  std::vector<ModelKey> Demanded() const;

  std::vector<RecentCalls::Example> RecentCallsOf(const std::string& name) const;

  void Add(const std::string& name, int64_t version);
  // Replaces any graph that the version has.
  void Install(const std::string& name, int64_t version, std::shared_ptr<const LoadedGraph> graph,
               bool as_default);
  // Its graph goes on serving until its memory is needed.
  void GiveWay(const std::string& name, int64_t version);
  // A graph that the version has goes on serving.
  void Fail(const std::string& name, int64_t version, const absl::Status& failure);
  // Drops its graph. Without a failure, it is then still to be loaded.
  void Reset(const std::string& name, int64_t version, const absl::Status& failure = {});
  void Remove(const std::string& name, int64_t version);
  // A model that is unloaded has no graph, and refuses calls.
  void SetUnloaded(const std::string& name, bool is_unloaded);

 private:
  struct Version {
    std::shared_ptr<const LoadedGraph> graph;
    absl::Status failure;
    std::shared_ptr<Meter> meter = std::make_shared<Meter>();
    std::chrono::system_clock::time_point loaded_at;
    Time used;
  };

  struct Model {
    std::map<int64_t, Version> versions;
    std::optional<int64_t> default_version;
    bool is_unloaded = false;
    std::shared_ptr<RecentCalls> recent = std::make_shared<RecentCalls>();
  };

  using Graphs = std::vector<std::shared_ptr<const LoadedGraph>>;

  // Runs `change` under the lock, and then answers the demands that need wait no longer. Graphs
  // that it drops are freed outside the lock.
  void Change(absl::FunctionRef<void(Graphs& dropped)> change);

  // These need the lock.
  absl::StatusOr<Callee> LookUp(const ModelKey& key, Time now);
  void Drop(const std::string& name, int64_t version, Graphs& dropped);
  static ModelStatus::State StateOf(const Model& model, int64_t version);

  mutable std::mutex mutex_;
  std::map<std::string, Model> models_;
  std::multimap<std::string, ModelKey> by_hash_;
  std::vector<std::pair<ModelKey, Listener>> demands_;
  std::function<void()> wake_;
};

}  // namespace opkiln
