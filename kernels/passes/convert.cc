#include <algorithm>
#include <map>

#include "kernels/dsl/quantised.h"
#include "kernels/lower/lowering.h"
#include "kernels/ops/registry.h"
#include "kernels/passes/passes.h"
#include "kernels/tensor/layout.h"

namespace opkiln {
namespace {

using Edge = Graph::Edge;

// One tensor of the caller's graph.
struct Tensor {
  // As the caller would get it.
  TensorDesc desc;
  // The formats in which the new graph has it so far. Reusing them is what cancels inverse pairs.
  std::vector<Edge> forms;
};

// Blocking by channels says which axis those are, even of an ND tensor.
bool NamesAxes(const TensorDesc& desc) {
  return desc.format == Format::kFractalNz ? desc.ori_format != Format::kNd
                                           : desc.format != Format::kNd;
}

// The plain formats with channels first are all one order of axes.
Format OrderOf(Format plain) {
  return plain == Format::kNchw || plain == Format::kNcdhw ? Format::kNd : plain;
}

// Whether each element has the same place in both. `b` is blocked.
bool SameLayout(const TensorDesc& a, const TensorDesc& b) {
  if (a.format != b.format || a.shape != b.shape) return false;
  if (a.format == Format::kFractalNz && a.ori_format != b.ori_format) return false;
  const absl::StatusOr<TensorDesc> alike = InFormat(Original(a), b.ori_format);
  return alike.ok() && alike->shape == b.ori_shape;
}

// Builds the new graph. It lowers each node on trial, to check it and to learn its results.
class Converter {
 public:
  Converter(const Graph& graph, const dsl::Target& target)
      : graph_{.inputs = graph.inputs, .carries = graph.carries},
        reorders_(target.leeway.reorders),
        // No guess changes a result's description, and the plain methods are quicker to lower.
        trial_(graph, program_, {target.is_host, {.reorders = reorders_}}) {
    const std::vector<Graph::Input>& inputs = graph.inputs;
    for (int i = 0; i < std::ssize(inputs); ++i)
      tensors_[{.index = i}] = {inputs[i].desc, {{.index = i}}};
  }

  absl::Status AddNode(const Graph::Node& node, int number) {
    ASSIGN_OR_RETURN(const Operator* op, FindOperator(node.op));
    Inputs inputs;
    for (const std::optional<Edge>& edge : node.inputs) {
      ASSIGN_OR_RETURN(inputs.emplace_back(), edge ? Find(*edge) : nullptr);
    }
    // A dtype of one byte has wider blocks, so a Cast of its own makes it.
    Graph::Node own = node;
    const bool is_narrowed = op->blocks && node.out_dtype && SizeOf(*node.out_dtype) == 1 &&
                             !inputs.empty() && inputs[0] != nullptr &&
                             IsFloat(inputs[0]->desc.dtype);
    if (is_narrowed) own.out_dtype = DType::kFloat64;
    if (op->layouts == Layouts::kOwn) own.out_dtype.reset();
    ASSIGN_OR_RETURN(std::vector<Tensor> results, op->layouts == Layouts::kOwn
                                                      ? AddOwn(own, *op, inputs)
                                                      : AddOrdinary(own, *op, inputs));
    if (own.out_dtype != node.out_dtype) {
      const Graph::Node cast{node.name, "Cast", {}, {{"to", std::string(Name(*node.out_dtype))}}};
      ASSIGN_OR_RETURN(const auto cast_results,
                       AddOrdinary(cast, **FindOperator(cast.op), {results.data()}));
      results[0] = cast_results[0];
    }
    last_outputs_.clear();
    for (int i = 0; i < std::ssize(results); ++i)
      tensors_[last_outputs_.emplace_back(Edge{number, i})] = std::move(results[i]);
    return absl::OkStatus();
  }

  absl::StatusOr<Graph> Finish(const std::vector<Edge>& outputs) && {
    for (const Edge& edge : outputs.empty() ? last_outputs_ : outputs) {
      ASSIGN_OR_RETURN(Tensor * tensor, Find(edge));
      ASSIGN_OR_RETURN(graph_.outputs.emplace_back(), FormOf(*tensor, tensor->desc.format));
    }
    return Prune(std::move(graph_));
  }

 private:
  // Null for an omitted one.
  using Inputs = std::vector<Tensor*>;

  absl::StatusOr<std::vector<Tensor>> AddOwn(const Graph::Node& node, const Operator& op,
                                             const Inputs& inputs) {
    ASSIGN_OR_RETURN(std::vector<Tensor> results, AddAsStored(node, inputs));
    if (op.name == "TransData" && !node.attributes.contains("src_format")) {
      std::vector<Edge>& forms = results[0].forms;
      // A node may have made that very form. A caller's own could have anything in its padding.
      for (const Edge& form : inputs[0]->forms) {
        if (form.node && DescOf(form) == results[0].desc) forms = {form};
      }
      const Edge own = forms.front();
      std::ranges::remove_copy(inputs[0]->forms, std::back_inserter(forms), own);
    }
    return results;
  }

