#include "service/models/catalogue.h"

#include <algorithm>
#include <future>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

absl::Status CheckSpelling(const std::string& name) {
  constexpr size_t kLongest = 128;
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_.-", c);
  };
  if (name.size() <= kLongest && absl::ascii_isalpha(name[0]) &&
      std::ranges::all_of(name, is_plain)) {
    return absl::OkStatus();
  }
  return InvalidArgument("a graph's name is up to ", kLongest,
                         " letters, digits and _.- and starts with a letter, unlike ", Quote(name));
}

absl::Status ReadOnly(const std::string& key) {
  return InvalidArgument("the graph ", Quote(key),
                         " is from the server's --graph-dir, and cannot be replaced or removed");
}

// " (the models are a, b)", or nothing if there are none or too many.
std::string MentionModels(const std::vector<std::string>& names) {
  constexpr size_t kLongest = 300;
  const std::string list = absl::StrJoin(names, ", ");
  if (names.empty() || list.size() > kLongest) return "";
  return absl::StrCat(" (the models are ", list, ")");
}

}  // namespace

Callee Catalogue::FindOperator(const std::string& name) const {
  if (const Operator* op = OperatorOrNull(name)) return {op};
  std::shared_ptr<const Plugin> plugin = plugins_.PluginOrNull(name);
  const Operator* op = plugin ? &plugin->op() : nullptr;
  return {op, std::move(plugin)};
}

absl::StatusOr<Callee> Catalogue::Find(const std::string& caller, const std::string& key) {
  const auto [name, version] = ModelKey::Parse(key);
  Callee callee = FindOperator(name);
  if (callee.op == nullptr) {
    const Time now = Clock::now();
    std::optional<absl::StatusOr<Callee>> model = models_.Find({name, version}, now);
    if (model && (model->ok() || version)) return *std::move(model);
    // A model that cannot serve yet hides nothing.
    callee = graphs_.Use(caller, name, now);
    if (!callee.graph && model) return *std::move(model);
    if (!callee.graph) callee = models_.FindHash(name, now).value_or(Callee());
    if (!callee.graph) return Unknown(name);
  }
  if (version.value_or(callee.version) == callee.version) return callee;
  return absl::NotFoundError(
      absl::StrCat(name, " has no version ", *version, "; its only one is ", callee.version));
}

absl::StatusOr<Callee> Catalogue::Await(const std::string& caller, const std::string& key,
                                        const std::function<bool()>& is_cancelled) {
  absl::StatusOr<Callee> callee = Find(caller, key);
  if (!IsNotLoaded(callee.status())) return callee;
  const auto promise = std::make_shared<std::promise<absl::StatusOr<Callee>>>();
  auto loaded = promise->get_future();
  models_.Demand(ModelKey::Parse(key),
                 [promise](absl::StatusOr<Callee> found) { promise->set_value(std::move(found)); });
  while (loaded.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
    if (is_cancelled()) return absl::CancelledError("the client went away");
  }
  return loaded.get();
}

absl::Status Catalogue::Unknown(const std::string& name) const {
  if (IsGraphHash(name)) return UnknownGraph(name);
  absl::Status unknown = opkiln::FindOperator(name).status();
  if (!absl::IsNotFound(unknown)) return unknown;
  std::vector<std::string> models;
  for (const ModelStatus& model : models_.List()) {
    if (model.is_default) models.push_back(model.name);
  }
  return absl::NotFoundError(
      absl::StrCat(unknown.message(), CurrentPlugins().Hint(), MentionModels(models)));
}

std::vector<std::string> Catalogue::OperatorNames() const {
  std::vector<std::string> names;
  for (const Family& family : AllFamilies()) {
    for (const Operator& op : family.operators) names.emplace_back(op.name);
  }
  const std::shared_ptr<const PluginTable::Contents> contents = plugins_.contents();
  for (const auto& [name, plugin] : contents->plugins) names.push_back(name);
  return names;
}

