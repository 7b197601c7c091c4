#include <sys/resource.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <memory>

#include "cli/commands.h"
#include "cli/common/flags/flag_values.h"
#include "cli/serve/parent.h"
#include "cli/serve/server_log.h"
#include "cli/serve/warmup.h"
#include "service/host/clock.h"
#include "service/host/limits.h"
#include "service/server.h"
#include "service/version.h"

namespace opkiln::cli {
namespace {

std::string WithDefault(absl::string_view help, const absl::AlphaNum& value) {
  return absl::StrCat(help, " (default: ", value, ")");
}

absl::StatusOr<std::string> ParseTextOrOff(absl::string_view text) {
  if (text.empty()) return InvalidArgument("it is empty; write ", kOff, " for none");
  return std::string(text == kOff ? "" : text);
}

absl::StatusOr<bool> ParseFlowControl(absl::string_view text) {
  if (text == "adaptive" || text == "bounded") return text == "adaptive";
  return InvalidArgument(Quote(text), " is neither bounded nor adaptive");
}

// The XDG specification says to ignore a variable that holds a relative path.
std::string DefaultCacheDir() {
  for (const auto& [variable, rest] :
       {std::pair{"XDG_CACHE_HOME", "/opkiln"}, std::pair{"HOME", "/.cache/opkiln"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder == '/') return absl::StrCat(folder, rest);
  }
  return "";
}

// The plan of a graph of 200,000 nodes takes hundreds of megabytes.
int64_t DefaultCacheSize() {
  return std::max(ServerOptions().cache_size, UsableMemoryBytes() / 12);
}

// Every setting of a server.
std::vector<Flag> ServerFlags(ServerOptions& options, int& parent) {
  return {
      {"listen", "HOST:PORT", WithDefault("Where to serve gRPC, or unix:PATH", options.listen),
       SetText(options.listen)},
      {"http", "HOST:PORT", WithDefault("Where to serve the inference protocol over HTTP", kOff),
       SetParsed(options.http, ParseTextOrOff)},
      {"metrics", "HOST:PORT", WithDefault("Where to serve /metrics, or off", options.metrics),
       SetParsed(options.metrics, ParseTextOrOff)},
      {"devices", "LIST", WithDefault("Such as Ascend910B:2,Ascend310", "one of each SoC"),
       SetText(options.devices)},
      {"device-memory", "SIZE", WithDefault("For each device", "they share 70% of memory"),
       SetParsed(options.device_memory, ParseBytes)},
      {"queue-depth", "N", WithDefault("Calls that may wait on each device", options.queue_depth),
       SetCount(options.queue_depth, 0, 1'000'000)},
      {"threads", "N", WithDefault("Worker threads", "one for each CPU"),
       SetCount(options.threads, 0, 1024)},
      {"cache-size", "SIZE",
       WithDefault("For plans and machine code together", "1/12 of memory, or at least 256 MiB"),
       SetParsed(options.cache_size, ParseBytes)},
      {"cache-dir", "DIR", WithDefault("For machine code, or off", "$XDG_CACHE_HOME/opkiln"),
       SetParsed(options.cache_dir, ParseTextOrOff)},
      {"cache-dir-size", "SIZE",
       WithDefault("The most that --cache-dir holds", FormatBytes(options.cache_dir_size)),
       SetParsed(options.cache_dir_size, ParseBytes)},
      {"warmup", "FILE", "Calls to compile before serving, one a line",
       SetParsed(options.warmup, ReadWarmup)},
      {"graph-dir", "DIR", "A folder of models to watch and serve, such as NAME.onnx",
       SetText(options.graph_dir)},
      {"plugin-dir", "DIR", "A folder of plugins to watch and offer as operators",
       SetText(options.plugin_dir)},
      {"plugin-timeout", "TIME",
       WithDefault("How long a plugin's kernel may run", ToSetting(options.plugin_timeout)),
       SetParsed(options.plugin_timeout, ParseDuration)},
      {"tls-cert", "FILE", "The certificate chain, as PEM", SetText(options.tls_cert)},
      {"tls-key", "FILE", "Its private key, as PEM", SetText(options.tls_key)},
      {"tls-client-ca", "FILE", "Demands client certificates that these have signed",
       SetText(options.tls_client_ca)},
      {"token-file", "FILE", "Demands one of these bearer tokens, one a line",
       SetText(options.token_file)},
      {"admin-token-file", "FILE", "Tokens that may also unload the models of --graph-dir",
       SetText(options.admin_token_file)},
      {"allow-anonymous", "", "Serves beyond loopback with no tokens or client certificates",
       SetTrue(options.allow_anonymous)},
      {"isa", "NAME", WithDefault("avx512, avx2 or neon", "the host's widest"),
       SetText(options.isa)},
      {"flow-control", "KIND", WithDefault("bounded, or adaptive for distant clients", "bounded"),
       SetParsed(options.adaptive_windows, ParseFlowControl)},
      {"stall-timeout", "TIME",
       WithDefault("How long a call may wait on its client", ToSetting(options.stall_timeout)),
       SetParsed(options.stall_timeout, ParseDuration)},
      {"drain-timeout", "TIME",
       WithDefault("How long calls may go on after SIGTERM", ToSetting(options.drain_timeout)),
       SetParsed(options.drain_timeout, ParseDuration)},
      {"parent", "PID", "End with this process, and remove the socket's folder if empty",
       SetCount(parent, 1, INT_MAX)},
  };
}

sigset_t SignalSet(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (int signal : signals) sigaddset(&set, signal);
  return set;
}

bool IsStopPending() {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, SIGTERM) == 1 || sigismember(&pending, SIGINT) == 1;
}

// Each connection takes a descriptor, and many hosts allow only 1,024 until asked.
void AllowMostDescriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

absl::Status Serve(ServerOptions options, int parent) {
  // Threads inherit the mask, so it is set before any starts.
  const sigset_t stop_signals = SignalSet({SIGTERM, SIGINT});
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  if (parent != 0) RETURN_IF_ERROR(AsUsageError(EndWithParent(parent, options.listen)));
  // A log reader that goes away must not take the server with it.
  std::signal(SIGPIPE, SIG_IGN);
  // A write past the limit on file sizes must fail, and not end the process.
  std::signal(SIGXFSZ, SIG_IGN);
  AllowMostDescriptors();
  options.log = OpenServerLog();

  absl::StatusOr<std::unique_ptr<Server>> started = Server::Start(options, IsStopPending);
  if (absl::IsCancelled(started.status())) return absl::OkStatus();
  if (!started.ok()) {
    const absl::Status& status = started.status();
    const bool is_setting = absl::IsInvalidArgument(status) || absl::IsNotFound(status);
    return is_setting ? AsUsageError(status) : status;
  }
  std::unique_ptr<Server> server = *std::move(started);
  options.log.Info(
      "serving",
      {{"grpc", server->grpc_address()}, {"http", server->http_address()}, {"version", Version()}});
  std::cout << "opkiln ready grpc=" << server->grpc_address()
            << " metrics=" << (options.metrics.empty() ? kOff : server->metrics_address())
            << (options.http.empty() ? "" : " http=") << server->http_address() << '\n'
            << std::flush;

  int signal = 0;
  sigwait(&stop_signals, &signal);
  // Another Ctrl-C ends the process without waiting. A container's first process needs a handler.
  std::signal(SIGINT, [](int number) { _exit(128 + number); });
  const sigset_t interrupt = SignalSet({SIGINT});
  pthread_sigmask(SIG_UNBLOCK, &interrupt, nullptr);
  options.log.Info("draining", {{"signal", signal == SIGINT ? "SIGINT" : "SIGTERM"},
                                {"timeout", ToSetting(options.drain_timeout)}});
  server.reset();
  options.log.Info("stopped");
  return absl::OkStatus();
}

}  // namespace

Command ServeCommand() {
  auto parent = std::make_shared<int>();
  auto options = std::make_shared<ServerOptions>(
      ServerOptions{.cache_size = DefaultCacheSize(), .cache_dir = DefaultCacheDir()});
  return {.name = "serve",
          .summary = "Serve operators and models, until SIGTERM or SIGINT.",
          .details =
              "--queue-depth overrides the variable OPKILN_QUEUE_DEPTH, which overrides the key\n"
              "queue-depth of the config file, and so on for each option.\n"
              "A switch's variable or key is true or false. In the config file, a relative path\n"
              "starts from the file's folder, and an unknown or repeated key is an error.\n"
              "\n"
              "Port 0 picks a free port, and the host 0.0.0.0 includes IPv6. A TIME is like 30s,\n"
              "500ms or 1m30s. A SIZE is like 4GiB or 4g (powers of 1024), or 4096MB (of 1000).\n"
              "Defaults for memory and CPUs respect the cgroup, including memory.high.\n"
              "\n"
              "Calls that name no SoC go to Ascend910B, or else to the first SoC of --devices.\n"
              "By default a device may take all of the shared budget, up to its SoC's memory.\n"
              "A model's weights are in memory once. With --device-memory they count against\n"
              "each device of the default SoC, and against a call on another SoC while it runs.\n"
              "Plans get a quarter of --cache-size, and take up to 2 KiB a node. A plan that does\n"
              "not fit is made again for each call.\n"
              "\n"
              "A line of --warmup is an operator or a model, a description such as float16[8,4],\n"
              "float16[] or none for each input, and any of --attr, --soc, --engine, --out-dtype\n"
              "and --outputs. All models and plugins load before the gRPC port opens.\n"
              "\n"
              "Once it serves, it prints: opkiln ready grpc=ADDRESS metrics=ADDRESS, followed by\n"
              "http=ADDRESS if that port is on. A bad setting exits with 2. A port in use exits\n"
              "with 1, as does a policy that forbids executable memory, such as systemd's\n"
              "MemoryDenyWriteExecute.",
          .flags = ServerFlags(*options, *parent),
          .configurable = true,
          .run = [options, parent](const Operands&) { return Serve(*options, *parent); }};
}

}  // namespace opkiln::cli
