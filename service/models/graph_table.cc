#include "service/models/graph_table.h"

#include <algorithm>

#include "kernels/tensor/status.h"
#include "service/device/rejection.h"

namespace opkiln {

std::optional<GraphTable::Directory::Place> GraphTable::Directory::Find(
    const std::string& key) const {
  const auto found = index.find(key);
  return found != index.end() ? std::optional(found->second) : std::nullopt;
}

GraphTable::Directory::Place GraphTable::Directory::Insert(
    const std::shared_ptr<const LoadedGraph>& graph) {
  const auto [found, is_new] = index.try_emplace(graph->composite->hash);
  if (is_new) {
    bytes += graph->composite->bytes;
    found->second =
        entries.insert(entries.end(), Entry{{.graph = graph, .meter = std::make_shared<Meter>()}});
  }
  return found->second;
}

void GraphTable::Directory::Touch(Place entry, Time now) {
  entry->used = now;
  entries.splice(entries.begin(), entries, entry);
}

void GraphTable::Directory::Name(Place entry, const Naming& naming) {
  if (const std::optional<Place> holder = Find(naming.name); holder && !entry->recent)
    entry->recent = (*holder)->recent;
  if (!entry->recent) entry->recent = std::make_shared<RecentCalls>();
  Unname(naming.name);
  index[naming.name] = entry;
  entry->names[naming.name] = naming.restores.value_or(
      std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now()));
}

void GraphTable::Directory::Unname(const std::string& name) {
  if (const auto found = index.extract(name)) found.mapped()->names.erase(name);
}

GraphTable::Directory::Place GraphTable::Directory::Erase(Place entry, std::list<Entry>& gone) {
  for (const auto& [name, time] : entry->names) index.erase(name);
  index.erase(entry->graph->composite->hash);
  bytes -= entry->graph->composite->bytes;
  gone.splice(gone.end(), entries, entry++);
  return entry;
}

// Only the graphs that keep a name are in the way.
absl::Status GraphTable::CheckRoom(const Directory& directory, const Composite& graph,
                                   const std::string& name) const {
  const int64_t names = std::ssize(directory.index) - std::ssize(directory.entries);
  if (!name.empty() && !directory.index.contains(name) && names >= limits_.names) {
    return Reject(Rejection::kTooManyGraphs,
                  absl::StrCat("this caller's graphs have the limit of ", names, " names"));
  }
  if (directory.index.contains(graph.hash)) return absl::OkStatus();
  int64_t named_bytes = 0;
  for (const Entry& entry : directory.entries) {
    if (entry.names.size() > entry.names.count(name)) named_bytes += entry.graph->composite->bytes;
  }
  if (named_bytes + graph.bytes <= limits_.bytes) return absl::OkStatus();
  return Reject(graph.bytes > limits_.bytes ? Rejection::kTooLarge : Rejection::kTooManyGraphs,
                absl::StrCat("the graph takes ", FormatBytes(graph.bytes),
                             ", and this caller's named ones take ", FormatBytes(named_bytes),
                             " of the limit of ", FormatBytes(limits_.bytes)));
}

absl::Status GraphTable::CheckHolder(const Directory& directory, const Naming& naming,
                                     const std::string& doubt) {
  const std::optional<Directory::Place> holder = directory.Find(naming.name);
  const auto deleted = directory.deleted.find(naming.name);
  if (naming.restores &&
      ((holder && naming.restores < (*holder)->names.at(naming.name)) ||
       (deleted != directory.deleted.end() && naming.restores <= deleted->second))) {
    return absl::AlreadyExistsError(
        absl::StrCat("the name ", Quote(naming.name), " has since been put anew, or deleted"));
  }
  if (doubt.empty() || !holder || (*holder)->graph->doubt == doubt) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("no trial call of the model passes, so the name ", Quote(naming.name),
                   " stays with the graph that has it: ", doubt,
                   ". If the model needs sizes that no trial guessed, declare them, or delete that "
                   "graph first"));
}

absl::Status GraphTable::CheckMayReplace(const std::string& caller, const Naming& naming,
                                         const std::string& doubt) const {
  const std::lock_guard lock(mutex_);
  const auto directory = directories_.find(caller);
  return directory != directories_.end() ? CheckHolder(directory->second, naming, doubt)
                                         : absl::OkStatus();
}

