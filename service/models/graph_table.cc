#include "service/models/graph_table.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "kernels/tensor/status.h"
#include "service/device/rejection.h"

namespace opkiln {
namespace {

absl::Status CheckSpelling(const std::string& name) {
  constexpr size_t kLongest = 128;
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_.-", c);
  };
  if (name.size() <= kLongest && absl::ascii_isalpha(name.front()) &&
      std::ranges::all_of(name, is_plain)) {
    return absl::OkStatus();
  }
  return InvalidArgument("a graph's name is up to ", kLongest,
                         " letters, digits and _.- and starts with a letter, unlike ", Quote(name));
}

absl::Status ReadOnly(const std::string& key) {
  return InvalidArgument("the graph ", Quote(key),
                         " is from the server's --graph-dir, and cannot be replaced or removed");
}

}  // namespace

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
    found->second = entries.insert(entries.end(), Entry{{graph}});
  }
  return found->second;
}

void GraphTable::Directory::Touch(Place entry, Time now) {
  entry->used = now;
  entries.splice(entries.begin(), entries, entry);
}

void GraphTable::Directory::Name(Place entry, const std::string& name) {
  Unname(name);
  index[name] = entry;
  entry->names[name] = std::chrono::system_clock::now();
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

absl::Status GraphTable::CheckName(const std::string& name) const {
  if (name.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckSpelling(name));
  const std::lock_guard lock(mutex_);
  return shared_.Find(name) ? ReadOnly(name) : absl::OkStatus();
}

absl::Status GraphTable::CheckDoubt(const Directory& directory, const std::string& name,
                                    const std::string& doubt) {
  const std::optional<Directory::Place> holder = directory.Find(name);
  if (doubt.empty() || !holder || (*holder)->graph->doubt == doubt) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("no trial call of the model passes, so the name ", Quote(name),
                   " stays with the graph that has it: ", doubt,
                   ". If the model needs sizes that no trial guessed, declare them, or delete that "
                   "graph first"));
}

absl::Status GraphTable::CheckMayReplace(const std::string& caller, const std::string& name,
                                         const std::string& doubt) const {
  const std::lock_guard lock(mutex_);
  const auto directory = directories_.find(caller);
  return directory != directories_.end() ? CheckDoubt(directory->second, name, doubt)
                                         : absl::OkStatus();
}

void GraphTable::Share(const std::shared_ptr<const LoadedGraph>& graph, const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto entry = shared_.Insert(graph);
  entry->is_shared = true;
  shared_.Name(entry, name);
}

absl::StatusOr<GraphTable::Listed> GraphTable::Put(const std::string& caller,
                                                   std::shared_ptr<const LoadedGraph> graph,
                                                   const std::string& name, Time now) {
  RETURN_IF_ERROR(CheckName(name));
  std::list<Entry> gone;
  const std::lock_guard lock(mutex_);
  Directory& directory = directories_[caller];
  RETURN_IF_ERROR(CheckDoubt(directory, name, graph->doubt));
  RETURN_IF_ERROR(CheckRoom(directory, *graph->composite, name));
  const auto entry = directory.Insert(graph);
  if (graph->soc != nullptr && graph->soc != entry->graph->soc) entry->graph.swap(graph);
  directory.Touch(entry, now);
  if (!name.empty()) {
    const std::optional<Directory::Place> replaced = directory.Find(name);
    directory.Name(entry, name);
    if (replaced && (*replaced)->names.empty() && !(*replaced)->graph->copies.empty()) {
      directory.Erase(*replaced, gone);
    }
  }
  for (auto oldest = directory.entries.end(); --oldest != entry;) {
    if (std::ssize(directory.entries) <= limits_.graphs && directory.bytes <= limits_.bytes) break;
    if (oldest->names.empty()) oldest = directory.Erase(oldest, gone);
  }
  return Listed{entry->graph, entry->names};
}

std::shared_ptr<const LoadedGraph> GraphTable::Use(const std::string& caller,
                                                   const std::string& key, Time now) {
  const std::lock_guard lock(mutex_);
  if (const auto directory = directories_.find(caller); directory != directories_.end()) {
    if (const auto entry = directory->second.Find(key)) {
      directory->second.Touch(*entry, now);
      return (*entry)->graph;
    }
  }
  const auto entry = shared_.Find(key);
  return entry ? (*entry)->graph : nullptr;
}

std::vector<GraphTable::Listed> GraphTable::List(const std::string& caller) const {
  const std::lock_guard lock(mutex_);
  std::vector<Listed> graphs(shared_.entries.begin(), shared_.entries.end());
  if (const auto directory = directories_.find(caller); directory != directories_.end()) {
    graphs.insert(graphs.begin(), directory->second.entries.begin(),
                  directory->second.entries.end());
  }
  return graphs;
}

absl::StatusOr<GraphTable::Listed> GraphTable::Describe(const std::string& caller,
                                                        const std::string& key) const {
  for (Listed& listed : List(caller)) {
    if (listed.graph->composite->hash == key || listed.names.contains(key)) {
      return std::move(listed);
    }
  }
  return UnknownGraph(key);
}

absl::Status GraphTable::Delete(const std::string& caller, const std::string& key) {
  std::list<Entry> gone;
  const std::lock_guard lock(mutex_);
  Directory& directory = directories_[caller];
  const std::optional<Directory::Place> entry = directory.Find(key);
  if (!entry) return shared_.Find(key) ? ReadOnly(key) : UnknownGraph(key);
  if (key == (*entry)->graph->composite->hash || (*entry)->names.size() == 1) {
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
  std::erase_if(directories_,
                [](const auto& directory) { return directory.second.entries.empty(); });
}

absl::Status UnknownGraph(const std::string& key) {
  return absl::NotFoundError(
      absl::StrCat("unknown graph ", Quote(key),
                   "; it was evicted or deleted, or another token or replica has it: register it"));
}

}  // namespace opkiln
