#include "kernels/sim/ascendc/host_calls.h"

#include <cstdio>
#include <cstring>

#include "kernels/sim/ascendc/dump.h"
#include "kernels/sim/ascendc/lanes.h"
#include "kernels/sim/ascendc/matrices.h"
#include "kernels/sim/ascendc/scheduler.h"
#include "kernels/sim/ascendc/source_lines.h"
#include "kernels/sim/ascendc/transfers.h"
#include "kernels/sim/ascendc/vector_calls.h"

namespace opkiln::sim {
namespace {

// One call of the kernel, for as long as it lasts.
class HostCall {
 public:
  explicit HostCall(Site site = {}) { scheduler.Enter(site); }
  explicit HostCall(abi::Site site) : HostCall(WithoutFolder(site.file, site.line)) {}
  ~HostCall() { scheduler.Leave(); }

  void Check(const absl::Status& status) const { scheduler.Check(status); }
  template <typename T>
  T Check(absl::StatusOr<T> result) const {
    Check(result.status());
    return *std::move(result);
  }

  TQue& Queue(int32_t id) const {
    if (id < running.reset_queues || id >= std::ssize(running.queues)) {
      Check(Mistake(core.site(), "this TQue has no buffers: call InitBuffer for it first"));
    }
    return running.queues[id];
  }
  Route RouteOfStage(int32_t queue, abi::Position from, abi::Position to) const {
    return from == abi::Position::MAX ? Queue(queue).route() : RouteOf(core.soc(), from, to);
  }
  Pipe PipeOf(abi::PipeId pipe) const { return Check(sim::PipeOf(core.site(), pipe)); }
  Flags::Event EventOf(abi::PipeId from, abi::PipeId to) const {
    return {PipeOf(from), PipeOf(to)};
  }
  Space SpaceAt(abi::Position position) const { return Check(SpaceOf(core.site(), position)); }

