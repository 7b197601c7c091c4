#include "service/host/scheduling.h"

#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace opkiln {
namespace {

// Linux's struct sched_attr, which this glibc lacks.
struct Attributes {
  uint32_t size;
  uint32_t policy;
  uint64_t flags;
  int32_t nice;
  uint32_t priority;
  uint64_t slice_ns;
  uint64_t deadline_ns;
  uint64_t period_ns;
};

// From Linux 6.12, a waking thread goes ahead of one with a longer slice. 0 is the default slice.
void Mark(const char* name, uint32_t policy, uint64_t slice_ns) {
  pthread_setname_np(pthread_self(), name);
  Attributes attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) != 0) return;
  // Any other is the operator's choice.
  if (attributes.policy != SCHED_OTHER) return;
  attributes.policy = policy;
  attributes.slice_ns = slice_ns;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

// Those of the main thread, which follow any change by the operator.
cpu_set_t CpusOfProcess() {
  static const pid_t process = getpid();
  cpu_set_t cpus{};
  sched_getaffinity(process, sizeof(cpus), &cpus);
  return cpus;
}

}  // namespace

void MarkThreadPrompt(const char* name) {
  constexpr uint64_t kShortestSliceNs = 100'000;
  Mark(name, SCHED_OTHER, kShortestSliceNs);
}

void MarkThreadBulk(const char* name) { Mark(name, SCHED_BATCH, 0); }

HomeCpu::HomeCpu(int index, int count) {
  cpu_set_t cpus = CpusOfProcess();
  const int total = CPU_COUNT(&cpus);
  if (total < 2 || total > count) return;
  int cpu = -1;
  for (int left = index % total; left >= 0;) {
    ++cpu;
    if (CPU_ISSET(cpu, &cpus)) --left;
  }
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  is_held_ = sched_setaffinity(0, sizeof(cpus), &cpus) == 0;
}

HomeCpu::~HomeCpu() {
  if (!is_held_) return;
  const cpu_set_t cpus = CpusOfProcess();
  sched_setaffinity(0, sizeof(cpus), &cpus);
}

}  // namespace opkiln
