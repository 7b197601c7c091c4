#include "clients/cpp/messages.h"

#include <algorithm>
#include <utility>

#include "clients/cpp/encoded_graph.h"
#include "clients/cpp/input_entries.h"
#include "google/protobuf/wire_format_lite.h"
#include "kernels/tensor/status.h"
#include "proto/convert.h"
#include "proto/frame.h"

namespace opkiln::inline client {
namespace {

using Seconds = std::chrono::duration<double>;

// An index past those of any call's output buffers.
constexpr size_t kNoBuffer = SIZE_MAX;

int64_t Signed(uint64_t count) { return static_cast<int64_t>(count); }

void EncodeInput(const InputEntry& entry, v1::Tensor& message) {
  if (entry.tensor == nullptr) return;
  const Tensor& input = *entry.tensor;
  if (input.kind == Tensor::Kind::kSequence) {
    message.set_sequence_length(input.items.size());
  } else if (!input.handle.empty()) {
    message.set_handle(input.handle);
  } else {
    wire::EncodeDesc(input.desc, message);
    if (entry.bytes > 0 && !entry.is_large) message.set_data(input.data.data(), entry.bytes);
  }
}

// As for an empty optional, or an output of Compile that only a run can describe.
bool IsBlank(const v1::Tensor& message) {
  return message.dtype().empty() && message.ByteSizeLong() == 0;
}

absl::StatusOr<TensorDesc> DecodeOutputDesc(const v1::Tensor& output) {
  absl::StatusOr<TensorDesc> desc = wire::DecodeDesc(output);
  if (!desc.ok()) return BadAnswer(desc.status().message());
  return desc;
}

absl::StatusOr<Tensor> MakeOutput(const Call& call, size_t index, const v1::Tensor& message,
                                  Allocator allocate) {
  ASSIGN_OR_RETURN(TensorDesc desc, DecodeOutputDesc(message));
  if (message.handle().empty() == call.keep) {
    return BadAnswer(call.keep ? "a kept output has no handle" : "it kept an output unasked");
  }
  if (call.keep) return Tensor{.desc = std::move(desc), .handle = message.handle()};
  if (index >= call.output_buffers.size() || call.output_buffers[index].size() == 0) {
    return allocate(std::move(desc));
  }
  const Buffer& buffer = call.output_buffers[index];
  if (buffer.size() < desc.bytes()) {
    if (call.may_outgrow_buffers) return allocate(std::move(desc));
    return InvalidArgument("output ", index, ": ", ToString(desc), " takes ", desc.bytes(),
                           " bytes, but its buffer has ", buffer.size());
  }
  return Tensor{.desc = desc, .data = buffer.Slice(0, desc.bytes())};
}

ArgumentInfo DecodeArgument(const v1::ArgumentInfo& info) {
  return {.name = info.name(),
          .dtypes = {info.dtypes().begin(), info.dtypes().end()},
          .optional = info.optional(),
          .variadic = info.variadic(),
          .decides_shape = info.decides_shape(),
          .own_dtype = info.own_dtype(),
          .attribute = info.attribute(),
          .sequence = info.sequence()};
}

DeviceStatus DecodeDevice(const v1::DeviceStatus& device) {
  return {.name = device.name(),
          .soc = device.soc(),
          .vector_cores = device.vector_cores(),
          .unified_buffer_bytes = Signed(device.unified_buffer_bytes()),
          .capacity_bytes = Signed(device.capacity_bytes()),
          .used_bytes = Signed(device.used_bytes()),
          .resident_bytes = Signed(device.resident_bytes()),
          .peak_bytes = Signed(device.peak_bytes()),
          .queue_depth = device.queue_depth(),
          .busy_time = Seconds(device.busy_seconds())};
}

CacheStatus DecodeCache(const v1::CacheStatus& cache) {
  return {.level = cache.level(),
          .entries = Signed(cache.entries()),
          .bytes = Signed(cache.bytes()),
          .capacity_bytes = Signed(cache.capacity_bytes()),
          .hits = Signed(cache.hits()),
          .misses = Signed(cache.misses()),
          .evictions = Signed(cache.evictions())};
}

Profile DecodeProfile(const v1::Profile& message) {
  Profile profile{
      .cores = message.cores(),
      .buffer_peak_bytes = Signed(message.buffer_peak_bytes()),
      .buffer_capacity_bytes = Signed(message.buffer_capacity_bytes()),
      .limiting_pipe = message.limiting_pipe(),
      .scalar_fallbacks = {message.scalar_fallbacks().begin(), message.scalar_fallbacks().end()},
      .trace = message.trace(),
      .bytes_read = Signed(message.bytes_read()),
      .bytes_written = Signed(message.bytes_written()),
      .warnings = {message.warnings().begin(), message.warnings().end()},
      .printed = message.printed()};
  for (const v1::SourceLine& line : message.lines()) {
    profile.lines.push_back({line.file(), line.line(), Signed(line.instructions()),
                             Signed(line.busy_cycles()), Signed(line.waiting_cycles())});
  }
  for (const auto& [pipe, cycles] : message.busy_cycles())
    profile.busy_cycles[pipe] = Signed(cycles);
  return profile;
}

std::vector<KernelTime> DecodeKernels(const v1::Stats& stats) {
  std::vector<KernelTime> kernels;
  for (const v1::KernelTime& kernel : stats.kernels()) {
    kernels.push_back({{kernel.nodes().begin(), kernel.nodes().end()},
                       std::chrono::nanoseconds(kernel.execute_ns()),
                       Signed(kernel.tiles())});
  }
  return kernels;
}

template <typename Messages, typename Declared>
absl::Status DecodeDeclared(const Messages& messages, std::vector<Declared>& list) {
  for (const auto& message : messages) {
    Declared& declared = list.emplace_back(Declared{message.name()});
    declared.sequence = message.sequence();
    declared.optional = message.optional();
    if (message.has_shape()) declared.shape = wire::DecodePattern(message.shape());
    if (message.dtype().empty()) continue;
    const absl::StatusOr<DType> dtype = ParseDType(message.dtype());
    if (!dtype.ok()) return BadAnswer(dtype.status().message());
    declared.dtype = *dtype;
  }
  return absl::OkStatus();
}

void EncodeStep(const StateStep& step, v1::Step& message) {
  message.set_state(step.state);
  message.set_number(step.number);
  message.set_after(step.after);
  message.set_ttl_seconds(Seconds(step.ttl).count());
  for (const auto& [output, input] : step.carry) {
    v1::Carry& carry = *message.add_carry();
    carry.set_output(output);
    carry.set_input(input);
  }
}

}  // namespace

absl::Status CheckText(const std::string& text) {
  using google::protobuf::internal::WireFormatLite;
  const auto size = static_cast<int>(text.size());
  if (WireFormatLite::VerifyUtf8String(text.data(), size, WireFormatLite::SERIALIZE, "text")) {
    return absl::OkStatus();
  }
  return InvalidArgument(Quote(text), " is not UTF-8");
}

absl::Status CheckTexts(const Call& call) {
  if (call.step) {
    RETURN_IF_ERROR(CheckText(call.step->state));
    for (const auto& [output, input] : call.step->carry)
      RETURN_IF_ERROR(CheckText(absl::StrCat(output, " ", input)));
  }
  for (const std::string* text : {&call.op, &call.soc, &call.engine}) {
    RETURN_IF_ERROR(CheckText(*text));
  }
  for (const std::string& name : call.output_names) RETURN_IF_ERROR(CheckText(name));
  for (const InputEntry& entry : InputEntriesOf(call)) {
    if (entry.tensor != nullptr) RETURN_IF_ERROR(CheckText(entry.tensor->handle));
  }
  return CheckTexts(call.attrs);
}

absl::Status CheckTexts(const Attributes& attributes) {
  for (const auto& [name, value] : attributes) {
    RETURN_IF_ERROR(CheckText(name));
    if (const auto* text = std::get_if<std::string>(&value)) RETURN_IF_ERROR(CheckText(*text));
  }
  return absl::OkStatus();
}

int64_t InputBytes(const Call& call) {
  int64_t bytes = 0;
  for (const InputEntry& entry : InputEntriesOf(call)) bytes += entry.bytes;
  return bytes;
}

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message) {
  wire::MessageWriter writer;
  writer.AddFields(message);
  return std::move(writer).Finish();
}

