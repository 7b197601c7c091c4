#include "kernels/ir/composite.h"

#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "kernels/tensor/layout.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

template <typename Tensors>
std::string Names(const Tensors& tensors) {
  return absl::StrJoin(tensors, ", ",
                       [](std::string* out, const auto& tensor) { *out += Quote(tensor.name); });
}

absl::Status CheckTensor(absl::string_view role, const Composite::Declared& declared,
                         const TensorDesc& desc, NamedSizes& named, bool any_dtype,
                         bool any_shape) {
  absl::Status status;
  if (!any_dtype && declared.dtype.value_or(desc.dtype) != desc.dtype) {
    status = InvalidArgument("its dtype must be ", Name(*declared.dtype));
  } else if (!any_shape && declared.shape) {
    status = Match(*declared.shape, Original(desc).shape, named);
  }
  if (status.ok()) return status;
  return InvalidArgument("the graph's ", role, " ", Quote(declared.name),
                         declared.is_sequence ? " holds " : " is ", ToString(desc), ", but ",
                         status.message());
}

}  // namespace

absl::Status Composite::Input::Check(const TensorDesc& desc, NamedSizes& named) const {
  return CheckTensor("input", *this, desc, named, false, false);
}

absl::Status Composite::Output::Check(const TensorDesc& desc, NamedSizes& named,
                                      bool is_cast) const {
  return CheckTensor("output", *this, desc, named, is_cast, shape && shape->is_hint);
}

absl::StatusOr<std::vector<int>> Composite::PickOutputs(const std::vector<std::string>& names,
                                                        int64_t count) const {
  if (count > std::ssize(outputs)) {
    return InvalidArgument(count, " outputs were asked for, but the graph has ", outputs.size(),
                           ": ", Names(outputs));
  }
  std::vector<int> picks(count < std::ssize(outputs) ? count : 0);
  std::iota(picks.begin(), picks.end(), 0);
  if (names.empty()) return picks;
  if (count > 0) return InvalidArgument("set only one of outputs and output_names");
  absl::flat_hash_map<absl::string_view, int> positions;
  for (int i = 0; i < std::ssize(outputs); ++i) positions.emplace(outputs[i].name, i);
  for (const std::string& name : names) {
    const auto found = positions.find(name);
    if (found == positions.end()) {
      return InvalidArgument("the graph has no output ", Quote(name), "; its outputs are ",
                             Names(outputs));
    }
    picks.push_back(found->second);
  }
  return picks;
}

absl::Status Composite::CheckInputCount(size_t count) const {
  if (count == inputs.size()) return absl::OkStatus();
  return InvalidArgument("got ", count, " inputs, but the graph takes ", inputs.size(),
                         inputs.empty() ? "" : ": ", Names(inputs));
}

absl::StatusOr<NamedSizes> Composite::CheckInputs(
    const std::vector<std::optional<Graph::Input>>& given) const {
  RETURN_IF_ERROR(CheckInputCount(given.size() - weights.size()));
  NamedSizes named;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!given[i])
      return InvalidArgument("the graph's input ", Quote(inputs[i].name), " is missing");
    RETURN_IF_ERROR(inputs[i].Check(given[i]->desc, named));
  }
  return named;
}

Graph Composite::Select(const std::vector<int>& picks, std::optional<DType> out_dtype) const {
  Graph graph{.nodes = nodes};
  for (size_t i = 0; i < (picks.empty() ? outputs.size() : picks.size()); ++i) {
    graph.outputs.push_back(Picked(picks, i).edge);
  }
  if (out_dtype) {
    graph.nodes.push_back({.op = "Cast",
                           .inputs = {graph.outputs.front()},
                           .attributes = {{"to", std::string(Name(*out_dtype))}}});
    graph.outputs.front() = {static_cast<int>(nodes.size())};
  }
  // A call of the whole graph reports a mistake in any node.
  return picks.empty() ? std::move(graph) : Prune(std::move(graph));
}

}  // namespace opkiln
