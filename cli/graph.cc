#include <algorithm>
#include <array>
#include <iostream>
#include <memory>

#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/common/calls/connection.h"
#include "cli/common/calls/graph_file.h"
#include "cli/common/calls/json.h"
#include "cli/common/flags/flag_values.h"
#include "cli/common/io/files.h"
#include "cli/common/io/text.h"

namespace opkiln::cli {
namespace {

struct GraphCommandOptions {
  GraphFileOptions file;
  bool json = false;
  ConnectionOptions connection;
};

using ActionOperands = absl::Span<const std::string>;

std::string Describe(const GraphInput& tensor) {
  return absl::StrCat(tensor.optional ? "optional " : "", tensor.sequence ? "sequence of " : "",
                      tensor.dtype ? Name(*tensor.dtype) : "any dtype",
                      tensor.dtype && tensor.shape ? "" : ", ",
                      tensor.shape ? ToString(*tensor.shape) : "any shape");
}

std::string WeightsOf(const GraphInfo& graph) {
  if (graph.weights == 0) return "none";
  return absl::StrCat(graph.weights, " in ", FormatBytes(graph.weight_bytes), " on ", graph.device);
}

std::string NamesOf(const GraphInfo& graph) {
  return absl::StrCat(graph.names.empty() ? "-" : absl::StrJoin(graph.names, ","),
                      graph.read_only ? " (read-only)" : "");
}

std::string FormatGraph(const GraphInfo& graph) {
  Table rows{{"name", NamesOf(graph)},
             {"hash", graph.hash},
             {"nodes", absl::StrCat(graph.nodes)},
             {"weights", WeightsOf(graph)}};
  for (const GraphInput& input : graph.inputs) {
    rows.push_back({"input", Printable(input.name) + ": " + Describe(input)});
  }
  for (const GraphOutput& output : graph.outputs) {
    rows.push_back({"output", Printable(output.name) + ": " + Describe(output)});
  }
  return FormatTable(rows);
}

std::string FormatList(const std::vector<GraphInfo>& graphs) {
  Table rows{{"NAME", "NODES", "WEIGHTS", "HASH"}};
  for (const GraphInfo& graph : graphs) {
    rows.push_back({NamesOf(graph), absl::StrCat(graph.nodes), WeightsOf(graph), graph.hash});
  }
  return FormatTable(rows);
}

absl::Status Put(const Connection& connection, ActionOperands arguments,
                 const GraphCommandOptions& options) {
  GraphFileOptions file = options.file;
  file.name = arguments[0];
  if (IsGraphFile(file.name)) {
    return AsUsageError(InvalidArgument("the name comes first, and ", Quote(file.name),
                                        " would be taken for a file"));
  }
  ASSIGN_OR_RETURN(const GraphInfo graph, PutGraphFile(connection.client, arguments[1], file));
  if (options.json) {
    RETURN_IF_ERROR(PrintGraphAsJson(connection, file.name));
  } else {
    std::cout << FormatGraph(graph);
  }
  if (options.connection.target.empty()) {
    std::cerr << "opkiln: the graph was only checked; name a server with --target to keep it\n";
  }
  return absl::OkStatus();
}

absl::Status List(const Connection& connection, ActionOperands arguments,
                  const GraphCommandOptions& options) {
  if (arguments.empty()) {
    if (options.json) return PrintGraphsAsJson(connection);
    ASSIGN_OR_RETURN(const std::vector<GraphInfo> graphs, connection.client.ListGraphs());
    std::cout << FormatList(graphs);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::string key,
                   ResolveOperator(connection.client, arguments[0], options.file));
  if (options.json) return PrintGraphAsJson(connection, key);
  ASSIGN_OR_RETURN(const GraphInfo graph, connection.client.GetGraph(key));
  std::cout << FormatGraph(graph);
  return absl::OkStatus();
}

absl::Status Remove(const Connection& connection, ActionOperands arguments,
                    const GraphCommandOptions& /*options*/) {
  return connection.client.DeleteGraph(arguments[0]);
}

absl::Status Save(const Connection& connection, ActionOperands arguments,
                  const GraphCommandOptions& options) {
  ASSIGN_OR_RETURN(const std::string key,
                   ResolveOperator(connection.client, arguments[0], options.file));
  const std::string& path = arguments[1];
  return WithContext("saving to " + Quote(path), WriteFileFrom(path, [&](ByteSink sink) {
                       return connection.client.SaveGraph(key, sink);
                     }));
}

struct Action {
  absl::string_view name;
  absl::string_view operands;
  size_t least;
  size_t most;
  absl::Status (*run)(const Connection&, ActionOperands, const GraphCommandOptions&);
};

constexpr auto kActions = std::to_array<Action>({{"put", "NAME FILE", 2, 2, Put},
                                                 {"list", "[GRAPH]", 0, 1, List},
                                                 {"rm", "NAME", 1, 1, Remove},
                                                 {"save", "GRAPH FILE.kiln", 2, 2, Save}});

absl::StatusOr<const Action*> FindAction(const Operands& operands) {
  const std::string name = operands.empty() ? "" : operands.front();
  const auto* action = std::ranges::find(kActions, name, &Action::name);
  if (action == kActions.end()) {
    return InvalidArgument("the actions are put, list, rm and save",
                           operands.empty() ? "" : ", not " + Quote(name));
  }
  const size_t count = operands.size() - 1;
  if (count >= action->least && count <= action->most && std::ranges::count(operands, "") == 0) {
    return action;
  }
  return InvalidArgument("write: opkiln graph ", name, " ", action->operands);
}

absl::Status Manage(const Operands& operands, const GraphCommandOptions& options) {
  const absl::StatusOr<const Action*> action = FindAction(operands);
  RETURN_IF_ERROR(AsUsageError(action.status()));
  ASSIGN_OR_RETURN(const Connection connection, Connect(options.connection));
  return (*action)->run(connection, absl::MakeSpan(operands).subspan(1), options);
}

}  // namespace

Command GraphCommand() {
  auto options = std::make_shared<GraphCommandOptions>();
  return {
      .name = "graph",
      .summary = "Register, list, remove or save graphs.",
      .operands = "put NAME FILE | list [GRAPH] | rm NAME | save GRAPH FILE.kiln",
      .details =
          "A FILE holds an ONNX model, a saved graph, or a Graph message as JSON or in binary.\n"
          "A GRAPH is a name, a hash or such a file.\n"
          "An operand is a file if it has a / or ends in .onnx, .kiln, .json or .pb. Under\n"
          "any other name, its contents tell its kind. A model's external data is read from\n"
          "its folder, so a model on standard input (-) can have none.\n"
          "\n"
          "put replaces any graph that has the name. Without --target it only checks FILE.\n"
          "rm takes a name or a hash. save writes the graph and its weights atomically.\n"
          "\n"
          "  opkiln graph put minilm model.onnx --target 127.0.0.1:50051\n"
          "  opkiln graph put search search.json --weight corpus=corpus.npy --target "
          "127.0.0.1:50051\n"
          "  opkiln graph save search models/search.kiln --target 127.0.0.1:50051",
      .flags = WithConnectionFlags({WeightFlag(options->file.weights),
                                    PluginFlag(options->file.plugins),
                                    {"soc", "NAME", "Where the weights go (default: the server's)",
                                     SetText(options->file.soc)},
                                    {"json", "", "Print JSON", SetTrue(options->json)}},
                                   options->connection),
      .run = [options](const Operands& operands) { return Manage(operands, *options); }};
}

}  // namespace opkiln::cli
