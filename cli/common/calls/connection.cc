#include "cli/common/calls/connection.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "cli/common/flags/flag_values.h"
#include "kernels/tensor/text_file.h"
#include "service/access/tokens.h"
#include "service/host/clock.h"
#include "service/host/limits.h"

namespace opkiln::cli {
namespace {

absl::StatusOr<std::string> ReadFirstToken(absl::string_view path) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(std::string(path)));
  const absl::StatusOr<std::vector<std::string>> tokens = ListTokens(text);
  if (!tokens.ok()) return WithContext(Quote(path), tokens.status());
  if (tokens->empty()) return InvalidArgument(Quote(path), " holds no token");
  return tokens->front();
}

}  // namespace

std::vector<Flag> WithConnectionFlags(std::vector<Flag> own, ConnectionOptions& options) {
  ClientOptions& client = options.client;
  if (const char* token = std::getenv("OPKILN_TOKEN")) {
    client.token = std::string(absl::StripAsciiWhitespace(token));
  }
  const std::string target = options.target.empty() ? "one in this process" : options.target;
  const std::string timeout = client.timeout.count() == 0 ? "none" : ToSetting(client.timeout);
  own.insert(
      own.end(),
      {{"target", "HOST:PORT", "The server, or unix:PATH (default: " + target + ")",
        SetText(options.target)},
       {"timeout", "TIME", "For each request, such as 30s (default: " + timeout + ")",
        SetParsed(client.timeout, ParseDuration)},
       {"token-file", "FILE", "Send its first token (default: the token in OPKILN_TOKEN)",
        SetParsed(client.token, ReadFirstToken)},
       {"tls", "", "Use TLS, and trust the system's authorities", SetTrue(client.tls)},
       {"root-cert", "FILE", "Use TLS, and trust these authorities", SetText(client.root_cert)},
       {"client-cert", "FILE", "Use TLS, and show this certificate", SetText(client.client_cert)},
       {"client-key", "FILE", "The key of --client-cert, without a password",
        SetText(client.client_key)}});
  // A command with a default target never starts a server.
  if (!options.target.empty()) return own;
  own.insert(
      own.end(),
      {{"plugin-dir", "DIR", "Plugins for the server in this process (default: $OPKILN_PLUGIN_DIR)",
        SetText(options.plugin_dir)},
       {"graph-dir", "DIR", "Saved graphs and models for the server in this process",
        SetText(options.graph_dir)}});
  return own;
}

absl::Status CheckNoOwnServer(const ConnectionOptions& options) {
  if ((options.plugin_dir + options.graph_dir).empty()) return absl::OkStatus();
  return AsUsageError(InvalidArgument(options.plugin_dir.empty() ? "--graph-dir" : "--plugin-dir",
                                      " cannot go with --target: give it to that server"));
}

absl::StatusOr<Connection> Connect(const ConnectionOptions& options) {
  if (!options.target.empty()) {
    RETURN_IF_ERROR(CheckNoOwnServer(options));
    return Connection{nullptr, options.target, options.client,
                      Client(options.target, options.client)};
  }
  if (options.client.UsesTls()) return AsUsageError(InvalidArgument("TLS needs --target"));
  // The device gets half of memory, because the command holds its own copy of each tensor.
  ServerOptions settings{.listen = "127.0.0.1:0",
                         .metrics = "",
                         .http = options.serves_http ? "127.0.0.1:0" : "",
                         .devices = options.devices,
                         .device_memory = UsableMemoryBytes() / 2,
                         .plugin_dir = options.plugin_dir,
                         .graph_dir = options.graph_dir,
                         .warms_models = false,
                         .drain_timeout = {}};
  if (const char* folder = std::getenv("OPKILN_PLUGIN_DIR"); folder && options.plugin_dir.empty()) {
    settings.plugin_dir = folder;
  }
  // A long --timeout also extends the time that a plugin's kernel may run.
  settings.plugin_timeout = std::max<Duration>(settings.plugin_timeout, options.client.timeout);
  ASSIGN_OR_RETURN(std::unique_ptr<Server> server, Server::Start(settings));
  const std::string address = server->grpc_address();
  return Connection{std::move(server), address, options.client, Client(address, options.client)};
}

}  // namespace opkiln::cli