void EncodeHeader(const Call& call, v1::ExecuteRequest& header) {
  header.set_op(call.op);
  if (call.graph) *header.mutable_graph() = call.graph->encoded().message();
  for (const InputEntry& entry : InputEntriesOf(call)) EncodeInput(entry, *header.add_inputs());
  for (const auto& [name, value] : call.attrs) {
    (*header.mutable_attrs())[name] = wire::EncodeAttribute(value);
  }
  if (!call.soc.empty()) header.set_soc(call.soc);
  if (!call.engine.empty()) header.set_engine(call.engine);
  if (call.out_dtype) header.set_out_dtype(std::string(Name(*call.out_dtype)));
  header.set_outputs(call.outputs);
  for (const std::string& name : call.output_names) header.add_output_names(name);
  header.set_keep(call.keep);
  header.set_trace(call.trace);
  header.set_time_kernels(call.time_kernels);
  if (call.exact) (*header.mutable_attrs())["exact"].set_i(1);
  if (call.step) EncodeStep(*call.step, *header.mutable_step());
  header.set_ttl_seconds(Seconds(call.ttl).count());
}

absl::Status BadAnswer(absl::string_view what) {
  return absl::InternalError(absl::StrCat("the server broke the protocol: ", what));
}

absl::StatusOr<std::vector<Tensor>> MakeOutputs(
    const Call& call, const google::protobuf::RepeatedPtrField<v1::Tensor>& messages,
    Allocator allocate) {
  if (messages.empty() && !call.step) return BadAnswer("a call ended without outputs");
  std::vector<Tensor> entries;
  entries.reserve(messages.size());
  size_t outputs = 0;
  for (auto message = messages.begin(); message != messages.end(); ++outputs) {
    const v1::Tensor& first = *message++;
    if (IsBlank(first)) {
      entries.push_back(Tensor::None());
    } else if (!first.has_sequence_length()) {
      ASSIGN_OR_RETURN(entries.emplace_back(), MakeOutput(call, outputs, first, allocate));
    } else if (std::cmp_greater(first.sequence_length(), messages.end() - message)) {
      return BadAnswer(absl::StrCat("output ", outputs, " is a sequence that lacks tensors"));
    } else {
      entries.push_back(Tensor::Sequence(std::vector<Tensor>(first.sequence_length())));
      for (uint32_t i = 0; i < first.sequence_length(); ++i) {
        ASSIGN_OR_RETURN(entries.emplace_back(), MakeOutput(call, kNoBuffer, *message++, allocate));
      }
    }
  }
  const size_t wanted = call.output_names.empty() ? call.outputs : call.output_names.size();
  if (wanted == 0 || outputs == wanted) return entries;
  return BadAnswer(absl::StrCat(outputs, " outputs came, not ", wanted));
}

