// The library behind tikicpulib.h, for a kernel in a program of its own.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "kernels/sim/ascendc/include/opkiln_ascendc/cpu_debug_abi.h"
#include "kernels/sim/ascendc/launch.h"
#include "kernels/tensor/shape.h"
#include "kernels/tensor/status.h"

namespace opkiln::sim {
namespace {

// Memory that still holds only this byte counts as unwritten. It makes an unlikely number of any
// type.
constexpr auto kFreshByte = std::byte{0xfd};

[[noreturn]] void Exit(absl::string_view message) {
  std::cerr << "opkiln: " << message << '\n';
  std::exit(1);  // NOLINT(concurrency-mt-unsafe)
}

template <typename T>
T OrExit(absl::string_view context, absl::StatusOr<T> result) {
  if (!result.ok()) Exit(WithContext(context, result.status()).message());
  return *std::move(result);
}

// The addresses that GmAlloc gives out. Nothing is mapped close to an allocation.
class DeviceHeap {
 public:
  static DeviceHeap& Get() {
    static DeviceHeap heap;
    return heap;
  }

  void* Allocate(int64_t bytes) {
    std::byte* start = base_ + kGap;
    for (const auto& [taken, size] : allocations_) {
      if (taken - start >= bytes + kGap) break;
      start = taken + RoundUp(size, kGap) + kGap;
    }
    if (bytes < 0 || bytes > base_ + kBytes - kGap - start ||
        mprotect(start, bytes, PROT_READ | PROT_WRITE) != 0) {
      Exit(absl::StrCat("GmAlloc cannot allocate ", static_cast<uint64_t>(bytes), " bytes"));
    }
    std::fill_n(start, bytes, kFreshByte);
    allocations_[start] = bytes;
    return start;
  }

  void Free(void* address) {
    const auto freed = allocations_.extract(static_cast<std::byte*>(address));
    if (freed.empty())
      Exit("GmFree is given an address that GmAlloc did not give, or that is freed already");
    madvise(address, freed.mapped(), MADV_DONTNEED);
    mprotect(address, freed.mapped(), PROT_NONE);
  }

  Range addresses() const {
    return {reinterpret_cast<intptr_t>(base_), reinterpret_cast<intptr_t>(base_) + kBytes};
  }
  const std::map<std::byte*, int64_t>& allocations() const { return allocations_; }

 private:
  static constexpr int64_t kBytes = int64_t{1} << 36;
  static constexpr int64_t kGap = int64_t{1} << 24;
  static constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

  DeviceHeap() : base_(static_cast<std::byte*>(mmap(nullptr, kBytes, PROT_NONE, kFlags, -1, 0))) {
    if (base_ == MAP_FAILED) Exit("cannot reserve addresses for device memory");
  }

  std::byte* const base_;
  std::map<std::byte*, int64_t> allocations_;
};

absl::string_view Variable(const char* name) { return absl::NullSafeStringView(std::getenv(name)); }

// A tensor has the name of the first argument that points into it.
void AddTensors(const abi::CpuLaunch& given, KernelLaunch& launch) {
  std::vector<absl::string_view> names = absl::StrSplit(given.argument_names, ',');
  for (const auto& [start, size] : DeviceHeap::Get().allocations()) {
    DeviceTensor tensor{"a buffer of GmAlloc", DType::kUint8, Buffer(nullptr, start, size),
                        DeviceTensor::Role::kUnknown};
    for (size_t i = given.argument_count; i-- > 0;) {
      const auto* const address = static_cast<const std::byte*>(given.addresses[i]);
      if (address < start || address > start + size) continue;
      // A comma may also lie within an argument.
      tensor.name = names.size() == given.argument_count
                        ? std::string(absl::StripAsciiWhitespace(names[i]))
                        : absl::StrCat("argument ", i + 1);
    }
    if (absl::StrContains(absl::AsciiStrToLower(tensor.name), "workspace")) {
      tensor.role = DeviceTensor::Role::kScratch;
      launch.workspace = start;
    }
    tensor.starts_written =
        std::any_of(start, start + size, [](std::byte byte) { return byte != kFreshByte; });
    launch.memory.push_back(std::move(tensor));
  }
}

void Run(const abi::CpuLaunch& given) {
  if (given.blocks < 1 || given.blocks > kMostBlocks) {
    Exit(absl::StrCat("ICPU_RUN_KF has ", given.blocks, " blocks, and takes from 1 to ",
                      kMostBlocks));
  }
  int errors = 0;
  KernelLaunch launch{.kernel = given.kernel,
                      .arguments = given.arguments,
                      .name = given.name,
                      .soc = &DefaultSoc(),
                      .blocks = static_cast<int>(given.blocks),
                      .tiling_key = given.tiling_key,
                      .addresses = DeviceHeap::Get().addresses(),
                      .has_auto_sync = given.has_auto_sync};
  // GetSysWorkSpacePtr is never null.
  launch.workspace = static_cast<std::byte*>(DeviceHeap::Get().Allocate(0));
  DeviceHeap::Get().Free(launch.workspace);
  AddTensors(given, launch);
  if (!Variable("OPKILN_SOC").empty())
    launch.soc = OrExit("OPKILN_SOC", FindSoc(Variable("OPKILN_SOC")));
  for (const absl::string_view kind :
       absl::StrSplit(Variable("OPKILN_ALLOW"), ',', absl::SkipWhitespace())) {
    launch.allowed.set(static_cast<size_t>(OrExit("OPKILN_ALLOW", ParseFindingKind(kind))));
  }
  const auto say = [](const std::string& text) {
    std::fflush(stdout);
    std::cerr << "opkiln: " << text << '\n';
  };
  launch.on_finding = [&](const Finding& finding) {
    errors += finding.is_warning() ? 0 : 1;
    say(finding.ToString());
  };
  launch.on_crash = say;
  if (const absl::Status status = RunKernel(launch).status(); !status.ok()) {
    say(std::string(status.message()));
    ++errors;
  }
  if (errors > 0)
    Exit(absl::StrCat(given.name, " has ", errors, errors == 1 ? " mistake" : " mistakes"));
}

}  // namespace
}  // namespace opkiln::sim

namespace opkiln_ascendc {

void* AllocateOnCpu(size_t bytes) {
  return opkiln::sim::DeviceHeap::Get().Allocate(static_cast<int64_t>(bytes));
}

void FreeOnCpu(void* address) {
  if (address != nullptr) opkiln::sim::DeviceHeap::Get().Free(address);
}

void RunOnCpu(const CpuLaunch& launch) { opkiln::sim::Run(launch); }

}  // namespace opkiln_ascendc