std::vector<GraphTable::Listed> Catalogue::ListGraphs(const std::string& caller) const {
  std::vector<GraphTable::Listed> graphs = graphs_.List(caller);
  std::map<std::string, size_t> positions;
  for (const ModelStatus& model : models_.List()) {
    if (!model.is_default) continue;
    const auto [found, is_new] = positions.emplace(model.graph->composite->hash, graphs.size());
    if (is_new) graphs.push_back({.graph = model.graph, .version = model.version});
    graphs[found->second].names.emplace(model.name, model.loaded_at);
  }
  return graphs;
}

absl::StatusOr<GraphTable::Listed> Catalogue::DescribeGraph(
    const std::string& caller, const std::string& key, const std::function<bool()>& is_cancelled) {
  const std::string name = ModelKey::Parse(key).name;
  const bool is_model = models_.Contains(name);
  const absl::StatusOr<Callee> callee = Await(caller, key, is_cancelled);
  if (!callee.ok() && is_model) return callee.status();
  if (!callee.ok() || !callee->graph) return UnknownGraph(key);
  for (GraphTable::Listed& listed : graphs_.List(caller)) {
    if (listed.meter == callee->meter) return std::move(listed);
  }
  GraphTable::Listed listed{.graph = callee->graph, .version = callee->version};
  for (const ModelStatus& model : models_.List()) {
    if (model.is_default && model.graph->composite->hash == callee->graph->composite->hash)
      listed.names.emplace(model.name, model.loaded_at);
  }
  return listed;
}

absl::Status Catalogue::DeleteGraph(const std::string& caller, const std::string& key) {
  absl::Status deleted = graphs_.Delete(caller, key);
  if (deleted.ok()) return deleted;
  const bool is_model =
      models_.Contains(ModelKey::Parse(key).name) || models_.FindHash(key, Clock::now());
  return is_model ? ReadOnly(key) : deleted;
}

std::vector<ModelStatus> Catalogue::ModelsWith(const std::vector<GraphTable::Listed>& graphs,
                                               size_t most_names) const {
  std::vector<ModelStatus> list = models_.List();
  const std::shared_ptr<const PluginTable::Contents> contents = plugins_.contents();
  for (const auto& [file, failure] : contents->failures) {
    list.push_back({.name = file, .state = ModelStatus::State::kFailed, .failure = failure});
  }
  std::map<std::string, std::vector<const GraphTable::Listed*>> by_name;
  for (const GraphTable::Listed& listed : graphs) {
    for (const auto& [name, time] : listed.names) {
      if (!models_.Contains(name)) by_name[name].push_back(&listed);
    }
  }
  for (const auto& [name, holders] : by_name) {
    if (most_names-- == 0) break;
    for (const GraphTable::Listed* listed : holders) {
      list.push_back({.name = name,
                      .is_default = true,
                      .graph = listed->graph,
                      .loaded_at = listed->names.at(name),
                      .calls = listed->meter->sums()});
    }
  }
  return list;
}

std::vector<ModelStatus> Catalogue::ModelsOf(const std::string& caller) const {
  return ModelsWith(graphs_.List(caller), SIZE_MAX);
}

std::vector<ModelStatus> Catalogue::ModelsOfAll(size_t most_names) const {
  return ModelsWith(graphs_.ListNamed(), most_names);
}

absl::Status Catalogue::CheckModelName(const std::string& name) const {
  // ONNX's other operators are UNIMPLEMENTED, and may run here one day.
  if (!plugins_.PluginOrNull(name) && absl::IsNotFound(opkiln::FindOperator(name).status())) {
    return CheckSpelling(name);
  }
  return InvalidArgument("a graph cannot have the name ", name, ", which is an operator's");
}

absl::Status Catalogue::CheckGraphName(const std::string& name) const {
  if (name.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckModelName(name));
  return models_.Contains(name) ? ReadOnly(name) : absl::OkStatus();
}

}  // namespace opkiln
