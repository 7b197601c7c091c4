#include "service/exec/call_messages.h"

#include <algorithm>
#include <numeric>

#include "proto/auto_dtype.h"
#include "proto/convert.h"
#include "proto/limits.h"
#include "service/device/rejection.h"
#include "service/models/graph_messages.h"
#include "service/request/checks.h"
#include "service/request/tensor_messages.h"

namespace opkiln {
namespace {

absl::StatusOr<CallSpec::Step> DecodeStep(const v1::Step& message) {
  ASSIGN_OR_RETURN(const auto lease, DecodeSeconds("step.ttl_seconds", message.ttl_seconds()));
  RETURN_IF_ERROR(CheckLimit("the step", message.carry_size(), kMostOutputs, "carried outputs"));
  CallSpec::Step step{.state = message.state(),
                      .number = message.number(),
                      .after = message.after(),
                      .lease = lease.value_or(kDefaultLease)};
  for (const v1::Carry& carry : message.carry())
    step.carries.emplace_back(carry.output(), carry.input());
  return step;
}

wire::InputRule RuleOf(const InputDef* def) {
  using Group = wire::InputRule::Group;
  if (def == nullptr) return {};
  if (def->role == InputRole::kSeparate) return {def->dtypes, Group::kAlone};
  return {def->dtypes, def->role == InputRole::kDecidesShape ? Group::kShapes : Group::kOperands};
}

void ChooseAutoDTypes(const Catalogue& catalogue, v1::ExecuteRequest& request) {
  if (std::ranges::none_of(request.inputs(), wire::HasAutoDType)) return;
  const Callee callee = catalogue.FindOperator(request.op());
  const Operator* op = callee.op;
  wire::ChooseAutoDTypes(request,
                         [op](int i) { return RuleOf(op != nullptr ? op->InputAt(i) : nullptr); });
}

absl::Status CheckAttributeLengths(const v1::ExecuteRequest& request) {
  int64_t length = 0;
  for (const auto& [name, value] : request.attrs()) {
    length += std::ssize(value.s()) + value.ints_size() + value.floats_size();
  }
  return CheckAttributesLength(length);
}

absl::Status DecodePlacedInput(v1::Tensor& tensor, const PlaceFinder& find_place,
                               CallSpec::Input& input) {
  if (!find_place || !tensor.has_shared()) return DecodeInput(tensor, input);
  const v1::SharedPlace place = tensor.shared();
  tensor.clear_shared();
  RETURN_IF_ERROR(DecodeInput(tensor, input));
  return find_place(place, input);
}

void EncodeProfile(const sim::Profile& profile, v1::Profile& message) {
  message.set_cores(profile.cores);
  message.set_buffer_peak_bytes(profile.buffer_peak_bytes);
  message.set_buffer_capacity_bytes(profile.buffer_capacity_bytes);
  message.set_limiting_pipe(std::string(Name(profile.limiting_pipe)));
  for (sim::Pipe pipe : sim::kPipes) {
    (*message.mutable_busy_cycles())[std::string(Name(pipe))] = profile.busy(pipe);
  }
  for (const std::string& work : profile.scalar_fallbacks) message.add_scalar_fallbacks(work);
  message.set_trace(profile.trace);
  message.set_bytes_read(profile.bytes_read);
  message.set_bytes_written(profile.bytes_written);
  for (const sim::Profile::Line& line : profile.lines) {
    v1::SourceLine& added = *message.add_lines();
    added.set_file(line.file);
    added.set_line(line.line);
    added.set_instructions(line.instructions);
    added.set_busy_cycles(line.busy_cycles);
    added.set_waiting_cycles(line.waiting_cycles);
  }
  message.mutable_warnings()->Add(profile.warnings.begin(), profile.warnings.end());
  message.set_printed(profile.printed);
}

void EncodeKernelTimes(const CallStats::StepTimes& steps, int64_t& room, v1::Stats& message) {
  constexpr int64_t kBytesOfTime = 24;
  if (!steps.plugin_node.empty()) {
    room -= kBytesOfTime + std::ssize(steps.plugin_node) + 4;
    if (room < -kMiB / 2) return;
    v1::KernelTime& time = *message.add_kernels();
    time.set_execute_ns(std::reduce(steps.times.begin(), steps.times.end()).count());
    time.add_nodes(steps.plugin_node);
    return;
  }
  // Only the jit engine times kernels, and each of its steps is one.
  auto elapsed = steps.times.begin();
  for (KernelSummary& kernel : steps.executable->Kernels()) {
    room -= kBytesOfTime;
    if (room < -kMiB / 2) return;
    v1::KernelTime& time = *message.add_kernels();
    time.set_execute_ns((elapsed++)->count());
    time.set_tiles(kernel.tiles);
    for (std::string& node : kernel.nodes) {
      if (room < 0) break;
      room -= std::ssize(node) + 4;
      time.add_nodes(std::move(node));
    }
  }
}

}  // namespace

absl::Status DecodeCall(const Catalogue& catalogue, v1::ExecuteRequest& request, CallSpec& spec,
                        const PlaceFinder& find_place) {
  spec.op = request.op();
  spec.soc = request.soc();
  spec.outputs = request.outputs();
  RETURN_IF_ERROR(
      CheckLimit("the call", request.output_names_size(), kMostOutputs, "output names"));
  spec.output_names.assign(request.output_names().begin(), request.output_names().end());
  spec.trace = request.trace();
  spec.time_kernels = request.time_kernels();
  ASSIGN_OR_RETURN(spec.engine, ParseEngine(request.engine()));
  if (request.has_graph()) {
    if (!request.op().empty()) return InvalidArgument("set only one of op and graph");
    ASSIGN_OR_RETURN(LinkedGraph graph,
                     DecodeGraphOfCall(*request.mutable_graph(), catalogue.CurrentPlugins()));
    spec.graph = std::make_shared<const LinkedGraph>(std::move(graph));
  }
  RETURN_IF_ERROR(CheckCounts(request.inputs_size(), request.attrs_size()));
  RETURN_IF_ERROR(CheckAttributeLengths(request));
  ChooseAutoDTypes(catalogue, request);
  spec.inputs.resize(request.inputs_size());
  for (int i = 0; i < request.inputs_size(); ++i) {
    const absl::Status status =
        DecodePlacedInput(*request.mutable_inputs(i), find_place, spec.inputs[i]);
    if (!status.ok()) return WithContext(absl::StrCat("input ", i), status);
  }
  ASSIGN_OR_RETURN(spec.attributes, DecodeAttributes(*request.mutable_attrs()));
  ASSIGN_OR_RETURN(spec.out_dtype, DecodeDType("out_dtype", request.out_dtype()));
  ASSIGN_OR_RETURN(spec.timeout, DecodeSeconds("timeout_seconds", request.timeout_seconds()));
  ASSIGN_OR_RETURN(const auto lease, DecodeSeconds("ttl_seconds", request.ttl_seconds()));
  if (request.keep()) spec.keep = lease.value_or(kDefaultLease);
  if (request.has_step()) {
    ASSIGN_OR_RETURN(spec.step, DecodeStep(request.step()));
  }
  return absl::OkStatus();
}

bool UsesTypedValues(const v1::ExecuteRequest& request) {
  const auto is_typed = [](const v1::Tensor& input) { return CountTypedForms(input) > 0; };
  const auto is_raw = [](const v1::Tensor& input) { return !input.data().empty(); };
  return std::ranges::any_of(request.inputs(), is_typed) &&
         std::ranges::none_of(request.inputs(), is_raw);
}

void EncodeTypedValues(DType dtype, const Buffer& contents, v1::Tensor& tensor) {
  for (int64_t offset = 0; offset < contents.size(); offset += SizeOf(dtype)) {
    const Number number = LoadNumber(dtype, contents.data() + offset);
    if (dtype == DType::kInt64) {
      tensor.add_int_values(*std::get_if<int64_t>(&number));
    } else if (dtype == DType::kUint64) {
      tensor.add_uint_values(*std::get_if<uint64_t>(&number));
    } else {
      tensor.add_values(ToDouble(number));
    }
  }
}

absl::Status CheckFitsOneMessage(const Call& call, bool typed) {
  if (call.keeps_outputs()) return absl::OkStatus();
  constexpr int64_t kLongestTypedValue = 10;
  int64_t bytes = 0;
  for (const auto& output : call.outputs()) {
    bytes += typed ? output.desc.elements() * kLongestTypedValue : output.desc.bytes();
  }
  if (bytes <= wire::kMaxMessageBytes) return absl::OkStatus();
  return Reject(
      Rejection::kTooLarge,
      absl::StrCat("the result takes ", FormatBytes(bytes), ", but one message holds at most ",
                   FormatBytes(wire::kMaxMessageBytes), ", so use ExecuteStream"));
}

void DescribeOutputs(const Call& call, const std::vector<std::string>& handles,
                     google::protobuf::RepeatedPtrField<v1::Tensor>& tensors) {
  for (size_t i = 0; i < call.outputs().size(); ++i) {
    v1::Tensor& tensor = *tensors.Add();
    if (const auto mark = call.output_marks().find(i); mark != call.output_marks().end()) {
      if (mark->second) tensor.set_sequence_length(*mark->second);
      continue;
    }
    wire::EncodeDesc(call.outputs()[i].desc, tensor);
    if (!handles.empty()) tensor.set_handle(handles[i]);
  }
}

void EncodeStats(const CallStats& stats, v1::Stats& message) {
  message.set_cache(std::string(Name(stats.cache)));
  if (stats.device != nullptr) {
    message.set_device(stats.device->name());
    message.set_soc(std::string(stats.device->soc().name));
  }
  message.set_tiles(stats.tiles);
  message.set_queue_ns(stats.queue.count());
  message.set_compile_ns(stats.compile.count());
  message.set_execute_ns(stats.execute.count());
  message.set_state(stats.state);
  message.set_shared_products(stats.shared_products);
  if (stats.graph) message.set_graph(stats.graph->hash);
  // A stream's message must stay under 4 MiB. Past this the names are left out, and then the times.
  int64_t room = 2 * kMiB;
  for (const CallStats::StepTimes& steps : stats.step_times)
    EncodeKernelTimes(steps, room, message);
  if (!stats.profile) return;
  message.set_cycles(stats.profile->cycles);
  EncodeProfile(*stats.profile, *message.mutable_profile());
}

}  // namespace opkiln
