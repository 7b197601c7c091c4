// What a server says about itself. proto/opkiln/v1/kiln.proto comments each field.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace opkiln::inline client {

struct ArgumentInfo {
  std::string name;
  std::vector<std::string> dtypes;
  bool optional = false;
  bool variadic = false;
  bool decides_shape = false;
  bool own_dtype = false;
  std::string attribute;  // The name by which an input may come as an attribute, if it may.
  bool sequence = false;
};

struct AttributeInfo {
  std::string name;
  std::string type;
  std::string default_value;  // Empty when there is none.
  bool optional = false;
  std::vector<std::string> choices;
};

struct OperatorInfo {
  std::string name;
  std::string family;
  std::string summary;
  std::vector<ArgumentInfo> inputs;
  std::vector<ArgumentInfo> outputs;
  std::vector<AttributeInfo> attrs;
};

struct DeviceStatus {
  std::string name;
  std::string soc;
  int64_t vector_cores = 0;
  int64_t unified_buffer_bytes = 0;
  int64_t capacity_bytes = 0;
  int64_t used_bytes = 0;
  int64_t resident_bytes = 0;
  int64_t peak_bytes = 0;
  int64_t queue_depth = 0;
  std::chrono::duration<double> busy_time{};
};

struct CacheStatus {
  std::string level;
  int64_t entries = 0;
  int64_t bytes = 0;
  int64_t capacity_bytes = 0;
  int64_t hits = 0;
  int64_t misses = 0;
  int64_t evictions = 0;
};

struct PlanStatus {
  std::string key;
  int64_t hits = 0;
  int64_t bytes = 0;
};

struct StatusOptions {
  // Also lists the cached plans.
  bool plans = false;
};

// One version of a model of the server's folder, or one of the caller's named graphs.
struct ModelStatus {
  std::string name;
  int64_t version = 1;
  // "ready", "on_demand", "loading", "failed" or "unloaded".
  std::string state;
  bool is_default = false;
  // Why its file cannot load, if it cannot.
  std::string failure;
  std::string hash;
  int64_t weight_bytes = 0;
  // The calls that succeeded, and the sum of their times.
  int64_t calls = 0;
  std::chrono::duration<double> call_time{};
  int64_t failed_calls = 0;
};

struct ServerStatus {
  std::string version;
  std::string replica;
  std::chrono::duration<double> uptime{};
  std::string isa;
  int64_t threads = 0;
  std::string default_soc;
  std::vector<DeviceStatus> devices;
  std::vector<CacheStatus> caches;
  int64_t compiles = 0;
  int64_t handles = 0;
  std::vector<PlanStatus> plans;
  std::vector<ModelStatus> models;
};

}  // namespace opkiln::inline client