  absl::StatusOr<std::vector<Tensor>> AddOrdinary(const Graph::Node& node, const Operator& op,
                                                  const Inputs& inputs) {
    // Inputs whose axes have names follow the first such.
    std::optional<TensorDesc> leader;
    const auto plain_format = [&](size_t i) {
      const TensorDesc original = Original(inputs[i]->desc);
      const bool follows = NamesAxes(inputs[i]->desc);
      if (follows && !leader) leader = original;
      return follows && leader->shape.size() == original.shape.size() ? leader->format
                                                                      : original.format;
    };
    const std::optional<Format> blocked = BlocksFor(node, op, inputs);
    ASSIGN_OR_RETURN(std::vector<Tensor> results, Add(node, inputs, [&](size_t i) {
                       const Format plain = plain_format(i);
                       return i == 0 ? blocked.value_or(plain) : plain;
                     }));
    if (op.layouts != Layouts::kElementwise && op.layouts != Layouts::kChannelwise) return results;

    const TensorDesc& first = inputs[0]->desc;
    for (Tensor& result : results) {
      result.desc = Original(result.desc);
      if (!IsBlocked(first.format) || result.desc.shape.size() != first.ori_shape.size()) continue;
      ASSIGN_OR_RETURN(result.desc, InFormat(result.desc, first.format));
    }
    if (op.layouts == Layouts::kElementwise) RETURN_IF_ERROR(RedoOnBlocks(node, inputs, results));
    return results;
  }

  // The blocked format in which a channelwise node gets its first input, if any.
  std::optional<Format> BlocksFor(const Graph::Node& node, const Operator& op,
                                  const Inputs& inputs) const {
    std::vector<TensorDesc> plain;
    for (size_t i = 0; op.blocks && i < inputs.size() && inputs[i] != nullptr; ++i) {
      plain.push_back(Original(inputs[i]->desc));
    }
    const size_t rank = plain.empty() ? 0 : plain[0].shape.size();
    if (rank != 4 && rank != 5) return std::nullopt;
    // A product of two tensors that were dequantised reads their bytes, which have no blocks.
    const auto is_quantised = [&](size_t i) {
      return i < plain.size() && QuantisedOf(trial_.Follow(inputs[i]->forms.front())->value);
    };
    if (op.multiplies && reorders_ && is_quantised(0) && is_quantised(1)) return std::nullopt;
    const Format format = rank == 4 ? Format::kNc1hwc0 : Format::kNdc1hwc0;
    const Blocks blocks = op.blocks(node, plain);
    const bool is_stored_so = DescOf(inputs[0]->forms.front()).format == format;
    const bool gets = blocks == Blocks::kNeeded || (blocks == Blocks::kTaken && is_stored_so);
    return gets ? std::optional(format) : std::nullopt;
  }

