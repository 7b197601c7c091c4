#include "cli/common/io/json.h"

#include "nlohmann/json.hpp"

namespace opkiln::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string Dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <typename Item>
Json EncodeEach(const std::vector<Item>& items, Json (*encode)(const Item&)) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(encode(item));
  return list;
}

Json EncodeArgument(const ArgumentInfo& argument) {
  return {{"name", argument.name},
          {"dtypes", argument.dtypes},
          {"optional", argument.optional},
          {"variadic", argument.variadic},
          {"decides_shape", argument.decides_shape},
          {"own_dtype", argument.own_dtype},
          {"attribute", argument.attribute}};
}

Json EncodeAttribute(const AttributeInfo& attr) {
  return {{"name", attr.name},
          {"type", attr.type},
          {"default_value", attr.default_value},
          {"optional", attr.optional},
          {"choices", attr.choices}};
}

Json EncodeOperator(const OperatorInfo& op) {
  return {{"name", op.name},
          {"family", op.family},
          {"summary", op.summary},
          {"inputs", EncodeEach(op.inputs, EncodeArgument)},
          {"outputs", EncodeEach(op.outputs, EncodeArgument)},
          {"attrs", EncodeEach(op.attrs, EncodeAttribute)}};
}

template <typename Declared>
Json EncodeDeclared(const Declared& tensor) {
  Json json{{"name", tensor.name}, {"dtype", tensor.dtype ? std::string(Name(*tensor.dtype)) : ""}};
  if (tensor.shape)
    json["shape"] = {{"sizes", tensor.shape->sizes}, {"names", tensor.shape->names}};
  return json;
}

Json EncodeGraph(const GraphInfo& graph) {
  return {{"hash", graph.hash},
          {"names", graph.names},
          {"inputs", EncodeEach(graph.inputs, EncodeDeclared<GraphInput>)},
          {"outputs", EncodeEach(graph.outputs, EncodeDeclared<GraphOutput>)},
          {"nodes", graph.nodes},
          {"bytes", graph.bytes},
          {"weights", graph.weights},
          {"weight_bytes", graph.weight_bytes},
          {"device", graph.device},
          {"read_only", graph.read_only}};
}

Json EncodeDevice(const DeviceStatus& device) {
  return {{"name", device.name},
          {"soc", device.soc},
          {"vector_cores", device.vector_cores},
          {"unified_buffer_bytes", device.unified_buffer_bytes},
          {"capacity_bytes", device.capacity_bytes},
          {"used_bytes", device.used_bytes},
          {"resident_bytes", device.resident_bytes},
          {"peak_bytes", device.peak_bytes},
          {"queue_depth", device.queue_depth},
          {"busy_seconds", device.busy_time.count()}};
}

Json EncodeCache(const CacheStatus& cache) {
  return {{"level", cache.level},        {"entries", cache.entries},
          {"bytes", cache.bytes},        {"capacity_bytes", cache.capacity_bytes},
          {"hits", cache.hits},          {"misses", cache.misses},
          {"evictions", cache.evictions}};
}

Json EncodePlan(const PlanStatus& plan) {
  return {{"key", plan.key}, {"hits", plan.hits}, {"bytes", plan.bytes}};
}

}  // namespace

std::string ToJson(const OperatorInfo& op) { return Dump(EncodeOperator(op)); }

std::string ToJson(const std::vector<OperatorInfo>& operators) {
  return Dump(EncodeEach(operators, EncodeOperator));
}

std::string ToJson(const GraphInfo& graph) { return Dump(EncodeGraph(graph)); }

std::string ToJson(const std::vector<GraphInfo>& graphs) {
  return Dump(EncodeEach(graphs, EncodeGraph));
}

std::string ToJson(const ServerStatus& status, const StatusOptions& asked) {
  Json json{{"version", status.version},
            {"replica", status.replica},
            {"uptime_seconds", status.uptime.count()},
            {"isa", status.isa},
            {"threads", status.threads},
            {"default_soc", status.default_soc},
            {"devices", EncodeEach(status.devices, EncodeDevice)},
            {"caches", EncodeEach(status.caches, EncodeCache)},
            {"compiles", status.compiles},
            {"handles", status.handles}};
  if (asked.plans) json["plans"] = EncodeEach(status.plans, EncodePlan);
  return Dump(json);
}

}  // namespace opkiln::cli
