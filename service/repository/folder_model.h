// Keeps one model of the ModelTable in step with its files.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "service/exec/server_core.h"
#include "service/repository/file_stamps.h"
#include "service/repository/layout.h"

namespace opkiln {

// What the server's folders are followed with.
struct FolderContext {
  ServerCore& core;
  Log log;
  // Whether graphs are warmed before they take calls.
  bool warms = true;
  // Whether this is the first look, at which files count without a second.
  bool is_starting = true;
  std::function<bool()> is_cancelled;
};

// The default is the highest version that loads. One for which no trial call passes counts only if
// there is no other. A new default is loaded and warmed while the old one still answers, whether a
// version has come, has changed or has gone. A file that fails is not tried again until it changes,
// unless the fault was not its own, or the plugins have changed.
//
// Warming compiles the name's recent kinds of call, and runs as many as fit in a second. A model
// that has had no calls is warmed with 1 for each free size. No metric counts these calls. A
// removed default answers until its successor is ready, or frees its memory while calls wait.
//
// Not thread-safe. Its methods block while they load.
class FolderModel {
 public:
  FolderModel(const FolderContext& context, std::string name)
      : context_(context), name_(std::move(name)) {}

  // Takes what the latest look has found.
  void Follow(const absl::StatusOr<VersionFiles>& found);
  // Loads a version that a call waits for, if its file has settled.
  void LoadOnDemand(int64_t version);

  bool is_unloaded() const { return is_unloaded_; }
  void SetUnloaded(bool is_unloaded);

  // Whether none of its files is changing.
  bool is_settled() const;
  // Whether all its files have gone, and it has left the table.
  bool is_gone() const { return versions_.empty(); }

 private:
  struct Version {
    // Whether the table has what its files give now: a graph, a failure, or nothing until a demand.
    bool is_current() const { return handled == files.stamps() && Clock::now() < retry_at; }
    bool has_failed() const { return is_current() && !failure.ok(); }

    bool is_removed() const {
      return files.is_settled() && (!path || absl::IsNotFound(path->status()));
    }

    // None once it has left the folder.
    std::optional<absl::StatusOr<std::filesystem::path>> path;
    Settling files;
    std::optional<FileStamps> handled;
    absl::Status failure;
    // Whether no trial call passed when it was last read.
    bool is_in_doubt = false;
    Time retry_at = Time::max();
  };

  enum class Role : uint8_t { kOnDemand, kDefault, kDefaultEvenInDoubt };
  using Loaded = absl::StatusOr<std::shared_ptr<const LoadedGraph>>;

  void Look(int64_t number, Version& version);
  // Says whether a version that stays is then the default.
  bool ChooseDefault(Role role);
  void Tidy();
  void Load(int64_t number, Role role);
  // None if a file has changed meanwhile.
  std::optional<Loaded> ReadSettled(int64_t number);
  Loaded Read(int64_t number, FileStamps& read) const;
  void WarmUp(const std::shared_ptr<const LoadedGraph>& graph) const;
  // Records how the version's present files have fared.
  void Conclude(int64_t number, const absl::Status& status);
  ModelTable& table() const { return context_.core.catalogue().models(); }

  const FolderContext& context_;
  const std::string name_;
  std::map<int64_t, Version, std::greater<>> versions_;
  // As they were at the last look.
  PluginSet plugins_;
  std::optional<int64_t> default_;
  bool serves_in_doubt_ = false;
  bool is_unloaded_ = false;
};

}  // namespace opkiln