std::vector<Tensor> NestOutputs(std::vector<Tensor> entries) {
  if (std::ranges::count(entries, Tensor::Kind::kSequence, &Tensor::kind) == 0) return entries;
  std::vector<Tensor> outputs;
  for (auto entry = entries.begin(); entry != entries.end();) {
    Tensor& output = outputs.emplace_back(std::move(*entry++));
    for (Tensor& item : output.items) item = std::move(*entry++);
    if (!output.items.empty()) output = Tensor::Sequence(std::move(output.items));
  }
  return outputs;
}

absl::StatusOr<Compilation> Decode(const v1::CompileResponse& response) {
  Compilation compilation{.stats = Decode(response.stats()),
                          .memory_bytes = Signed(response.memory_bytes()),
                          .graphviz = response.graphviz()};
  for (const v1::Tensor& output : response.outputs()) {
    TensorDesc& desc = compilation.outputs.emplace_back();
    compilation.is_known.push_back(!IsBlank(output));
    if (IsBlank(output)) continue;
    ASSIGN_OR_RETURN(desc, DecodeOutputDesc(output));
  }
  for (const v1::Listing& listing : response.listings()) {
    compilation.listings.push_back({listing.title(), listing.text()});
  }
  return compilation;
}

Stats Decode(const v1::Stats& stats) {
  return {
      .cache = stats.cache(),
      .device = stats.device(),
      .soc = stats.soc(),
      .tiles = Signed(stats.tiles()),
      .queue_time = std::chrono::nanoseconds(stats.queue_ns()),
      .compile_time = std::chrono::nanoseconds(stats.compile_ns()),
      .execute_time = std::chrono::nanoseconds(stats.execute_ns()),
      .cycles = Signed(stats.cycles()),
      .profile = stats.has_profile() ? std::optional(DecodeProfile(stats.profile())) : std::nullopt,
      .graph = stats.graph(),
      .kernels = DecodeKernels(stats),
      .state = stats.state(),
      .shared_products = Signed(stats.shared_products())};
}

