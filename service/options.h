// The settings of a server.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/tensor/byte_size.h"
#include "service/host/log.h"
#include "service/request/call_spec.h"

namespace opkiln {

struct ServerOptions {
  // HOST:PORT, or unix:PATH. Port 0 picks a free port.
  std::string listen = "127.0.0.1:50051";
  // HOST:PORT of /metrics and /healthz, or empty for none.
  std::string metrics = "127.0.0.1:9464";
  // HOST:PORT of the Open Inference Protocol's REST form, or empty for none.
  std::string http;
  // Such as "Ascend910B:2,Ascend310". Empty means one device of each SoC.
  std::string devices;
  // For each device. By default the devices share 70% of the memory that the process may use.
  std::optional<int64_t> device_memory;
  // How many calls may wait on each device.
  int queue_depth = 256;
  // Worker threads. 0 means the CPUs that the process may use.
  int threads = 0;
  // Bounds plans and machine code together.
  int64_t cache_size = 256 * kMiB;
  // Where machine code outlives the process, or empty for nowhere.
  std::string cache_dir;
  int64_t cache_dir_size = 256 * kMiB;
  // Compiled before the gRPC port opens. Each has a name for its error.
  std::vector<std::pair<std::string, CallSpec>> warmup;
  // Holds plugins, or is empty for none. The program's `main` must call plugin::RunIfWorker.
  std::string plugin_dir;
  // Holds models for every caller, or is empty for none.
  std::string graph_dir;
  // Whether each is compiled and run once before it takes calls.
  bool warms_models = true;
  // How long one call of a plugin may run.
  std::chrono::nanoseconds plugin_timeout = std::chrono::seconds(30);
  // "avx512", "avx2" or "neon". Empty means the widest that the host has.
  std::string isa;
  // Whether gRPC may widen its flow-control windows to fill a long link. It then buffers up to
  // 32 MiB for each stream, outside every budget.
  bool adaptive_windows = false;
  // How long a call may wait on its client without moving a byte.
  std::chrono::nanoseconds stall_timeout = std::chrono::seconds(30);
  // How long open calls may go on once the server stops.
  std::chrono::nanoseconds drain_timeout = std::chrono::seconds(30);
  // Files that are read again when they change. Empty means no TLS, no client certificates, and no
  // tokens.
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;
  // Likewise. Its tokens may also unload the folder's models.
  std::string admin_token_file;
  // Whether it may listen beyond this host with neither tokens nor client certificates.
  bool allow_anonymous = false;
  Log log;
};

}  // namespace opkiln
