// The plugins that a server offers.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "service/plugin/plugin.h"

namespace opkiln {

// service/repository follows the plugin folder, and puts them here. Thread-safe.
class PluginTable {
 public:
  struct Contents {
    // By their operators' names.
    std::map<std::string, std::shared_ptr<const Plugin>> plugins;
    // Why each of these files cannot load, by its name.
    std::map<std::string, absl::Status> failures;
  };

  std::shared_ptr<const Contents> contents() const {
    const std::lock_guard lock(mutex_);
    return contents_;
  }

  void Replace(Contents contents) {
    auto next = std::make_shared<const Contents>(std::move(contents));
    const std::lock_guard lock(mutex_);
    contents_.swap(next);
  }

  std::shared_ptr<const Plugin> PluginOrNull(const std::string& name) const {
    const std::lock_guard lock(mutex_);
    const auto found = contents_->plugins.find(name);
    return found != contents_->plugins.end() ? found->second : nullptr;
  }

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const Contents> contents_ = std::make_shared<const Contents>();
};

}  // namespace opkiln
