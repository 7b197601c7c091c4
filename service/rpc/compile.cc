// The Compile RPC: warms the cache for a call, and explains it.
#include "kernels/explain/graphviz.h"
#include "service/exec/resolve.h"
#include "service/rpc/call_messages.h"
#include "service/rpc/kiln_service.h"

namespace opkiln::rpc {
namespace {

using WantedCheck = absl::FunctionRef<absl::Status()>;

// Plans on this thread, and leaves the cache as it is.
absl::StatusOr<Executable> PlanAside(const ResolvedCall& call, WantedCheck check_wanted,
                                     std::vector<Listing>* listings = nullptr) {
  absl::Status wanted;
  const auto keep_going = [&](int64_t /*work*/) { return (wanted = check_wanted()).ok(); };
  absl::StatusOr<Executable> executable = call.planner(call.request, {listings, keep_going});
  RETURN_IF_ERROR(wanted);
  return executable;
}

absl::Status AddAssembly(const PlanRequest& request, const Executable& executable, Isa isa,
                         WantedCheck check_wanted, std::vector<Listing>& listings) {
  if (request.engine == Engine::kSim) {
    listings.push_back({"Assembly", "none: only the jit engine makes machine code\n"});
    return absl::OkStatus();
  }
  for (const KernelSummary& kernel : executable.Kernels()) {
    for (const Routine* routine : kernel.routines) {
      RETURN_IF_ERROR(check_wanted());
      ASSIGN_OR_RETURN(std::string text, Assemble(*routine, isa));
      listings.push_back({"Assembly", std::move(text)});
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status KilnService::Compile(const RequestInfo& info, v1::CompileRequest& request,
                                  v1::CompileResponse& response) {
  CallSpec spec{.caller = info.caller};
  RETURN_IF_ERROR(DecodeCall(core_.catalogue(), *request.mutable_call(), spec));
  const Time start = Clock::now();
  // Nobody gains from warming a server that is stopping.
  const auto check_wanted = [&] {
    return info.is_cancelled() ? absl::CancelledError("the client went away")
                               : core_.CheckServing();
  };
  RETURN_IF_ERROR(check_wanted());
  ASSIGN_OR_RETURN(const ResolvedCall call, Resolve(core_, spec));
  KernelCache::Found found{.outcome = CacheOutcome::kPlan};
  if (request.plan_only()) {
    ASSIGN_OR_RETURN(Executable planned, PlanAside(call, check_wanted));
    found.executable = std::make_shared<const Executable>(std::move(planned));
  } else {
    ASSIGN_OR_RETURN(found, core_.cache().Await(call.request, call.planner, check_wanted));
  }

  const Executable& executable = *found.executable;
  CallStats stats{.cache = found.outcome, .tiles = executable.tiles, .graph = call.request.graph};
  if (found.outcome != CacheOutcome::kPlan) stats.compile = Clock::now() - start;
  EncodeStats(stats, *response.mutable_stats());
  if (request.plan_only()) response.mutable_stats()->clear_cache();
  response.mutable_stats()->set_soc(std::string(call.request.soc->name));
  DescribeOutputs(executable.memory->outputs, {}, *response.mutable_outputs());
  response.set_memory_bytes(executable.DeviceBytes(core_.workers().threads()));

  std::vector<Listing> listings;
  if (request.explain()) RETURN_IF_ERROR(PlanAside(call, check_wanted, &listings).status());
  if (request.explain() && call.request.graph) {
    listings.push_back({"Kernels", Print(MapKernels(call.request, executable))});
  }
  if (request.graphviz()) {
    if (core_.catalogue().plugins().PluginOrNull(spec.op) != nullptr) {
      return InvalidArgument("a plugin is one kernel, and has no drawing");
    }
    response.set_graphviz(PrintGraphviz(MapKernels(call.request, executable)));
  }
  if (request.assembly()) {
    RETURN_IF_ERROR(
        AddAssembly(call.request, executable, core_.cache().isa(), check_wanted, listings));
  }
  for (const Listing& listing : listings) {
    v1::Listing& message = *response.add_listings();
    message.set_title(listing.title);
    message.set_text(listing.text);
  }
  return absl::OkStatus();
}

}  // namespace opkiln::rpc
