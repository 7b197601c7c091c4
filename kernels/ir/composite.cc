#include "kernels/ir/composite.h"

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

absl::Status Check(absl::string_view role, const Composite::Declared& declared,
                   const TensorDesc& desc, NamedSizes& named, bool any_dtype = false) {
  absl::Status status;
  if (!any_dtype && declared.dtype.value_or(desc.dtype) != desc.dtype) {
    status = InvalidArgument("its dtype must be ", Name(*declared.dtype));
  } else if (declared.shape) {
    status = Match(*declared.shape, Original(desc).shape, named);
  }
  if (status.ok()) return status;
  return InvalidArgument("the graph's ", role, " ", Quote(declared.name), " is ", ToString(desc),
                         ", but ", status.message());
}

absl::StatusOr<NamedSizes> CheckInputs(const std::vector<Composite::Input>& inputs,
                                       const std::vector<std::optional<Graph::Input>>& given) {
  NamedSizes named;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!given[i])
      return InvalidArgument("the graph's input ", Quote(inputs[i].name), " is missing");
    RETURN_IF_ERROR(Check("input", inputs[i], given[i]->desc, named));
  }
  return named;
}

}  // namespace

absl::StatusOr<Graph> Composite::Instantiate(const std::vector<std::optional<Graph::Input>>& given,
                                             const Attributes& attributes,
                                             std::optional<DType> out_dtype,
                                             int64_t output_count) const {
  if (!attributes.empty()) {
    return InvalidArgument("unknown attribute ", Quote(attributes.begin()->first),
                           "; a graph takes none");
  }
  if (const size_t own = given.size() - weights.size(); own != inputs.size()) {
    return InvalidArgument("got ", own, " inputs, but the graph takes ", inputs.size(),
                           inputs.empty() ? "" : ": ", Names(inputs));
  }
  if (output_count > std::ssize(outputs)) {
    return InvalidArgument(output_count, " outputs were asked for, but the graph has ",
                           outputs.size(), ": ", Names(outputs));
  }
  RETURN_IF_ERROR(CheckInputs(inputs, given).status());
  Graph graph{.nodes = nodes};
  for (const std::optional<Graph::Input>& input : given) graph.inputs.push_back(*input);
  // The compiler may read only the values that a plan's key stands for.
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].decides_shape) graph.inputs[i].contents.reset();
  }
  for (const Output& output : outputs) graph.outputs.push_back(output.edge);
  if (output_count > 0) graph.outputs.resize(output_count);
  if (out_dtype) {
    graph.nodes.push_back({.op = "Cast",
                           .inputs = {graph.outputs.front()},
                           .attributes = {{"to", std::string(Name(*out_dtype))}}});
    graph.outputs.front() = {static_cast<int>(nodes.size())};
  }
  return graph;
}

absl::Status Composite::CheckResults(const std::vector<std::optional<Graph::Input>>& given,
                                     std::optional<DType> out_dtype,
                                     const std::vector<TensorDesc>& results) const {
  ASSIGN_OR_RETURN(NamedSizes named, CheckInputs(inputs, given));
  for (size_t i = 0; i < results.size(); ++i) {
    RETURN_IF_ERROR(Check("output", outputs[i], results[i], named, i == 0 && out_dtype));
  }
  return absl::OkStatus();
}

}  // namespace opkiln
