#include "service/models/catalogue.h"

#include <set>

#include "absl/strings/str_join.h"
#include "kernels/tensor/status.h"

namespace opkiln {

absl::StatusOr<Callee> Catalogue::Find(const std::string& caller, const std::string& name) {
  if (const Plugin* plugin = plugins_.PluginOrNull(name)) return Callee{&plugin->op(), plugin};
  if (const Operator* op = opkiln::OperatorOrNull(name)) return Callee{op};
  if (auto graph = graphs_.Use(caller, name, Clock::now()))
    return Callee{.graph = std::move(graph)};
  return Unknown(name);
}

absl::Status Catalogue::Unknown(const std::string& name) const {
  if (IsGraphHash(name)) return UnknownGraph(name);
  absl::Status unknown = FindOperator(name).status();
  if (plugins_.empty() || !absl::IsNotFound(unknown)) return unknown;
  constexpr size_t kLongestNames = 300;
  const auto append = [](std::string* out, const Operator* op) { absl::StrAppend(out, op->name); };
  const std::string names = absl::StrJoin(plugins_.Operators(), ", ", append);
  if (names.size() > kLongestNames) return unknown;
  return absl::NotFoundError(absl::StrCat(unknown.message(), " (the plugins are ", names, ")"));
}

const Operator* Catalogue::OperatorOrNull(absl::string_view name) const {
  const Plugin* plugin = plugins_.PluginOrNull(name);
  return plugin != nullptr ? &plugin->op() : opkiln::OperatorOrNull(name);
}

std::vector<std::string> Catalogue::Names(const std::string& caller) const {
  std::vector<std::string> names;
  for (const Family& family : AllFamilies()) {
    for (const Operator& op : family.operators) names.emplace_back(op.name);
  }
  for (const Operator* op : plugins_.Operators()) names.emplace_back(op->name);
  std::set<std::string> graphs;
  for (const GraphTable::Listed& listed : graphs_.List(caller)) {
    for (const auto& [name, time] : listed.names) graphs.insert(name);
  }
  names.insert(names.end(), graphs.begin(), graphs.end());
  return names;
}

absl::Status Catalogue::CheckGraphName(const std::string& name) const {
  // ONNX's other operators are UNIMPLEMENTED, and may run here one day.
  if (plugins_.PluginOrNull(name) == nullptr && absl::IsNotFound(FindOperator(name).status())) {
    return graphs_.CheckName(name);
  }
  return InvalidArgument("a graph cannot have the name ", name, ", which is an operator's");
}

}  // namespace opkiln
