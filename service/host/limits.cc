#include "service/host/limits.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "kernels/tensor/shape.h"

namespace opkiln {
namespace {

namespace fs = std::filesystem;

// The folders of this process's groups and of their parents, for cgroup v2 and for a v1 controller.
std::vector<fs::path> GroupFolders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, controller) == 0) continue;
    folders.push_back(root / "sys/fs/cgroup" / fields[1]);
    for (const fs::path& part : fs::path(fields[2]).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

// The positive numbers that a file starts with. "max" and -1 mean no limit, and give none.
std::vector<int64_t> ReadLimits(const fs::path& path) {
  std::ifstream file(path);
  std::vector<int64_t> numbers;
  for (int64_t number = 0; file >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

}  // namespace

int UsableCpus(const fs::path& root) {
  cpu_set_t allowed;
  int64_t cpus = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
  for (const fs::path& folder : GroupFolders(root, "cpu")) {
    std::vector<int64_t> quota_and_period;
    for (const char* name : {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"}) {
      std::ranges::copy(ReadLimits(folder / name), std::back_inserter(quota_and_period));
    }
    if (quota_and_period.size() != 2) continue;
    cpus = std::min(cpus, CeilDiv(quota_and_period[0], quota_and_period[1]));
  }
  return static_cast<int>(cpus);
}

int64_t UsableMemoryBytes(const fs::path& root) {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const fs::path& folder : GroupFolders(root, "memory")) {
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      for (int64_t limit : ReadLimits(folder / name)) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

// The linker takes the same two steps for each kernel.
absl::Status CheckExecutableMemory() {
  const size_t size = getpagesize();
  void* page = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map a page of memory");
  const int error = mprotect(page, size, PROT_READ | PROT_EXEC) == 0 ? 0 : errno;
  munmap(page, size);
  if (error == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("this process may not make memory executable (mprotect: ", std::strerror(error),
                   "), so it cannot run the kernels that it compiles; look for systemd's "
                   "MemoryDenyWriteExecute, SELinux's execmem, or a seccomp filter"));
}

}  // namespace opkiln
