// A worker that runs opkiln's compiled kernels as a library would, with no server around them.
//
//   opkiln_kernel ISA THREADS
//
// An empty ISA is the widest. With 0 threads the kernels run on this one, and otherwise on the
// server's own workers.

#include <future>
#include <iostream>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "bench/native/worker.h"
#include "kernels/compiler.h"
#include "kernels/jit/jit.h"
#include "kernels/tensor/layout.h"
#include "kernels/tensor/status.h"
#include "service/exec/batching.h"
#include "service/models/link.h"

namespace opkiln::bench {
namespace {

absl::StatusOr<LinkedGraph> LinkChain(const Job& job) {
  GraphSpec spec;
  for (size_t i = 0; i < job.inputs.size(); ++i) {
    spec.inputs.push_back({.name = absl::StrCat("x", i)});
  }
  for (const Step& step : job.steps) {
    spec.nodes.push_back(
        {.name = step.name, .op = step.op, .inputs = step.inputs, .attributes = step.attrs});
  }
  spec.outputs.push_back({"y"});
  return Link(std::move(spec));
}

absl::StatusOr<Executable> Compile(const Job& job, absl::string_view isa_name) {
  ASSIGN_OR_RETURN(const Isa isa, ChooseIsa(isa_name));
  PlanRequest request{.attributes = job.attrs, .multiplier = BestMultiplier(isa)};
  if (job.steps.empty()) {
    ASSIGN_OR_RETURN(request.op, FindOperator(job.op));
  } else {
    ASSIGN_OR_RETURN(const LinkedGraph chain, LinkChain(job));
    request.graph = chain.composite;
  }
  for (const Array& input : job.inputs) {
    request.inputs.emplace_back(Graph::Input{.desc = input.desc, .is_resident = input.is_weight});
  }
  // Images with one more axis than their weights are blocked.
  if (TensorDesc& x = request.inputs[0]->desc; job.op == "Conv" && x.shape.size() == 5) {
    const Shape original{x.shape[0], job.inputs[1].desc.shape[1], x.shape[2], x.shape[3]};
    ASSIGN_OR_RETURN(x, InFormat({x.dtype, original}, Format::kNc1hwc0));
  }
  ASSIGN_OR_RETURN(Executable executable, MakeExecutable(request));
  ASSIGN_OR_RETURN(const auto compiler, Jit::Create(isa));
  for (Executable::Symbol& symbol : executable.symbols) {
    ASSIGN_OR_RETURN(symbol.code, compiler->Compile(*symbol.routine));
  }
  return executable;
}

// One job makes all of the calls, as it would run the layers of a network. Weights are packed.
void RunOnWorkers(Workers& workers, const Executable& executable, absl::Span<const Buffer> buffers,
                  int calls) {
  std::vector<const opkiln::Step*> steps;
  for (int call = 0; call < calls; ++call) {
    for (const auto& step : executable.steps) {
      if (!step->traits().prepares) steps.push_back(step.get());
    }
  }
  auto step = steps.begin();
  const auto items = [&] {
    return BatchTiles((*step)->traits(), 0, (*step)->traits().tiles, workers.threads());
  };
  const auto ended = std::make_shared<std::promise<void>>();
  workers.Submit(
      {.items = items(),
       .run =
           [&](int64_t begin, int64_t end) {
             // The same tiles have run once without a fault.
             (*step)->Run({buffers}, begin, end).IgnoreError();
           },
       .next = [&] { return ++step < steps.end() ? std::optional(items()) : std::nullopt; },
       .done = [ended] { ended->set_value(); }});
  ended->get_future().wait();
}

absl::StatusOr<Runner> Prepare(const Job& job, absl::string_view isa_name, Workers& workers) {
  ASSIGN_OR_RETURN(Executable compiled, Compile(job, isa_name));
  const auto executable = std::make_shared<const Executable>(std::move(compiled));
  std::vector<Buffer> buffers;
  buffers.reserve(executable->memory->buffers.size());
  for (const Array& input : job.inputs) buffers.push_back(input.data);
  AddBuffers(*executable->memory, buffers, AllocateWarm);
  buffers[executable->memory->outputs.front().buffer] = job.output.data;
  if (workers.threads() == 0) return [executable, buffers] { return executable->Run(buffers); };
  RETURN_IF_ERROR(executable->Run(buffers));
  std::fill_n(job.output.data.data(), job.output.data.size(), std::byte{});
  return [executable, buffers, &workers, &job] {
    RunOnWorkers(workers, *executable, buffers, job.calls);
    return absl::OkStatus();
  };
}

}  // namespace
}  // namespace opkiln::bench

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: opkiln_kernel ISA THREADS\n";
    return 2;
  }
  opkiln::Workers workers(std::stoi(argv[2]));
  return opkiln::bench::ServeDriver(
      [&](const opkiln::bench::Job& job) { return opkiln::bench::Prepare(job, argv[1], workers); });
}
