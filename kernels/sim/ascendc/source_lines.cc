#include "kernels/sim/ascendc/source_lines.h"

#include <backtrace.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <array>
#include <cstring>

#include "absl/strings/match.h"

namespace opkiln::sim {
namespace {

// A slot of a hash table with linear probing.
struct KnownLine {
  const void* return_address;
  int line;
  std::array<char, 116> file;
};
constexpr size_t kKnownLines = 1 << 16;

// Only the pages that are used take memory.
KnownLine* KnownLines() {
  static void* const table = mmap(nullptr, kKnownLines * sizeof(KnownLine), PROT_READ | PROT_WRITE,
                                  MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return table != MAP_FAILED ? static_cast<KnownLine*>(table) : nullptr;
}

struct Search {
  // Null for any.
  const void* module = nullptr;
  Site found;
};

// Without debug information, a line is only unknown.
void IgnoreFailure(void* /*data*/, const char* /*message*/, int /*error*/) {}

backtrace_state* DebugInformation() {
  static backtrace_state* const state = backtrace_create_state(nullptr, 0, IgnoreFailure, nullptr);
  return state;
}

const void* ModuleOf(const void* code) {
  Dl_info info{};
  return dladdr(code, &info) != 0 ? info.dli_fbase : nullptr;
}

// It is given each frame, from the innermost of those that were inlined, until it gives 1.
int VisitFrame(void* data, uintptr_t code, const char* file, int line, const char* function) {
  Search& search = *static_cast<Search*>(data);
  if (file == nullptr || absl::StrContains(file, "opkiln_ascendc/") ||
      absl::StartsWith(file, "/usr/") ||
      (function != nullptr && absl::StrContains(function, "6opkiln3sim"))) {
    return 0;
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (search.module != nullptr && ModuleOf(reinterpret_cast<const void*>(code)) != search.module)
    return 0;
  search.found = WithoutFolder(file, line);
  return 1;
}

}  // namespace

Site WithoutFolder(const char* file, int line) {
  const char* const slash = std::strrchr(file, '/');
  return {slash != nullptr ? slash + 1 : file, line};
}

Site LineOfCall(const void* return_address) {
  const auto code = reinterpret_cast<uintptr_t>(return_address);
  // Two calls are at least four bytes apart.
  for (size_t tried = 0; KnownLines() != nullptr && tried < kKnownLines; ++tried) {
    KnownLine& known = KnownLines()[(code / 4 + tried) % kKnownLines];
    if (known.return_address == nullptr) {
      Search search;
      backtrace_pcinfo(DebugInformation(), code - 1, VisitFrame, IgnoreFailure, &search);
      absl::NullSafeStringView(search.found.file).copy(known.file.data(), known.file.size() - 1);
      known.line = search.found.line;
      known.return_address = return_address;
    }
    if (known.return_address == return_address)
      return known.line > 0 ? Site{known.file.data(), known.line} : Site();
  }
  return {};
}

void ShareLinesWithChildren() { KnownLines(); }

Site LineOnStack(const void* code) {
  Search search{ModuleOf(code)};
  backtrace_full(DebugInformation(), 0, VisitFrame, IgnoreFailure, &search);
  return search.found;
}

}  // namespace opkiln::sim
