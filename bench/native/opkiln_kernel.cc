// A worker that runs opkiln's compiled kernels on its own thread, with no server around them.
//
//   opkiln_kernel [ISA]

#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "bench/native/worker.h"
#include "kernels/compiler.h"
#include "kernels/executable.h"
#include "kernels/jit/jit.h"
#include "kernels/tensor/status.h"
#include "service/graphs/link.h"

namespace opkiln::bench {
namespace {

absl::StatusOr<LinkedGraph> LinkChain(const Job& job) {
  GraphSpec spec;
  for (size_t i = 0; i < job.inputs.size(); ++i) {
    spec.inputs.push_back({.name = absl::StrCat("x", i)});
  }
  for (const Step& step : job.steps) {
    spec.nodes.push_back({.name = step.name, .op = step.op, .inputs = step.inputs});
  }
  spec.outputs.push_back({"y"});
  return Link(std::move(spec));
}

absl::StatusOr<Executable> Compile(const Job& job, absl::string_view isa_name) {
  PlanRequest request{.attributes = job.attrs};
  if (job.steps.empty()) {
    ASSIGN_OR_RETURN(request.op, FindOperator(job.op));
  } else {
    ASSIGN_OR_RETURN(const LinkedGraph chain, LinkChain(job));
    request.graph = chain.composite;
  }
  for (const Array& input : job.inputs) request.inputs.emplace_back(Graph::Input{input.desc});
  ASSIGN_OR_RETURN(Plan plan, MakePlan(request));

  ASSIGN_OR_RETURN(const Isa isa, ChooseIsa(isa_name));
  ASSIGN_OR_RETURN(const auto jit, Jit::Create(isa));
  Executable executable{.plan = std::make_shared<Plan>(std::move(plan))};
  for (const Launch& launch : executable.plan->launches) {
    ASSIGN_OR_RETURN(executable.code.emplace_back(), jit->Compile(launch.routine));
  }
  return executable;
}

absl::StatusOr<Runner> Prepare(const Job& job, absl::string_view isa_name) {
  ASSIGN_OR_RETURN(const Executable executable, Compile(job, isa_name));
  std::vector<Buffer> buffers;
  buffers.reserve(executable.plan->buffers.size());
  for (const Array& input : job.inputs) buffers.push_back(input.data);
  AddBuffers(*executable.plan, buffers, AllocateWarm);
  buffers[executable.plan->outputs.front().buffer] = job.output.data;
  return [executable, buffers] { return executable.Run(buffers); };
}

}  // namespace
}  // namespace opkiln::bench

int main(int argc, char** argv) {
  return opkiln::bench::ServeDriver([&](const opkiln::bench::Job& job) {
    return opkiln::bench::Prepare(job, argc > 1 ? argv[1] : "");
  });
}
