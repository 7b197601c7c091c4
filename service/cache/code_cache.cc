#include "service/cache/code_cache.h"

#include <utility>

#include "kernels/tensor/status.h"

namespace opkiln {

CodeCache::CodeCache(std::unique_ptr<Jit> jit, int64_t capacity_bytes, int threads,
                     std::unique_ptr<DiskCache> disk)
    : jit_(std::move(jit)), disk_(std::move(disk)), code_(capacity_bytes), compilers_(threads) {}

bool CodeCache::FindAll(std::vector<Executable::Symbol>& symbols) {
  const std::lock_guard lock(mutex_);
  const int64_t earlier_misses = misses_;
  for (Executable::Symbol& symbol : symbols) {
    symbol.code = code_.Find(symbol.key);
    ++(symbol.code != nullptr ? hits_ : misses_);
  }
  return misses_ == earlier_misses;
}

void CodeCache::Make(std::shared_ptr<const Executable::Symbol> symbol, Waiter waiter) {
  const std::lock_guard lock(mutex_);
  std::vector<Waiter>& waiters = waiters_[symbol->key];
  waiters.push_back(std::move(waiter));
  if (waiters.size() > 1) return;
  compilers_.Submit(
      {.run = [this, symbol = std::move(symbol)](int64_t, int64_t) { MakeForWaiters(*symbol); }});
}

void CodeCache::MakeForWaiters(const Executable::Symbol& symbol) {
  const std::string key(symbol.key);
  Evicted evicted;
  std::unique_lock lock(mutex_);
  // Another executable may have had it compiled since the lookup.
  absl::StatusOr<Made> made = Made{code_.Find(key), CacheOutcome::kMiss};
  if (made->code == nullptr) {
    lock.unlock();
    made = LoadOrCompile(key, *symbol.routine);
    lock.lock();
    if (made.ok()) evicted = code_.Insert(key, made->code, made->code->bytes());
  }
  const std::vector<Waiter> waiters = std::move(waiters_.extract(key).mapped());
  lock.unlock();
  for (const Waiter& waiter : waiters) waiter(made);
}

absl::StatusOr<CodeCache::Made> CodeCache::LoadOrCompile(const std::string& key,
                                                         const Routine& routine) {
  std::optional<std::string> object = disk_ ? disk_->Find(key) : std::nullopt;
  Made made{.outcome = object ? CacheOutcome::kDisk : CacheOutcome::kMiss};
  if (!object) {
    ++compiles_;
    ASSIGN_OR_RETURN(object, jit_->Generate(routine));
    if (disk_) disk_->Insert(key, *object);
  }
  ASSIGN_OR_RETURN(made.code, jit_->Load(*object));
  return made;
}

bool CodeCache::Pin(std::vector<Executable::Symbol>& symbols) {
  int64_t bytes = 0;
  for (const Executable::Symbol& symbol : symbols) {
    bytes += Lru<Code>::CostOf(symbol.key, symbol.code->bytes());
  }
  if (bytes > code_.capacity()) return false;
  const std::lock_guard lock(mutex_);
  for (Executable::Symbol& symbol : symbols) {
    symbol.code = code_.Pin(symbol.key, symbol.code, symbol.code->bytes());
  }
  return true;
}

void CodeCache::Unpin(const std::vector<Executable::Symbol>& symbols) {
  const std::lock_guard lock(mutex_);
  for (const Executable::Symbol& symbol : symbols) code_.Unpin(symbol.key);
}

bool CodeCache::Trim(Evicted& evicted) {
  const std::lock_guard lock(mutex_);
  evicted.splice(evicted.end(), code_.Trim());
  return code_.bytes() <= code_.capacity();
}

std::vector<CacheLevel> CodeCache::levels() const {
  std::unique_lock lock(mutex_);
  std::vector<CacheLevel> levels{code_.Describe("code", hits_, misses_)};
  lock.unlock();
  if (disk_) levels.push_back(disk_->usage());
  return levels;
}

}  // namespace opkiln
