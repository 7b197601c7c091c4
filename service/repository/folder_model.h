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

// The default is the highest version that loads. A new default is loaded and warmed while the old
// one still answers, whether a version has come, has changed or has gone. A file that fails is not
// tried again until it changes, unless it lacked memory or could not be read.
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

  // Whether all its files have gone, and it has left the table.
  bool is_gone() const { return versions_.empty(); }

 private:
  struct Version {
    // Whether the table has what its files give now: a graph, a failure, or nothing until a demand.
    bool is_current() const { return handled == files.stamps() && Clock::now() < retry_at; }
    bool has_failed() const { return is_current() && !failure.ok(); }

    // None once it has left the folder.
    std::optional<absl::StatusOr<std::filesystem::path>> path;
    Settling files;
    std::optional<FileStamps> handled;
    absl::Status failure;
    Time retry_at = Time::max();
  };

  void Look(int64_t number, Version& version);
  void ChooseDefault();
  void Tidy();
  void Load(int64_t number, bool as_default);
  absl::StatusOr<std::shared_ptr<const LoadedGraph>> Read(Version& version, FileStamps& read) const;
  absl::Status Prepare(const std::shared_ptr<const LoadedGraph>& graph) const;
  void Fail(int64_t number, const absl::Status& failure);
  ModelTable& table() const { return context_.core.catalogue().models(); }

  const FolderContext& context_;
  const std::string name_;
  std::map<int64_t, Version, std::greater<>> versions_;
  std::optional<int64_t> default_;
  bool is_unloaded_ = false;
};

}  // namespace opkiln
