// Machine code that outlives the process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>

#include "service/cache/cache_level.h"
#include "service/host/log.h"

namespace opkiln {

// Maps keys to bytes, a file each, and evicts the least recently used. No state of the disk is an
// error: a file that is damaged, or that another user could have written, is a miss, and a write
// that fails is dropped. Thread-safe, and processes may share a folder.
class DiskCache {
 public:
  // `scope` is part of every key. The server passes a digest of its build, LLVM's version and the
  // instruction set.
  DiskCache(std::filesystem::path folder, int64_t capacity_bytes, std::string scope, Log log);

  std::optional<std::string> Find(const std::string& key);
  void Insert(const std::string& key, const std::string& value);

  CacheLevel usage() const;

 private:
  std::filesystem::path PathOf(const std::string& key) const;
  std::string ChecksumOf(const std::string& key, const std::string& value) const;
  // Counts what the folder holds, and makes room for `wanted` more bytes.
  void Sweep(int64_t wanted);

  const std::filesystem::path folder_;
  const std::string scope_;
  const Log log_;

  // Writers take turns, without holding up a reader of `usage_`.
  std::mutex writing_;
  int64_t written_since_sweep_ = 0;
  bool last_write_failed_ = false;

  mutable std::mutex mutex_;
  CacheLevel usage_;
};

// Tells this program's build from every other, since another's code may differ for the same key.
std::string BuildFingerprint();

}  // namespace opkiln
