// The limit of the memory: a worker that copies its input to its output.

#include <cstring>

#include "bench/native/worker.h"

int main() {
  using opkiln::bench::Job;
  return opkiln::bench::ServeDriver([](const Job& job) -> opkiln::bench::Runner {
    return [&job] {
      std::memcpy(job.output.data.data(), job.inputs.front().data.data(), job.output.data.size());
      return absl::OkStatus();
    };
  });
}