  // Adds the elementwise node that was added last again, on blocks, if an input of its result's
  // size is stored so and the others can follow. The first then goes unused.
  absl::Status RedoOnBlocks(Graph::Node node, const Inputs& inputs, std::vector<Tensor>& results) {
    const std::vector<std::optional<Edge>> plain = graph_.nodes.back().inputs;
    const auto leads = [&](const Tensor* input) {
      if (input == nullptr) return false;
      const TensorDesc stored = DescOf(input->forms.front());
      if (!IsBlocked(stored.format)) return false;
      return std::ranges::all_of(results, [&](const Tensor& each) {
        const absl::StatusOr<TensorDesc> alike = InFormat(DescOf(each.forms[0]), stored.format);
        return alike.ok() && alike->ori_format == stored.ori_format && SameLayout(*alike, stored);
      });
    };
    const auto leader = std::ranges::find_if(inputs, leads);
    if (leader == inputs.end()) return absl::OkStatus();
    const TensorDesc layout = DescOf((*leader)->forms.front());
    node.inputs = plain;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] == nullptr) continue;
      ASSIGN_OR_RETURN(node.inputs[i], BesideBlocks(*inputs[i], *plain[i], layout));
      if (!node.inputs[i]) return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const std::vector<Tensor> blocked, Append(std::move(node)));
    for (size_t i = 0; i < results.size(); ++i) results[i].forms = blocked[i].forms;
    return absl::OkStatus();
  }

  // A form of the tensor that broadcasts with `layout` as its form `plain` does with the original.
  absl::StatusOr<std::optional<Edge>> BesideBlocks(const Tensor& tensor, Edge plain,
                                                   const TensorDesc& layout) {
    const TensorDesc desc = DescOf(plain);
    if (desc.elements() == 1 && desc.format == Format::kNd) return plain;
    const Shape shape = PadToRank(desc.shape, layout.ori_shape.size());
    const absl::StatusOr<TensorDesc> wanted =
        InFormat({desc.dtype, shape, layout.ori_format}, layout.format);
    if (!wanted.ok()) return std::nullopt;
    // An operand is taken as it lies. So its other forms only serve if they name its axes alike.
    const bool agrees = OrderOf(desc.format) == OrderOf(layout.ori_format);
    if (!agrees && desc.format != Format::kNd) return std::nullopt;
    for (const Edge& form : tensor.forms) {
      if (agrees && SameLayout(DescOf(form), layout)) return form;
    }
    const bool is_by_channels =
        layout.format == Format::kNc1hwc0 || layout.format == Format::kNdc1hwc0;
    const size_t channels = is_by_channels ? ChannelAxis(layout.ori_format) : 0;
    if (!is_by_channels || shape[channels] != layout.ori_shape[channels] ||
        wanted->shape.back() != layout.shape.back()) {
      return std::nullopt;
    }
    for (const Edge& form : tensor.forms) {
      if (agrees && DescOf(form) == *wanted) return form;
    }
    if (shape != desc.shape) {
      ASSIGN_OR_RETURN(plain, Insert("Reshape", plain,
                                     {{"shape", std::vector(shape.begin(), shape.end())},
                                      {"allowzero", int64_t{1}}}));
    }
    return Insert("TransData", plain,
                  {{"src_format", std::string(Name(layout.ori_format))},
                   {"dst_format", std::string(Name(layout.format))}});
  }

  absl::StatusOr<std::vector<Tensor>> AddAsStored(const Graph::Node& node, const Inputs& inputs) {
    return Add(node, inputs, [&](size_t i) { return inputs[i]->desc.format; });
  }

  absl::StatusOr<std::vector<Tensor>> Add(Graph::Node node, const Inputs& inputs,
                                          absl::FunctionRef<Format(size_t)> format_of) {
    node.inputs.assign(inputs.size(), std::nullopt);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] == nullptr) continue;
      ASSIGN_OR_RETURN(node.inputs[i], FormOf(*inputs[i], format_of(i)));
    }
    return Append(std::move(node));
  }

  absl::StatusOr<Edge> Insert(const std::string& op, const Edge& input, Attributes attributes) {
    ASSIGN_OR_RETURN(const std::vector<Tensor> results, Append({.op = op,
                                                                .inputs = {input},
                                                                .attributes = std::move(attributes),
                                                                .is_inserted = true}));
    return results[0].forms[0];
  }

  absl::StatusOr<std::vector<Tensor>> Append(Graph::Node node) {
    RETURN_IF_ERROR(trial_.AddNode(node));
    graph_.nodes.push_back(std::move(node));
    std::vector<Tensor> results;
    for (const Edge& edge : trial_.OutputsOf(static_cast<int>(graph_.nodes.size()) - 1)) {
      results.push_back({DescOf(edge), {edge}});
    }
    return results;
  }

  absl::StatusOr<Edge> FormOf(Tensor& tensor, Format format) {
    ASSIGN_OR_RETURN(const TensorDesc wanted, InFormat(tensor.desc, format));
    for (const Edge& form : tensor.forms) {
      if (DescOf(form) == wanted) return form;
    }
    ASSIGN_OR_RETURN(const Edge form, Insert("TransData", tensor.forms.front(),
                                             {{"dst_format", std::string(Name(format))}}));
    return tensor.forms.emplace_back(form);
  }

  TensorDesc DescOf(const Edge& form) const { return trial_.Follow(form)->desc; }

  absl::StatusOr<Tensor*> Find(const Edge& edge) {
    const auto found = tensors_.find(edge);
    if (found != tensors_.end()) return &found->second;
    return InvalidArgument("an edge comes from no input and no earlier node");
  }

  Graph graph_;
  const bool reorders_;
  Program program_;
  Lowering trial_;
  std::map<Edge, Tensor> tensors_;
  std::vector<Edge> last_outputs_;
};

bool HasFormats(const Graph& graph) {
  const auto makes_one = [](const Graph::Node& node) {
    const absl::StatusOr<const Operator*> op = FindOperator(node.op);
    return op.ok() && ((*op)->layouts == Layouts::kOwn || (*op)->blocks);
  };
  return std::ranges::any_of(graph.nodes, makes_one) ||
         std::ranges::any_of(graph.inputs,
                             [](const auto& input) { return input.desc.format != Format::kNd; });
}

}  // namespace

absl::Status Convert(Compilation& compilation) {
  Graph& graph = compilation.graph;
  for (Graph::Input& input : graph.inputs) {
    RETURN_IF_ERROR(Validate(input.desc));
    if (!IsBlocked(input.desc.format)) input.desc = Original(input.desc);
  }
  if (!HasFormats(graph)) return absl::OkStatus();
  Converter converter(graph, compilation.target());
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    RETURN_IF_ERROR(compilation.Checkpoint(1));
    RETURN_IF_ERROR(converter.AddNode(graph.nodes[i], i));
  }
  ASSIGN_OR_RETURN(graph, std::move(converter).Finish(graph.outputs));
  return absl::OkStatus();
}

}  // namespace opkiln
