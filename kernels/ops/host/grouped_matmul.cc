#include <algorithm>
#include <ranges>

#include "kernels/dsl/contraction.h"
#include "kernels/ops/families.h"
#include "kernels/ops/host/host_values.h"
#include "kernels/ops/layers.h"
#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

// The shape of GroupedMatMul's result. The inputs are in its order.
absl::StatusOr<Shape> ShapeOfGroupedProduct(const TensorDesc& input, const TensorDesc& weights,
                                            const TensorDesc& indices, const TensorDesc* bias,
                                            bool transposes) {
  if (weights.shape.size() != 3 || indices.shape.size() != 2) {
    return InvalidArgument("weights is ", ToString(weights), " and group_indices is ",
                           ToString(indices), ", but they need 3 axes and 2");
  }
  const int64_t terms = weights.shape[transposes ? 2 : 1];
  const int64_t columns = weights.shape[transposes ? 1 : 2];
  RETURN_IF_ERROR(CheckShape("the input", input, {indices.shape[0], terms}));
  if (bias != nullptr) RETURN_IF_ERROR(CheckShape("bias", *bias, {weights.shape[0], columns}));
  return Shape{indices.shape[0], indices.shape[1], columns};
}

// The products of one group. Each pick is a flat position in group_indices.
Results ProductsOfGroup(const Arguments& in) {
  const bool transposes = in.Bool("transB");
  const absl::StatusOr<Shape> shape = ShapeOfGroupedProduct(
      in.Desc(0), in.Desc(1), in.Desc(2), in.Has(3) ? &in.Desc(3) : nullptr, transposes);
  in.builder().status.Update(shape.status());
  const int64_t group = in.Int("group");
  if (!in.ok() || !in.Require(group >= 0 && group < in[1].size(0), "group_indices holds ", group,
                              ", but there are ", in[1].size(0), " groups"))
    return {};
  const int64_t count = in[4].elements();
  const int64_t terms = in[0].size(1);
  const Value row = CheckIndex(Reshape(in[4], {count, 1}), in[2].elements()) / (*shape)[1];
  const Value rows = Gather(in[0], {count, terms}, {{0, 1}}, row * terms);
  const Value matrix = Arrange(Slice(in[1], 0, group, 1), transposes ? "gnk" : "gkn", "kn");
  const Value products = MatMul(rows, matrix);
  return {in.Has(3) ? products + Slice(in[3], 0, group, 1) : products};
}

// Sorting the picks by group makes one matrix product of each group's rows. The weights of a group
// that no row picks are never read.
absl::StatusOr<RunValues> GroupedMatMul(HostArguments& in) {
  const int64_t transposes = in.Bool("transB") ? 1 : 0;
  ASSIGN_OR_RETURN(const Shape shape,
                   ShapeOfGroupedProduct(in[0].desc, in[1].desc, in[2].desc,
                                         in.Has(3) ? &in[3].desc : nullptr, transposes != 0));
  const int64_t picks = in[2].desc.elements();
  if (picks == 0) {
    const DType bias = in[in.Has(3) ? 3 : 0].desc.dtype;
    const DType dtype = *CommonDType({in[0].desc.dtype, in[1].desc.dtype, bias});
    ASSIGN_OR_RETURN(RunTensor nothing, in.Allocate({dtype, shape}));
    return RunValues{std::move(nothing)};
  }
  const auto sorted = [&](const RunTensor& keys) {
    return in.Call("TopK", {RunTensor{{keys.desc.dtype, {picks}}, keys.contents}},
                   {{"k", picks}, {"largest", 0}});
  };
  ASSIGN_OR_RETURN(const std::vector<RunTensor> by_group, sorted(in[2]));
  const RunTensor& groups = by_group[0];
  const RunTensor& order = by_group[1];
  TensorList products;
  for (int64_t begin = 0, end = 0; begin < picks; begin = end) {
    const Number group = groups.NumberAt(begin);
    const auto is_of_group = [&](int64_t i) { return groups.NumberAt(i) == group; };
    end = *std::ranges::partition_point(std::views::iota(begin, picks), is_of_group);
    ASSIGN_OR_RETURN(RunTensor own, CopySlice(in, order, 0, begin, end - begin));
    ASSIGN_OR_RETURN(
        std::vector<RunTensor> results,
        in.Call("GroupedMatMul.group",
                {in[0], in[1], in[2], in.Has(3) ? in.value(3) : RunValue(), std::move(own)},
                {{"group", std::get<int64_t>(group)}, {"transB", transposes}}));
    RETURN_IF_ERROR(Append(in, products, std::move(results[0])));
  }
  ASSIGN_OR_RETURN(const RunTensor joined, Join(in, products.tensors, 0, false));
  products = {};
  // Sorting a permutation inverts it.
  ASSIGN_OR_RETURN(std::vector<RunTensor> inverse, sorted(order));
  inverse[1].desc.shape = in[2].desc.shape;
  ASSIGN_OR_RETURN(std::vector<RunTensor> output, in.Call("Gather", {joined, inverse[1]}));
  return RunValues{std::move(output[0])};
}

Descriptions DescribeGroupedMatMul(const DescribedArguments& in) {
  ASSIGN_OR_RETURN(
      const Shape shape,
      ShapeOfGroupedProduct(in[0], in[1], in[2], in.Has(3) ? &in[3] : nullptr, in.Bool("transB")));
  const DType dtype = *CommonDType({in[0].dtype, in[1].dtype, in[in.Has(3) ? 3 : 0].dtype});
  return std::vector{TensorDesc{dtype, shape}};
}

}  // namespace

Operator GroupedMatMulOperator() {
  const std::vector<InputDef> inputs{{"input", kFloats},
                                     {"weights", kFloats},
                                     Separate("group_indices", {DType::kInt32, DType::kInt64}),
                                     {"bias", kFloats, Presence::kOptional}};
  const AttributeDef transposes{"transB", AttributeType::kInt, 0};
  Operator op = HostOperator(
      "GroupedMatMul", "Each row of the input times each matrix of weights that its indices pick.",
      inputs, {"output"}, {transposes}, GroupedMatMul, DescribeGroupedMatMul);
  op.parts = {{.name = "GroupedMatMul.group",
               .inputs = inputs,
               .outputs = {"products"},
               .attributes = {transposes, {"group", AttributeType::kInt}},
               .define = ProductsOfGroup,
               .layouts = Layouts::kRearranging,
               .multiplies = true}};
  op.parts[0].inputs.push_back(Separate("picks", {DType::kInt64}));
  return op;
}

}  // namespace opkiln
