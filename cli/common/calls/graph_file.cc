#include "cli/common/calls/graph_file.h"

#include <filesystem>
#include <utility>

#include "absl/strings/match.h"
#include "cli/common/io/files.h"
#include "cli/common/io/progress_line.h"
#include "cli/common/tensors/inputs.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/text_file.h"
#include "service/models/saved.h"

namespace opkiln::cli {
namespace {

constexpr int64_t kPieceBytes = kMiB;

absl::string_view TextOf(const Buffer& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(bytes.size())};
}

absl::StatusOr<std::string> ReadRest(Buffer piece, const ByteSource& source) {
  std::string bytes;
  while (piece.size() > 0) {
    if (std::ssize(bytes) + piece.size() >= 2 * kGiB) {
      return InvalidArgument("it is past Protobuf's 2 GiB; give large weights with --weight");
    }
    absl::StrAppend(&bytes, TextOf(piece));
    ASSIGN_OR_RETURN(piece, source(kPieceBytes));
  }
  return bytes;
}

absl::StatusOr<Graph> Parse(const std::string& path, std::string bytes) {
  if (bytes.empty()) return InvalidArgument("it is empty");
  if (!absl::EndsWithIgnoreCase(path, ".json")) {
    absl::StatusOr<Graph> graph = Graph::FromBinary(bytes);
    if (graph.ok() || absl::EndsWithIgnoreCase(path, ".pb")) return graph;
  }
  ASSIGN_OR_RETURN(const std::string text, DecodeText(std::move(bytes)));
  return Graph::FromJson(text);
}

absl::StatusOr<std::vector<Weight>> ReadWeights(const GraphFileOptions& options) {
  const InputOptions how{.descriptions = options.fills_weights ? Descriptions::kFillRandomly
                                                               : Descriptions::kRefuse};
  std::vector<Weight> weights;
  for (const auto& [name, operand] : options.weights) {
    ASSIGN_OR_RETURN(Tensor tensor, ReadTensor("weight " + Quote(name), operand, how));
    weights.push_back({name, std::move(tensor)});
  }
  return weights;
}

// A model starts with the tag of its IR version. No Graph message, JSON or saved graph does.
bool IsOnnx(const std::string& path, const Buffer& first) {
  return absl::EndsWithIgnoreCase(path, ".onnx") ||
         (absl::StartsWith(TextOf(first), "\x08") &&
          !absl::EndsWithIgnoreCase(path, kSavedGraphExtension));
}

// `model` is a path, or bytes.
template <typename Model>
absl::StatusOr<GraphInfo> PutOnnx(const Client& client, const Model& model,
                                  const GraphFileOptions& options) {
  if (!options.weights.empty()) {
    return AsUsageError(InvalidArgument("an ONNX model has its weights, so it takes no --weight"));
  }
  ProgressLine line(/*forced=*/false);
  const auto show = [&line](const Progress& progress) { line.Update(progress); };
  return client.LoadOnnx(model, options.name,
                         {.soc = options.soc, .plugins = options.plugins, .on_progress = show});
}

// Only a regular file can be read in any order, and has a folder for its external data.
bool IsOnnxFile(const std::string& path) {
  std::error_code ignored;
  if (path == "-" || !std::filesystem::is_regular_file(path, ignored)) return false;
  const absl::StatusOr<ByteSource> source = OpenForReading(path);
  return source.ok() && IsOnnx(path, (*source)(1).value_or(Buffer()));
}

absl::StatusOr<GraphInfo> Put(const Client& client, const std::string& path,
                              const GraphFileOptions& options) {
  ASSIGN_OR_RETURN(const ByteSource source, OpenForReading(path));
  ASSIGN_OR_RETURN(Buffer first, source(kPieceBytes));
  if (IsOnnx(path, first)) {
    ASSIGN_OR_RETURN(std::string model, ReadRest(first, source));
    return PutOnnx(client, Buffer::FromString(std::move(model)), options);
  }
  if (!options.plugins.empty()) {
    return AsUsageError(InvalidArgument("it is no ONNX model, so it takes no --plugin"));
  }
  if (absl::StartsWith(TextOf(first), kSavedGraphMagic) ||
      absl::EndsWithIgnoreCase(path, kSavedGraphExtension)) {
    if (!options.weights.empty()) {
      return AsUsageError(
          InvalidArgument("a saved graph has its weights, so it takes no --weight"));
    }
    const auto next = [&]() -> absl::StatusOr<Buffer> {
      return first.size() > 0 ? std::exchange(first, {}) : source(kPieceBytes);
    };
    return client.LoadGraph(next, options.name, {options.soc});
  }
  ASSIGN_OR_RETURN(std::string bytes, ReadRest(first, source));
  ASSIGN_OR_RETURN(const Graph bare, Parse(path, std::move(bytes)));
  ASSIGN_OR_RETURN(const std::vector<Weight> weights, ReadWeights(options));
  ASSIGN_OR_RETURN(const Graph graph, bare.WithWeights(weights));
  return client.PutGraph(graph, options.name, {options.soc});
}

}  // namespace

