#include "kernels/lower/turned_inputs.h"

#include <algorithm>

#include "kernels/dsl/channels_last.h"

namespace opkiln {

size_t TurnChannelsLast(const Operator& op, const Graph::Node& node,
                        std::vector<std::optional<NodeInput>>& inputs) {
  const auto leader = std::ranges::find_if(
      inputs, [](const auto& input) { return input && HasChannelsLast(input->value); });
  if (leader == inputs.end()) return 0;
  const Shape shape = (*leader)->desc.shape;
  const auto is_one_value = [](const NodeInput& input) {
    return input.desc.elements() == 1 && input.desc.shape.size() <= 1;
  };
  // No node that is turned can then fail for its shapes, and show them in the wrong order.
  const auto follows = [&](const std::optional<NodeInput>& input) {
    if (!input || is_one_value(*input)) return true;
    const Shape& own = input->desc.shape;
    const bool broadcasts = op.layouts == Layouts::kElementwise;
    return input->desc.format == Format::kNd &&
           (broadcasts ? BroadcastShapes(own, shape).value_or(Shape()) == shape : own == shape);
  };
  const auto block = node.attributes.find("block_size");
  const bool has_blocks = block != node.attributes.end() && block->second != Attribute(int64_t{0});
  const bool is_pointwise = op.layouts == Layouts::kElementwise || (op.is_pointwise && !has_blocks);
  // A pool knows the format NHWC, but MaxPool's indices would count in that.
  const bool is_pool =
      op.blocks && !op.multiplies && inputs.size() == 1 && node.outputs <= 1 && shape.size() == 4;
  if (!(is_pointwise || is_pool) || !std::ranges::all_of(inputs, follows)) return 0;

  for (std::optional<NodeInput>& input : inputs) {
    if (!input || is_one_value(*input)) continue;
    input->value =
        WithChannelsLast(Reshape(input->value, PadToRank(input->desc.shape, shape.size())));
    input->desc = {input->desc.dtype, input->value.shape(), is_pool ? Format::kNhwc : Format::kNd};
    input->contents.reset();
  }
  return shape.size();
}

}  // namespace opkiln
