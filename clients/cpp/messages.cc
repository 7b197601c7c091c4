#include "clients/cpp/messages.h"

#include "clients/cpp/encoded_graph.h"
#include "google/protobuf/wire_format_lite.h"
#include "kernels/tensor/status.h"
#include "proto/convert.h"
#include "proto/frame.h"

namespace opkiln::inline client {
namespace {

using Seconds = std::chrono::duration<double>;

int64_t Signed(uint64_t count) { return static_cast<int64_t>(count); }

void EncodeInput(const Tensor& input, v1::Tensor& message) {
  if (!input.handle.empty()) {
    message.set_handle(input.handle);
    return;
  }
  wire::EncodeDesc(input.desc, message);
  if (input.data.size() > 0 && input.data.size() <= kLargestInputInHeader) {
    message.set_data(input.data.data(), input.data.size());
  }
}

absl::StatusOr<TensorDesc> DecodeOutputDesc(const v1::Tensor& output) {
  absl::StatusOr<TensorDesc> desc = wire::DecodeDesc(output);
  if (!desc.ok()) return BadAnswer(desc.status().message());
  return desc;
}

absl::StatusOr<Tensor> MakeOutput(const Call& call, size_t index, const v1::Tensor& message) {
  ASSIGN_OR_RETURN(TensorDesc desc, DecodeOutputDesc(message));
  if (message.handle().empty() == call.keep) {
    return BadAnswer(call.keep ? "a kept output has no handle" : "it kept an output unasked");
  }
  if (call.keep) return Tensor{.desc = std::move(desc), .handle = message.handle()};
  if (index >= call.output_buffers.size() || call.output_buffers[index].size() == 0) {
    return Tensor::Allocate(std::move(desc));
  }
  const Buffer& buffer = call.output_buffers[index];
  if (buffer.size() < desc.bytes()) {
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
          .attribute = info.attribute()};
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
      .trace = message.trace()};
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
    if (message.has_shape()) declared.shape = wire::DecodePattern(message.shape());
    if (message.dtype().empty()) continue;
    const absl::StatusOr<DType> dtype = ParseDType(message.dtype());
    if (!dtype.ok()) return BadAnswer(dtype.status().message());
    declared.dtype = *dtype;
  }
  return absl::OkStatus();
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
  for (const std::string* text : {&call.op, &call.soc, &call.engine}) {
    RETURN_IF_ERROR(CheckText(*text));
  }
  for (const std::optional<Tensor>& input : call.inputs) {
    if (input) RETURN_IF_ERROR(CheckText(input->handle));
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
  for (const std::optional<Tensor>& input : call.inputs) {
    if (input && input->handle.empty()) bytes += input->data.size();
  }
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
  for (const std::optional<Tensor>& input : call.inputs) {
    v1::Tensor& message = *header.add_inputs();
    if (input) EncodeInput(*input, message);
  }
  for (const auto& [name, value] : call.attrs) {
    (*header.mutable_attrs())[name] = wire::EncodeAttribute(value);
  }
  if (!call.soc.empty()) header.set_soc(call.soc);
  if (!call.engine.empty()) header.set_engine(call.engine);
  if (call.out_dtype) header.set_out_dtype(std::string(Name(*call.out_dtype)));
  header.set_outputs(call.outputs);
  header.set_keep(call.keep);
  header.set_trace(call.trace);
  header.set_time_kernels(call.time_kernels);
  header.set_ttl_seconds(Seconds(call.ttl).count());
}

absl::Status BadAnswer(absl::string_view what) {
  return absl::InternalError(absl::StrCat("the server broke the protocol: ", what));
}

absl::StatusOr<std::vector<Tensor>> MakeOutputs(
    const Call& call, const google::protobuf::RepeatedPtrField<v1::Tensor>& messages) {
  if (messages.empty()) return BadAnswer("a call ended without outputs");
  if (call.outputs != 0 && messages.size() != call.outputs) {
    return BadAnswer(absl::StrCat(messages.size(), " outputs came, not ", call.outputs));
  }
  std::vector<Tensor> outputs(messages.size());
  for (int index = 0; index < messages.size(); ++index) {
    ASSIGN_OR_RETURN(outputs[index], MakeOutput(call, index, messages[index]));
  }
  return outputs;
}

absl::StatusOr<Compilation> Decode(const v1::CompileResponse& response) {
  Compilation compilation{.stats = Decode(response.stats()),
                          .memory_bytes = Signed(response.memory_bytes()),
                          .graphviz = response.graphviz()};
  for (const v1::Tensor& output : response.outputs()) {
    ASSIGN_OR_RETURN(compilation.outputs.emplace_back(), DecodeOutputDesc(output));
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
      .kernels = DecodeKernels(stats)};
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
  return status;
}

}  // namespace opkiln::inline client
