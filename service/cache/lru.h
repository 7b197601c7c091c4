// A map that forgets.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "service/cache/cache_level.h"

namespace opkiln {

// Maps keys to values within a budget of bytes, and evicts the least recently used of those that
// are not pinned. A value stays alive while a caller holds it, even after eviction. Methods give
// what they have evicted, for the caller to destroy outside its lock. Not thread-safe.
template <typename Value>
class Lru {
 public:
  struct Entry {
    std::string key;
    std::shared_ptr<const Value> value;
    int64_t bytes = 0;
    int64_t hits = 0;
    int64_t pins = 0;
  };

  explicit Lru(int64_t capacity_bytes) : capacity_(capacity_bytes) {}

  // The bytes of an entry, with its node in the list and its slot in the index.
  static int64_t CostOf(absl::string_view key, int64_t value_bytes) {
    return value_bytes + std::ssize(key) + int64_t{sizeof(Entry)} + 64;
  }

  bool Contains(absl::string_view key) const { return index_.contains(key); }

  // Null if it is not there.
  std::shared_ptr<const Value> Find(absl::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    const auto entry = found->second;
    if (entry->pins == 0) entries_.splice(entries_.begin(), entries_, entry);
    ++entry->hits;
    return entry->value;
  }

  // Does nothing if the key is there. A value that could never fit evicts only itself.
  [[nodiscard]] std::list<Entry> Insert(std::string key, std::shared_ptr<const Value> value,
                                        int64_t value_bytes) {
    if (Contains(key)) return {};
    const int64_t cost = CostOf(key, value_bytes);
    if (cost > capacity_) {
      ++evictions_;
      return {{std::move(key), std::move(value), cost}};
    }
    Add({std::move(key), std::move(value), cost});
    return Trim();
  }

  // Adds the value unless the key is there, and gives the key's value. That stays until each Pin
  // has had its Unpin, even over the budget.
  std::shared_ptr<const Value> Pin(absl::string_view key, const std::shared_ptr<const Value>& value,
                                   int64_t value_bytes) {
    const auto found = index_.find(key);
    const auto entry = found != index_.end()
                           ? found->second
                           : Add({std::string(key), value, CostOf(key, value_bytes)});
    if (entry->pins++ == 0) pinned_.splice(pinned_.end(), entries_, entry);
    return entry->value;
  }

  void Unpin(absl::string_view key) {
    const auto entry = index_.at(key);
    if (--entry->pins == 0) entries_.splice(entries_.begin(), pinned_, entry);
  }

  // Evicts until all fits, or until only pinned entries are left.
  [[nodiscard]] std::list<Entry> Trim() {
    std::list<Entry> evicted;
    while (bytes_ > capacity_ && !entries_.empty()) evicted.splice(evicted.end(), EvictOldest());
    return evicted;
  }

  // There must be an entry that is not pinned.
  [[nodiscard]] std::list<Entry> EvictOldest() {
    ++evictions_;
    bytes_ -= entries_.back().bytes;
    index_.erase(entries_.back().key);
    std::list<Entry> evicted;
    evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
    return evicted;
  }

  // The entries that are not pinned, with the most recently used first.
  const std::list<Entry>& entries() const { return entries_; }
  int64_t bytes() const { return bytes_; }
  int64_t capacity() const { return capacity_; }

  CacheLevel Describe(absl::string_view name, int64_t hits, int64_t misses) const {
    return {name, std::ssize(index_), bytes_, capacity_, hits, misses, evictions_};
  }

 private:
  using Iterator = std::list<Entry>::iterator;

  Iterator Add(Entry entry) {
    bytes_ += entry.bytes;
    entries_.push_front(std::move(entry));
    return index_[entries_.front().key] = entries_.begin();
  }

  const int64_t capacity_;
  int64_t bytes_ = 0;
  int64_t evictions_ = 0;
  std::list<Entry> entries_;
  std::list<Entry> pinned_;
  absl::flat_hash_map<absl::string_view, Iterator> index_;
};

}  // namespace opkiln
