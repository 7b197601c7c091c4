#include "cli/load/target.h"

#include "kernels/tensor/status.h"

namespace opkiln::cli::load {
namespace {

absl::Status CheckSharesMemory(const Client& client, const std::string& address) {
  if (client.SharesMemory()) return absl::OkStatus();
  // A server that is down, or that refuses the token, has a better reason to give.
  if (const absl::Status asked = client.GetStatus().status(); !absl::IsUnimplemented(asked))
    RETURN_IF_ERROR(asked);
  return absl::FailedPreconditionError(absl::StrCat(
      "--shared-memory: the server at ", Quote(address), " is on another host, or behind a proxy"));
}

// An operator lists float32 for an input that takes many dtypes. Any other is one that it needs.
ArgumentInfo RuleFor(const GraphInput& listed) {
  ArgumentInfo input{listed.name};
  for (const DType dtype : kAllDTypes.List()) {
    if (listed.dtype == DType::kFloat32 || listed.dtype == dtype)
      input.dtypes.emplace_back(Name(dtype));
  }
  return input;
}

}  // namespace

absl::StatusOr<Target> Target::Connect(ConnectionOptions options, const Settings& settings) {
  Target target;
  options.client.shared_memory = settings.shared_memory;
  options.serves_http = settings.transport == Transport::kHttp;
  if (options.serves_http && !options.target.empty()) {
    RETURN_IF_ERROR(CheckNoOwnServer(options));
    target.http = std::make_shared<HttpClient>(options.target, options.client);
    return target;
  }
  ASSIGN_OR_RETURN(Connection opened, cli::Connect(options));
  const Connection& connection = target.connection.emplace(std::move(opened));
  if (options.serves_http)
    target.http =
        std::make_shared<HttpClient>(connection.own_server->http_address(), options.client);
  target.clients = {connection.client};
  while (std::ssize(target.clients) < settings.clients)
    target.clients.emplace_back(connection.address, options.client);
  for (const Client& client : target.clients) {
    if (settings.shared_memory) RETURN_IF_ERROR(CheckSharesMemory(client, connection.address));
  }
  return target;
}

// Each client registers a graph's file, since a proxy may give each a replica of its own.
absl::Status Target::PutGraphFiles(std::vector<EntrySpec>& mix) const {
  for (EntrySpec& spec : mix) {
    if (spec.weight == 0) continue;
    const std::string operand = spec.call.op;
    if (spec.name.empty()) spec.name = operand;
    if (clients.empty() && IsGraphFile(operand)) {
      return AsUsageError(InvalidArgument("HTTP cannot register the file ", Quote(operand),
                                          "; copy it into the server's --graph-dir"));
    }
    const GraphFileOptions file{.soc = spec.socs.empty() ? "" : spec.socs.front(),
                                .weights = spec.weights,
                                .fills_weights = true};
    for (const Client& client : clients) {
      ASSIGN_OR_RETURN(spec.call.op, ResolveOperator(client, operand, file));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Signature> Target::Describe(const std::string& op) const {
  Signature signature;
  if (http) {
    ASSIGN_OR_RETURN(signature.inputs, http->Describe(op));
  }
  if (clients.empty()) {
    for (const GraphInput& input : signature.inputs) signature.op.inputs.push_back(RuleFor(input));
    return signature;
  }
  ASSIGN_OR_RETURN(signature.op, clients.front().GetOperator(op));
  signature.inputs.clear();
  if (signature.op.family != "Graphs") return signature;
  // Each client also learns which replica has a graph, since measured calls are never sent again.
  for (const Client& client : clients) {
    ASSIGN_OR_RETURN(GraphInfo graph, client.GetGraph(op));
    signature.inputs = std::move(graph.inputs);
  }
  return signature;
}

}  // namespace opkiln::cli::load