  Scheduler& scheduler = Scheduler::current();
  Scheduler::Running& running = scheduler.running();
  CoreState& state = running.state;
  Core& core = state.core;
};

// Makes a function of the table from a lambda that takes the call in place of its site.
template <typename Lambda>
constexpr auto AtSite(Lambda /*lambda*/) {
  return [](abi::Site site, auto... arguments) { return Lambda()(HostCall(site), arguments...); };
}

using Call = const HostCall&;

void AddBuffers(abi::Host& host) {
  host.init_queue = AtSite([](Call call, abi::Position from, abi::Position to, int32_t buffers,
                              int64_t bytes, int32_t depth) {
    const Space space =
        call.SpaceAt(to == abi::Position::GM || from == abi::Position::CO1 ? from : to);
    call.running.queues.push_back(call.Check(
        TQue::Create(call.core, space, RouteOf(call.core.soc(), from, to), buffers, bytes, depth)));
    return static_cast<int32_t>(call.running.queues.size() - 1);
  });
  host.init_buffer = AtSite([](Call call, abi::Position position, int64_t bytes) {
    return PlaceOf(call.Check(InitBuffer(call.core, call.SpaceAt(position), bytes)));
  });
  host.whole_memory = AtSite([](Call call, abi::Position position) {
    return abi::Local{static_cast<int32_t>(call.SpaceAt(position))};
  });
  host.address_of = AtSite([](Call call, abi::Local place) -> void* {
    return call.core.memory().data(
        call.Check(call.core.Locate("GetPhyAddr", "takes", TensorAt(place, 0))).begin);
  });
  host.block_bytes_at = AtSite([](Call call, abi::Local place) {
    const Space space = SpaceOf(call.core, place);
    return (space == Space::kL0A || space == Space::kL0B ? 16 : 1) * kBlockBytes;
  });
  host.reset_pipe = [] { HostCall().scheduler.ResetPipe(); };
  host.alloc_tensor = AtSite([](Call call, int32_t queue) {
    return PlaceOf(call.Check(call.Queue(queue).AllocTensor()));
  });
  host.enqueue =
      AtSite([](Call call, int32_t queue, abi::Local tensor, abi::Position from, abi::Position to) {
        call.Check(call.Queue(queue).EnQue(TensorAt(tensor, tensor.bytes),
                                           call.RouteOfStage(queue, from, to).producer));
      });
  host.dequeue = AtSite([](Call call, int32_t queue, abi::Position from, abi::Position to) {
    return PlaceOf(
        call.Check(call.Queue(queue).DeQue(call.RouteOfStage(queue, from, to).consumer)));
  });
  host.free_tensor = AtSite([](Call call, int32_t queue, abi::Local tensor) {
    call.Check(call.Queue(queue).FreeTensor(TensorAt(tensor, tensor.bytes)));
  });
  host.queued_tensors = AtSite(
      [](Call call, int32_t queue) { return static_cast<int32_t>(call.Queue(queue).queued()); });
  host.free_buffers =
      AtSite([](Call call, int32_t queue) { return call.Queue(queue).free_buffers(); });
}

void AddSignals(abi::Host& host) {
  host.set_flag = AtSite([](Call call, abi::PipeId from, abi::PipeId to, int32_t id) {
    call.running.flags.Set(call.EventOf(from, to), id);
  });
  host.wait_flag = AtSite([](Call call, abi::PipeId from, abi::PipeId to, int32_t id) {
    call.running.flags.Wait(call.EventOf(from, to), id);
  });
  host.take_event_id = AtSite([](Call call, abi::PipeId from, abi::PipeId to, bool keeps) {
    return call.running.flags.TakeId(call.EventOf(from, to), keeps);
  });
  host.release_event_id = AtSite([](Call call, abi::PipeId from, abi::PipeId to, int32_t id) {
    call.running.flags.ReleaseId(call.EventOf(from, to), id);
  });
  host.barrier = AtSite([](Call call, const char* name, abi::PipeId pipe) {
    pipe == abi::PIPE_ALL ? call.core.Drain(name)
                          : call.core.Order(name, call.PipeOf(pipe), call.PipeOf(pipe));
  });
  host.sync_all = AtSite([](Call call, bool vector_only, int32_t cores) {
    call.Check(call.scheduler.rendezvous().SyncAll(call.core, vector_only, cores));
  });
  host.set_core_flag = AtSite([](Call call, abi::Global flags, int32_t block, int32_t id) {
    call.scheduler.rendezvous().SetCoreFlag(call.core, flags, block, id);
  });
  host.wait_core_flag = AtSite([](Call call, abi::Global flags, int32_t block, int32_t id) {
    call.scheduler.rendezvous().WaitCoreFlag(call.core, flags, block, id);
  });
  host.set_cross_core_flag = AtSite([](Call call, int32_t mode, abi::PipeId pipe, int32_t id) {
    call.Check(
        call.scheduler.rendezvous().SetCrossCoreFlag(call.core, mode, call.PipeOf(pipe), id));
  });
  host.wait_cross_core_flag = AtSite(
      [](Call call, int32_t id) { call.scheduler.rendezvous().WaitCrossCoreFlag(call.core, id); });
}

void TouchThroughPointer(const void* code, const void* address, size_t size, bool stores) {
  constexpr const char* kPointer = "a pointer";
  // The simulator's own memcpy may come here too.
  if (!Scheduler::current().is_in_kernel() || size == 0) return;
  const HostCall call(LineOfCall(code));
  const auto bytes = static_cast<int64_t>(size);
  const int64_t offset =
      reinterpret_cast<intptr_t>(address) - static_cast<intptr_t>(call.running.self.local_begin);
  abi::Place place = abi::Global{address};
  if (offset >= 0 && offset < call.core.soc().unified_buffer_bytes) {
    place = abi::Local{static_cast<int32_t>(Space::kUnified), 0, offset};
  } else if (const auto found = call.Check(
                 call.state.device.Find(call.core.site(), kPointer, place.global, bytes));
             !call.state.device.Contains(found)) {
    call.Check(Mistake(call.core.site(), kPointer,
                       call.state.device.OutOfRange(stores ? "writes" : "reads", found)));
  }
  if (stores) {
    // The kernel makes the store itself, right after this.
    call.Check(StoreScalar(call.state, kPointer, place, address, bytes));
  } else if (const Mark mark =
                 call.Check(LoadScalar(call.state, kPointer, place, bytes)).WorstOf(0, bytes);
             mark != kWritten) {
    call.core.findings().Confirm(mark, kPointer, call.core.site());
  }
}

void AddScalars(abi::Host& host) {
  host.set_global_buffer = AtSite(
      [](Call call, const void* base) { call.state.device.NoteUse(call.core.site(), base); });
  host.get_value = AtSite([](Call call, const char* name, const abi::Place* place, void* value,
                             int64_t bytes) -> int32_t {
    const Data data = call.Check(LoadScalar(call.state, name, *place, bytes));
    std::memcpy(value, data.data(), bytes);
    return data.WorstOf(0, bytes) - kWritten;
  });
  host.use_value = AtSite([](Call call, const char* name, int32_t doubt) {
    call.core.findings().Confirm(static_cast<Mark>(kWritten + doubt), name, call.core.site());
  });
  host.set_value = AtSite([](Call call, const abi::Place* place, const void* value, int64_t bytes) {
    call.Check(StoreScalar(call.state, "SetValue", *place, value, bytes));
  });
  host.touch = TouchThroughPointer;
  host.clean_cache = AtSite([](Call call, abi::Global line) {
    DeviceMemory& device = call.state.device;
    if (line.base == nullptr) {
      device.CleanCache(call.core.id(), /*keeps_stores=*/false);
      return;
    }
    device.CleanCacheLine(
        call.core.id(),
        call.Check(device.Find(call.core.site(), "DataCacheCleanAndInvalid", line, 1)));
  });
}

void AddInstructions(abi::Host& host) {
  host.copy =
      AtSite([](Call call, const abi::Copy* copy) { call.Check(RunCopy(call.state, *copy)); });
  host.fill = AtSite([](Call call, const char* name, const abi::Place* place, const void* value,
                        int64_t element_bytes, int64_t count) {
    call.Check(RunFill(call.state, name, *place, value, element_bytes, count));
  });
  host.copy_matrix = AtSite(
      [](Call call, const abi::MatrixCopy* copy) { call.Check(RunMatrixCopy(call.state, *copy)); });
  host.multiply = AtSite(
      [](Call call, const abi::Product* product) { call.Check(RunProduct(call.state, *product)); });
  host.set_atomic = AtSite([](Call call, const char* combiner, int32_t dtype) {
    call.Check(SetAtomic(call.state, combiner, dtype));
  });
  host.vector = AtSite([](Call call, const abi::VectorCall* vector) {
    return call.Check(RunVectorCall(call.state, *vector));
  });
  host.set_mask = [](const abi::Extent* mask) {
    TakeMask({mask->count, true, 0, mask->lane_bits}, HostCall().state.mask);
  };
  host.set_mask_counts = [](bool counts) { HostCall().state.mask.counts = counts; };
}

}  // namespace

abi::Host HostCalls() {
  abi::Host host{};
  host.declare_task = [](abi::Task task, bool is_for_key) {
    HostCall().scheduler.Declare({task, is_for_key, true});
  };
  AddBuffers(host);
  AddSignals(host);
  AddScalars(host);
  AddInstructions(host);
  host.dump =
      AtSite([](Call call, const abi::Place* place, int32_t dtype, int64_t count, int64_t label) {
        std::fputs(call.Check(Dump(call.state, *place, dtype, count, label)).c_str(), stdout);
      });
  host.fail = AtSite(
      [](Call call, const char* message) { call.Check(Mistake(call.core.site(), message)); });
  return host;
}

}  // namespace opkiln::sim