absl::StatusOr<GraphInfo> Decode(const v1::GraphInfo& info) {
  GraphInfo graph{.hash = info.hash(),
                  .names = {info.names().begin(), info.names().end()},
                  .nodes = info.nodes(),
                  .bytes = Signed(info.bytes()),
                  .weights = info.weights(),
                  .weight_bytes = Signed(info.weight_bytes()),
                  .device = info.device(),
                  .read_only = info.read_only()};
  RETURN_IF_ERROR(DecodeDeclared(info.inputs(), graph.inputs));
  RETURN_IF_ERROR(DecodeDeclared(info.outputs(), graph.outputs));
  return graph;
}

OperatorInfo Decode(const v1::OperatorInfo& info) {
  OperatorInfo op{.name = info.name(), .family = info.family(), .summary = info.summary()};
  for (const auto& input : info.inputs()) op.inputs.push_back(DecodeArgument(input));
  for (const auto& output : info.outputs()) op.outputs.push_back(DecodeArgument(output));
  for (const auto& attr : info.attrs()) {
    op.attrs.push_back({.name = attr.name(),
                        .type = attr.type(),
                        .default_value = attr.default_value(),
                        .optional = attr.optional(),
                        .choices = {attr.choices().begin(), attr.choices().end()}});
  }
  return op;
}

ServerStatus Decode(const v1::GetStatusResponse& response) {
  ServerStatus status{.version = response.version(),
                      .replica = response.replica(),
                      .uptime = Seconds(response.uptime_seconds()),
                      .isa = response.isa(),
                      .threads = response.threads(),
                      .default_soc = response.default_soc(),
                      .compiles = Signed(response.compiles()),
                      .handles = Signed(response.handles())};
  for (const auto& device : response.devices()) status.devices.push_back(DecodeDevice(device));
  for (const auto& cache : response.caches()) status.caches.push_back(DecodeCache(cache));
  for (const auto& plan : response.plans()) {
    status.plans.push_back({plan.key(), Signed(plan.hits()), Signed(plan.bytes())});
  }
  for (const auto& model : response.models()) {
    status.models.push_back({model.name(), Signed(model.version()), model.state(),
                             model.is_default(), model.failure(), model.hash(),
                             Signed(model.weight_bytes()), Signed(model.calls()),
                             Seconds(model.call_seconds()), Signed(model.failed_calls())});
  }
  return status;
}

}  // namespace opkiln::inline client