absl::StatusOr<GraphTable::Listed> GraphTable::Put(const std::string& caller,
                                                   std::shared_ptr<const LoadedGraph> graph,
                                                   const Naming& naming, Time now) {
  const std::string& name = naming.name;
  std::list<Entry> gone;
  const std::lock_guard lock(mutex_);
  Directory& directory = directories_[caller];
  RETURN_IF_ERROR(CheckHolder(directory, naming, graph->doubt));
  RETURN_IF_ERROR(CheckRoom(directory, *graph->composite, name));
  const auto entry = directory.Insert(graph);
  if (graph->soc != nullptr && graph->soc != entry->graph->soc) entry->graph.swap(graph);
  directory.Touch(entry, now);
  if (!name.empty()) {
    const std::optional<Directory::Place> replaced = directory.Find(name);
    directory.Name(entry, naming);
    if (replaced && (*replaced)->names.empty() && !(*replaced)->graph->copies.empty()) {
      directory.Erase(*replaced, gone);
    }
  }
  for (auto oldest = directory.entries.end(); --oldest != entry;) {
    if (std::ssize(directory.entries) <= limits_.graphs && directory.bytes <= limits_.bytes) break;
    if (oldest->names.empty()) oldest = directory.Erase(oldest, gone);
  }
  return static_cast<const Listed&>(*entry);
}

Callee GraphTable::Use(const std::string& caller, const std::string& key, Time now) {
  const std::lock_guard lock(mutex_);
  const auto directory = directories_.find(caller);
  const auto entry = directory != directories_.end() ? directory->second.Find(key) : std::nullopt;
  if (!entry) return {};
  directory->second.Touch(*entry, now);
  return {.graph = (*entry)->graph, .meter = (*entry)->meter, .recent = (*entry)->recent};
}

std::vector<GraphTable::Listed> GraphTable::List(const std::string& caller) const {
  const std::lock_guard lock(mutex_);
  const auto directory = directories_.find(caller);
  if (directory == directories_.end()) return {};
  return {directory->second.entries.begin(), directory->second.entries.end()};
}

std::vector<GraphTable::Listed> GraphTable::ListNamed() const {
  const std::lock_guard lock(mutex_);
  std::vector<Listed> named;
  for (const auto& [caller, directory] : directories_) {
    for (const Listed& entry : directory.entries) {
      if (!entry.names.empty()) named.push_back(entry);
    }
  }
  return named;
}

absl::Status GraphTable::Delete(const std::string& caller, const std::string& key) {
  std::list<Entry> gone;
  const std::lock_guard lock(mutex_);
  Directory& directory = directories_[caller];
  const std::optional<Directory::Place> entry = directory.Find(key);
  if (!entry) return UnknownGraph(key);
  const bool is_hash = key == (*entry)->graph->composite->hash;
  for (const auto& [name, time] : (*entry)->names) {
    if (!is_hash && name != key) continue;
    if (std::ssize(directory.deleted) >= limits_.names)
      directory.deleted.erase(directory.deleted.begin());
    directory.deleted[name] = time;
  }
  if (is_hash || (*entry)->names.size() == 1) {
    directory.Erase(*entry, gone);
  } else {
    directory.Unname(key);
  }
  return absl::OkStatus();
}

void GraphTable::EvictCarried(const std::string& caller, const std::string& hash) {
  std::list<Entry> gone;
  const std::lock_guard lock(mutex_);
  Directory& directory = directories_[caller];
  const std::optional<Directory::Place> entry = directory.Find(hash);
  if (entry && (*entry)->names.empty() && (*entry)->graph->soc == nullptr) {
    directory.Erase(*entry, gone);
  }
}

void GraphTable::EvictUnused(Time now) {
  std::list<Entry> gone;
  const std::lock_guard lock(mutex_);
  for (auto& [caller, directory] : directories_) {
    for (auto oldest = directory.entries.end(); oldest != directory.entries.begin();) {
      if (now - (--oldest)->used < limits_.unused_life) break;
      if (oldest->names.empty()) oldest = directory.Erase(oldest, gone);
    }
  }
  std::erase_if(directories_, [](const auto& directory) {
    return directory.second.entries.empty() && directory.second.deleted.empty();
  });
}

absl::Status UnknownGraph(const std::string& key) {
  return absl::NotFoundError(
      absl::StrCat("unknown graph ", Quote(key),
                   "; it was evicted or deleted, or another token or replica has it: register it"));
}

}  // namespace opkiln
