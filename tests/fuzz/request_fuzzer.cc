// A request of either protocol is refused with a cause, or gives a plan that stays in its buffers.
#include <array>
#include <cmath>

#include "absl/strings/match.h"
#include "service/exec/call_messages.h"
#include "service/exec/resolve.h"
#include "service/inference/request.h"
#include "tests/fuzz/bytes.h"
#include "tests/kernels/calls.h"
#include "tests/support/fenced.h"
#include "transport/library_logs.h"

namespace opkiln::test {
namespace {

constexpr int64_t kLargestRun = 256 * kKiB;
constexpr std::array<int64_t, 16> kIntegers{
    1,    2,    3,       0,         -1,        -2,        17,        65,
    1025, 4097, 1 << 18, 1LL << 24, 1LL << 31, 1LL << 47, INT64_MAX, INT64_MIN};
constexpr std::array kDTypes{"float32", "float16", "bfloat16", "float64", "int8",
                             "int16",   "int32",   "int64",    "uint8",   "uint16",
                             "uint32",  "uint64",  "bool",     ""};
constexpr std::array<absl::string_view, 10> kFormats{
    "", "NCHW", "NHWC", "HWCN", "NCDHW", "NDHWC", "NC1HWC0", "NDC1HWC0", "FRACTAL_NZ", "FRACTAL_Z"};

void AddIntegers(Bytes& input, google::protobuf::RepeatedField<int64_t>& list) {
  for (size_t count = input.Below(10); count > 0; --count) list.Add(input.OneOf(kIntegers));
}

v1::Attribute AnyAttribute(Bytes& input, absl::Span<const absl::string_view> choices = {}) {
  constexpr std::array<double, 5> kReals{1e-5, 0, -1, INFINITY, NAN};
  v1::Attribute attribute;
  const size_t kind = input.Below(4);
  if (kind == 0) attribute.set_i(input.OneOf(kIntegers));
  if (kind == 1) attribute.set_f(input.OneOf(kReals));
  if (kind == 2)
    attribute.set_s(std::string(choices.empty() ? input.OneOf(kDTypes) : input.OneOf(choices)));
  if (kind == 3) AddIntegers(input, *attribute.mutable_ints());
  return attribute;
}

// Its names are real, so that it reaches the checks that mutated bytes seldom would.
v1::ExecuteRequest PlausibleRequest(Bytes& input) {
  const Operator& op = input.OneOf(input.OneOf(AllFamilies()).operators);
  v1::ExecuteRequest request;
  request.set_op(std::string(op.name));
  for (size_t count = input.Below(6); count > 0; --count) {
    v1::Tensor& tensor = *request.add_inputs();
    tensor.set_dtype(input.OneOf(kDTypes));
    AddIntegers(input, *tensor.mutable_shape());
    if (input.Coin()) AddIntegers(input, *tensor.mutable_int_values());
    if (input.Below(4) != 0) continue;
    tensor.set_format(std::string(input.OneOf(kFormats)));
    tensor.set_ori_format(std::string(input.OneOf(kFormats)));
    AddIntegers(input, *tensor.mutable_ori_shape());
  }
  auto& attrs = *request.mutable_attrs();
  for (const AttributeDef& attribute : op.attributes) {
    const auto choices = absl::EndsWith(attribute.name, "_format") ? absl::MakeConstSpan(kFormats)
                                                                   : attribute.choices;
    if (input.Coin()) attrs[std::string(attribute.name)] = AnyAttribute(input, choices);
  }
  for (const InputDef& def : op.inputs) {
    if (def.role == InputRole::kDecidesShape && input.Coin())
      attrs[std::string(def.attribute())] = AnyAttribute(input);
  }
  if (input.Coin()) request.set_out_dtype(input.OneOf(kDTypes));
  if (input.Coin()) request.set_soc(std::string(input.OneOf(AllSocs()).name));
  if (input.Coin()) request.set_engine("sim");
  request.set_outputs(input.Below(5));
  return request;
}

// Most faults of planning need shapes and attributes that are both huge and in agreement, such as a
// window, its pads and its image. Drawing each by itself, as above, almost never gives those, and
// coverage does not reward a product of sizes for growing.
PlanRequest CoherentRequest(Bytes& input) {
  constexpr std::array kMultipliers{Multiplier::kVectors, Multiplier::kShortSums,
                                    Multiplier::kPairs, Multiplier::kMatrices};
  PlanRequest request{.op = &input.OneOf(input.OneOf(AllFamilies()).operators),
                      .soc = &input.OneOf(AllSocs()),
                      .engine = input.Coin() ? Engine::kSim : Engine::kJit,
                      .multiplier = input.OneOf(kMultipliers)};
  const DType dtype = input.OneOf(kAllDTypes.List());
  const Graph graph =
      AnyCall(*request.op, dtype, Numbers::kHuge, [&](size_t count) { return input.Below(count); });
  for (const std::optional<Graph::Edge>& edge : graph.nodes[0].inputs) {
    request.inputs.push_back(edge ? std::optional(graph.inputs[edge->index]) : std::nullopt);
  }
  request.attributes = graph.nodes[0].attributes;
  request.outputs = graph.nodes[0].outputs;
  return request;
}

absl::StatusOr<Executable> CheckedPlan(const PlanRequest& request) {
  ASSIGN_OR_RETURN(Executable plan, MakeExecutable(request));
  Require(plan.DeviceBytes() >= 0 && plan.tiles >= 0);
  return plan;
}

absl::Status Decode(ServerCore& core, Bytes& input, CallSpec& spec) {
  const size_t form = input.Below(4);
  if (form == 0) {
    inference::ModelInferRequest request;
    InferEcho echo;
    request.ParsePartialFromString(input.Rest());
    return DecodeInference(core, "", request, spec, echo);
  }
  v1::ExecuteRequest request = form == 1 ? v1::ExecuteRequest() : PlausibleRequest(input);
  if (form == 1) request.ParsePartialFromString(input.Rest());
  return DecodeCall(core.catalogue(), request, spec);
}

absl::Status Serve(Bytes input) {
  static ServerCore& core = *ServerCore::Create({.threads = 1, .cache_size = 64 * kMiB})->release();
  if (input.Below(3) == 0) return CheckedPlan(CoherentRequest(input)).status();
  CallSpec spec;
  RETURN_IF_ERROR(Decode(core, input, spec));
  ASSIGN_OR_RETURN(const ResolvedCall call, AwaitResolved(core, spec, [] { return true; }));
  ASSIGN_OR_RETURN(const Executable plan, CheckedPlan(call.request));
  if (plan.flow || plan.DeviceBytes() > kLargestRun) return absl::OkStatus();

  ASSIGN_OR_RETURN(const KernelCache::Found found, core.cache().Await(call.request));
  std::vector<Buffer> buffers;
  const BufferAssignment& memory = *found.executable->memory;
  buffers.reserve(memory.buffers.size());
  for (int i = 0; i < memory.inputs; ++i) buffers.push_back(Fenced(memory.buffers[i].bytes));
  AddBuffers(memory, buffers, Fenced);
  for (const auto& step : found.executable->steps) {
    RETURN_IF_ERROR(step->Run({.buffers = buffers, .trace = spec.trace}, 0, step->traits().tiles));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace opkiln::test

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  opkiln::transport::RedirectLibraryLogs([](absl::string_view, absl::string_view, bool) {});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const absl::Status status = opkiln::test::Serve({data, size});
  opkiln::test::Require(status.ok() || (!status.message().empty() && !absl::IsInternal(status)));
  return 0;
}
