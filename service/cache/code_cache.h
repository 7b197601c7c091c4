// Machine code by routine.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/runtime/executable.h"
#include "service/cache/cache_level.h"
#include "service/cache/disk_cache.h"
#include "service/cache/lru.h"
#include "service/host/workers.h"

namespace opkiln {

// Keeps code within a budget of bytes, with a disk behind it if it has one. Code that a cached
// executable holds is pinned: it counts against the budget, and only other code is evicted.
//
// Thread-safe. Concurrent misses on one routine share one compile, which blocks no lookup.
class CodeCache {
 public:
  struct Made {
    std::shared_ptr<const Code> code;
    CacheOutcome outcome;
  };
  using Waiter = std::function<void(const absl::StatusOr<Made>&)>;
  // Unmapping is slow, so the caller destroys this outside its own locks.
  using Evicted = std::list<Lru<Code>::Entry>;

  // `disk` may be null.
  CodeCache(std::unique_ptr<Jit> jit, int64_t capacity_bytes, int threads,
            std::unique_ptr<DiskCache> disk);

  // Gives each symbol its code if that is here. Says whether all have theirs.
  bool FindAll(std::vector<Executable::Symbol>& symbols);

  // Loads or compiles one symbol's code, and calls `waiter` from a thread of its own.
  void Make(std::shared_ptr<const Executable::Symbol> symbol, Waiter waiter);

  // Each symbol must have code, and gets the copy that is here. Fails if they could never all fit.
  bool Pin(std::vector<Executable::Symbol>& symbols);
  void Unpin(const std::vector<Executable::Symbol>& symbols);
  // Evicts unpinned code until all fits. Fails if the pinned code alone is too much.
  bool Trim(Evicted& evicted);

  // Waits for the compiles that have started.
  void Finish() { compilers_.Finish(); }

  // The usage of the level in memory, and of the disk if there is one.
  std::vector<CacheLevel> levels() const;
  int64_t compiles() const { return compiles_; }
  Isa isa() const { return jit_->isa(); }

 private:
  void MakeForWaiters(const Executable::Symbol& symbol);
  absl::StatusOr<Made> LoadOrCompile(const std::string& key, const Routine& routine);

  const std::unique_ptr<Jit> jit_;
  const std::unique_ptr<DiskCache> disk_;
  mutable std::mutex mutex_;
  Lru<Code> code_;
  int64_t hits_ = 0;
  int64_t misses_ = 0;
  std::atomic<int64_t> compiles_ = 0;
  absl::flat_hash_map<std::string, std::vector<Waiter>> waiters_;
  // Last, so that its threads stop first.
  Workers compilers_;
};

}  // namespace opkiln
