#include "service/plugin/plugin.h"

#include <algorithm>
#include <atomic>
#include <deque>

#include "kernels/tensor/status.h"
#include "service/plugin/kernel_call.h"
#include "service/plugin/package.h"
#include "service/plugin/tiling_call.h"

namespace opkiln {
namespace {

using plugin::Binding;
using plugin::MemoryFile;
using plugin::Spec;
using plugin::WorkerPool;

// The inputs, and then every output of the kernel, even those that the call does not ask for.
BufferAssignment BuffersOf(const Binding& binding, const PlanRequest& request) {
  BufferAssignment memory{.inputs = static_cast<int>(request.inputs.size())};
  for (const auto& input : request.inputs)
    memory.buffers.push_back({input ? input->desc.bytes() : 0});
  for (const TensorDesc& output : binding.outputs) {
    memory.outputs.push_back({output, static_cast<int>(memory.buffers.size())});
    memory.buffers.push_back({output.bytes()});
  }
  if (request.outputs > 0) memory.outputs.resize(request.outputs);
  return memory;
}

int64_t NextSerial() {
  static std::atomic<int64_t> plugins = 0;
  return ++plugins;
}

// Runs the kernel in a worker process.
class PluginStep final : public Step {
 public:
  // That process has the workspace, and its own copy of the tensors.
  PluginStep(const Spec& spec, Binding binding, const WorkerPool& workers, Duration timeout,
             const BufferAssignment& memory)
      : Step({.scratch_bytes = memory.DeviceBytes() + binding.workspace_bytes, .simulates = true}),
        spec_(spec),
        binding_(std::move(binding)),
        workers_(workers),
        timeout_(timeout),
        inputs_(memory.inputs) {}

  absl::Status Run(const Context& context, int64_t /*begin*/, int64_t /*end*/) const override {
    ASSIGN_OR_RETURN(
        sim::Profile profile,
        plugin::RunKernel({spec_, binding_, context.buffers.first(inputs_),
                           context.buffers.subspan(inputs_), context.trace},
                          workers_, timeout_, [&] { return context.cancelled.load(); }));
    if (context.profile != nullptr) *context.profile = std::move(profile);
    return absl::OkStatus();
  }

 private:
  const Spec& spec_;
  const Binding binding_;
  const WorkerPool& workers_;
  const Duration timeout_;
  const size_t inputs_;
};

}  // namespace

struct Plugin::Parts {
  Spec spec;
  // For each library of the package. They hold copies, so that building a plugin again leaves a
  // running server as it is.
  std::deque<WorkerPool> workers;
  Duration timeout;
};

absl::StatusOr<std::unique_ptr<Plugin>> Plugin::Load(const std::string& path, Duration timeout) {
  ASSIGN_OR_RETURN(const std::string bytes, plugin::ReadWholeFile(path));
  ASSIGN_OR_RETURN(const plugin::Package package, plugin::Package::Parse(bytes));
  auto parts = std::make_unique<Parts>(Parts{.timeout = timeout});
  ASSIGN_OR_RETURN(parts->spec, Spec::Parse(package.spec));
  if (package.libraries.size() != parts->spec.variants() + (parts->spec.has_host_code ? 1 : 0)) {
    return InvalidArgument("it lacks the code for some dtypes; build it again");
  }
  for (const std::string& library : package.libraries) {
    ASSIGN_OR_RETURN(const MemoryFile file, MemoryFile::Create(std::ssize(library)));
    RETURN_IF_ERROR(file.Write(0, library.data(), std::ssize(library)));
    parts->workers.emplace_back(file);
  }
  return std::unique_ptr<Plugin>(new Plugin(std::move(parts)));
}

Plugin::Plugin(std::unique_ptr<const Parts> parts)
    : parts_(std::move(parts)), serial_(NextSerial()) {
  const Spec& spec = parts_->spec;
  op_ = {.name = spec.name,
         .summary = spec.summary,
         .required_outputs = static_cast<int>(spec.outputs.size())};
  for (const Spec::Tensor& input : spec.inputs) {
    InputDef def{input.name, {}};
    for (const DType dtype : input.dtypes) def.dtypes = def.dtypes | DTypeSet{dtype};
    if (input.dtypes != spec.inputs.front().dtypes) def.role = InputRole::kSeparate;
    if (input.is_optional) def.presence = Presence::kOptional;
    op_.inputs.push_back(def);
  }
  for (const Spec::Tensor& output : spec.outputs) op_.outputs.emplace_back(output.name);
  for (const Spec::Attribute& attribute : spec.attributes) {
    op_.attributes.push_back(attribute.definition());
  }
}

Plugin::~Plugin() = default;

DType Plugin::OutputDType(size_t output, DType dtype) const {
  const Spec& spec = parts_->spec;
  for (size_t variant = 0; !spec.inputs.empty() && variant < spec.variants(); ++variant) {
    if (spec.inputs.front().dtypes[variant] == dtype) return spec.outputs[output].dtypes[variant];
  }
  return spec.outputs[output].dtypes.front();
}

absl::StatusOr<Executable> Plugin::MakeExecutable(const PlanRequest& request,
                                                  const PlanOptions& options) const {
  const Spec& spec = parts_->spec;
  const auto tile = [&](Binding& binding, const std::vector<bool>& is_open) {
    return plugin::RunHostCode(spec, binding, is_open, parts_->workers.back(), parts_->timeout,
                               [&] { return options.keep_going && !options.keep_going(0); });
  };
  ASSIGN_OR_RETURN(Binding binding, Binding::Create(spec, request, tile));
  if (options.listings) options.listings->push_back({"Launch of " + spec.entry, binding.text});
  const auto memory = std::make_shared<const BufferAssignment>(BuffersOf(binding, request));
  Executable executable{.memory = memory,
                        .host_bytes = memory->HostBytes() + int64_t{sizeof(PluginStep)} +
                                      std::ssize(binding.text) + std::ssize(binding.tiling) +
                                      std::ssize(binding.printed)};
  const WorkerPool& workers = parts_->workers[binding.variant];
  executable.steps.push_back(
      std::make_unique<PluginStep>(spec, std::move(binding), workers, parts_->timeout, *memory));
  return executable;
}

}  // namespace opkiln
