#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/sim/profile.h"
#include "service/host/clock.h"
#include "service/plugin/job.h"
#include "service/plugin/worker_pool.h"

namespace opkiln::plugin {

// The server's side of one job: describe it, Open, fill its regions, Run, and read them.
class Supervisor {
 public:
  explicit Supervisor(const std::string& name);

  // The job's process cannot touch this copy.
  Job& job() { return *job_; }
  // Gives its index.
  uint32_t AddRegion(const std::string& name, DType dtype, int64_t bytes,
                     sim::DeviceTensor::Role role, bool starts_written);

  absl::Status Open();
  absl::Status Write(uint32_t region, const void* data) const;
  absl::Status Read(uint32_t region, void* data) const;

  // A finding that is no warning, a mistake or a crash is FAILED_PRECONDITION, and running past the
  // timeout is DEADLINE_EXCEEDED. Those have a KernelReport.
  absl::StatusOr<sim::Profile> Run(const WorkerPool& workers, Duration timeout,
                                   absl::FunctionRef<bool()> is_cancelled) const;

 private:
  template <typename Item>
  absl::StatusOr<std::vector<Item>> ReadItems(size_t offset, int64_t count, size_t most) const;
  absl::StatusOr<std::string> ReadPrinted() const;
  // OK if the job came to its end.
  absl::Status Explain(const std::optional<Ending>& ending, const Report& report,
                       Duration timeout) const;
  absl::StatusOr<sim::Profile> ReadProfile(const Report& report) const;

  const std::unique_ptr<Job> job_ = std::make_unique<Job>();
  // Where the next region starts, and in the end what the job prints.
  int64_t end_;
  std::optional<MemoryFile> shared_;
};

}  // namespace opkiln::plugin