Flag WeightFlag(WeightOperands& weights) {
  const auto add = [&weights](absl::string_view text) {
    const size_t equals = text.find('=');
    if (equals == 0 || equals == absl::string_view::npos) {
      return InvalidArgument(Quote(text), " is not NAME=INPUT");
    }
    const auto [weight, is_new] = weights.emplace(text.substr(0, equals), text.substr(equals + 1));
    return is_new ? absl::OkStatus() : InvalidArgument(Quote(weight->first), " comes twice");
  };
  return {"weight", "NAME=INPUT", "Gives a graph's file a weight, such as w=w.npy; may repeat",
          add};
}

Flag PluginFlag(PluginChoices& plugins) {
  const auto add = [&plugins](absl::string_view text) {
    // A node's name may have an equals sign, and a plugin's may not.
    const size_t equals = text.rfind('=');
    if (equals == 0 || equals == absl::string_view::npos || equals + 1 == text.size()) {
      return InvalidArgument(Quote(text), " is not NODE=PLUGIN");
    }
    const auto [choice, is_new] = plugins.emplace(text.substr(0, equals), text.substr(equals + 1));
    return is_new ? absl::OkStatus() : InvalidArgument(Quote(choice->first), " comes twice");
  };
  return {"plugin", "NODE=PLUGIN", "In an ONNX model, replaces a node or an operator; may repeat",
          add};
}

// Only known endings count, because a graph's name may also contain a dot.
bool IsGraphFile(const std::string& operand) {
  for (const absl::string_view end : {kSavedGraphExtension, {".json"}, {".pb"}, {".onnx"}}) {
    if (absl::EndsWithIgnoreCase(operand, end)) return true;
  }
  return absl::StrContains(operand, '/');
}

absl::StatusOr<GraphInfo> PutGraphFile(const Client& client, const std::string& path,
                                       const GraphFileOptions& options) {
  if (IsOnnxFile(path)) return PutOnnx(client, path, options);
  absl::StatusOr<GraphInfo> graph = Put(client, path, options);
  return graph.ok() ? graph : WithContext(Quote(path), graph.status());
}

absl::StatusOr<std::string> ResolveOperator(const Client& client, const std::string& operand,
                                            const GraphFileOptions& options) {
  if (IsGraphFile(operand)) {
    ASSIGN_OR_RETURN(GraphInfo graph, PutGraphFile(client, operand, options));
    return std::move(graph.hash);
  }
  if (!options.plugins.empty()) {
    return AsUsageError(
        InvalidArgument("--plugin is for an ONNX model's file, not for ", Quote(operand)));
  }
  if (options.weights.empty()) return operand;
  return AsUsageError(InvalidArgument("weights are for a graph's file, not for ", Quote(operand)));
}

}  // namespace opkiln::cli
