#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "service/plugin/child.h"
#include "service/plugin/memory_file.h"

namespace opkiln::plugin {

// The processes that run one library's code. Thread-safe.
//
// A *worker* has loaded the library and has run none of it. It forks a process for each job, ahead
// of time, so a job starts at once and leaves nothing for the next. A worker takes one job at a
// time, and ends after a crash, after a minute without a job, or with the pool.
class WorkerPool {
 public:
  explicit WorkerPool(MemoryFile library);
  ~WorkerPool();

  // Waits for the job's end, and kills its processes once `should_stop` holds. It leaves none of
  // those behind. A job that ends by itself gives no Ending.
  absl::StatusOr<std::optional<Ending>> Run(const MemoryFile& job,
                                            absl::FunctionRef<bool()> should_stop) const;

 private:
  class Worker;

  std::unique_ptr<Worker> TakeIdle() const;

  const MemoryFile library_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Worker>> idle_;
};

}  // namespace opkiln::plugin
