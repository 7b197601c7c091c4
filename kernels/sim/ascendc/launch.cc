#include "kernels/sim/ascendc/launch.h"

#include <cstring>

#include "kernels/sim/ascendc/transfers.h"
#include "kernels/sim/ascendc/vector_calls.h"
#include "kernels/sim/chip.h"
#include "kernels/sim/queues.h"
#include "kernels/tensor/status.h"

namespace opkiln::sim {
namespace {

// Messages go to clients, who have no use for the folders of whoever built the plugin.
Site WithoutFolder(abi::Site site) {
  const char* const slash = std::strrchr(site.file, '/');
  return {slash != nullptr ? slash + 1 : site.file, site.line};
}

// What the plugin's calls act on, while one block runs.
struct Block {
  // Only when there are several does the core matter.
  absl::Status OnThisCore(const absl::Status& mistake) const {
    if (mistake.ok() || core.blocks() == 1) return mistake;
    return Mistake({}, mistake.message(), " (core ", core.block(), " of ", core.blocks(), ")");
  }

  void Check(const absl::Status& status) const {
    if (!status.ok()) launch.stop(OnThisCore(status));
  }
  template <typename T>
  T Check(absl::StatusOr<T> result) const {
    Check(result.status());
    return *std::move(result);
  }

  TQue& Queue(int32_t id) {
    if (id < reset_queues || id >= std::ssize(queues)) {
      Check(Mistake(core.site(), "this TQue has no buffers: call InitBuffer for it first"));
    }
    return queues[id];
  }

  absl::Status CheckAllFreed() const {
    for (size_t i = reset_queues; i < queues.size(); ++i)
      RETURN_IF_ERROR(queues[i].CheckAllFreed());
    return absl::OkStatus();
  }

  void ResetPipe() {
    Check(CheckAllFreed());
    reset_queues = static_cast<int32_t>(queues.size());
    core.Barrier();
    core.buffer().Clear();
  }

  const KernelLaunch& launch;
  Core& core;
  DeviceMemory& memory;
  Transfers transfers{core, memory};
  std::vector<TQue> queues;
  // The number of leading queues that were made before the TPipe's last reset.
  int32_t reset_queues = 0;
};

Block* running = nullptr;

Block& At(abi::Site site) {
  running->core.set_site(WithoutFolder(site));
  running->launch.on_call(running->core.site(), running->core.block());
  return *running;
}

// Adapts a member of Transfers.
template <typename... Arguments>
struct Transfer {
  template <absl::Status (Transfers::*kMove)(Arguments...)>
  static void Call(abi::Site site, std::remove_cvref_t<Arguments>... arguments) {
    Block& block = At(site);
    block.Check((block.transfers.*kMove)(arguments...));
  }
};

constexpr abi::Host kHost{
    .init_queue =
        [](abi::Site site, int32_t buffers, int64_t bytes, int32_t depth) {
          Block& block = At(site);
          block.queues.push_back(block.Check(TPipe(block.core).InitQueue(buffers, bytes, depth)));
          return static_cast<int32_t>(block.queues.size() - 1);
        },
    .init_buffer =
        [](abi::Site site, int64_t bytes) {
          return PlaceOf(running->Check(TPipe(At(site).core).InitBuffer(bytes)).Get());
        },
    .reset_pipe = [] { running->ResetPipe(); },
    .alloc_tensor =
        [](abi::Site site, int32_t queue) {
          return PlaceOf(running->Check(At(site).Queue(queue).AllocTensor()));
        },
    .enqueue =
        [](abi::Site site, int32_t queue, abi::Local tensor) {
          running->Check(At(site).Queue(queue).EnQue(TensorAt(tensor, tensor.bytes)));
        },
    .dequeue = [](abi::Site site,
                  int32_t queue) { return PlaceOf(running->Check(At(site).Queue(queue).DeQue())); },
    .free_tensor =
        [](abi::Site site, int32_t queue, abi::Local tensor) {
          running->Check(At(site).Queue(queue).FreeTensor(TensorAt(tensor, tensor.bytes)));
        },
    .queued_tensors =
        [](abi::Site site, int32_t queue) {
          return static_cast<int32_t>(At(site).Queue(queue).queued());
        },
    .free_buffers = [](abi::Site site,
                       int32_t queue) { return At(site).Queue(queue).free_buffers(); },
    .set_global_buffer =
        [](abi::Site site, const void* base) {
          At(site).memory.NoteUse(WithoutFolder(site), base);
        },
    .get_local = Transfer<const abi::Local&, void*, int64_t>::Call<&Transfers::Get>,
    .set_local = Transfer<const abi::Local&, const void*, int64_t>::Call<&Transfers::Set>,
    .get_global = Transfer<const abi::Global&, void*, int64_t>::Call<&Transfers::Get>,
    .set_global = Transfer<const abi::Global&, const void*, int64_t>::Call<&Transfers::Set>,
    .copy = [](abi::Site site,
               const abi::Copy* copy) { running->Check(At(site).transfers.Copy(*copy)); },
    .set_atomic = Transfer<const char*, int32_t>::Call<&Transfers::SetAtomic>,
    .vector =
        [](abi::Site site, const abi::VectorCall* call) {
          running->Check(RunVectorCall(At(site).core, *call));
        },
    .barrier = [] { running->core.Barrier(); },
    .fail = [](abi::Site site,
               const char* message) { running->Check(Mistake(At(site).core.site(), message)); },
};

}  // namespace

absl::StatusOr<Profile> RunKernel(const KernelLaunch& launch) {
  DeviceMemory memory(launch.memory);
  std::vector<void*> addresses;
  addresses.reserve(launch.memory.size());
  for (const DeviceTensor& tensor : launch.memory) addresses.push_back(tensor.bytes.data());
  abi::Host host = kHost;
  host.block_count = launch.blocks;
  host.tiling_key = launch.tiling_key;
  Chip chip(*launch.soc, launch.trace);
  RETURN_IF_ERROR(chip.Launch(launch.name, launch.blocks, [&](Core& core) {
    Block block{launch, core, memory};
    running = &block;
    host.block_index = core.block();
    At(launch.kernel->entry);
    launch.kernel->run(&host, addresses.data(), launch.scalars);
    running = nullptr;
    return block.OnThisCore(block.CheckAllFreed());
  }));
  RETURN_IF_ERROR(memory.CheckOutputsWritten(WithoutFolder(launch.kernel->entry)));
  return chip.Finish();
}

}  // namespace opkiln::sim
