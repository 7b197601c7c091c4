#include <algorithm>
#include <utility>

#include "kernels/dsl/packing.h"
#include "kernels/fusion/kernel_writer.h"
#include "kernels/passes/passes.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

// Copies the expressions of one kernel to the end of another, with their accesses and scalars.
class ExprCopier {
 public:
  ExprCopier(const Kernel& from, Kernel& to) : from_(from), to_(to), copies_(from.exprs.size()) {}

  // The operands of expression `id` must have copies already.
  Expr& Copy(int id) {
    Expr expr = from_.exprs[id];
    for (int& operand : expr.operands) operand = copies_[operand];
    if (expr.has_access()) expr.slot = to_.Add(from_.accesses[expr.slot]);
    if (expr.primitive == Primitive::kScalar) {
      to_.scalars.push_back(from_.scalars[expr.slot]);
      expr.slot = static_cast<int>(to_.scalars.size()) - 1;
    }
    copies_[id] = to_.Add(std::move(expr));
    return to_.exprs.back();
  }

  int& CopyOf(int id) { return copies_[id]; }

 private:
  const Kernel& from_;
  Kernel& to_;
  std::vector<int> copies_;
};

int SumOf(const Kernel& kernel) {
  const auto sum = std::ranges::find(kernel.exprs, Primitive::kContract, &Expr::primitive);
  return static_cast<int>(sum - kernel.exprs.begin());
}

// The logical kernel, with the contraction of `packed` in place of its own. `packed` ends with that
// contraction and its store.
Kernel Splice(const Kernel& logical, const Kernel& packed) {
  Kernel result{packed.loop};
  ExprCopier from_logical(logical, result);
  ExprCopier from_packed(packed, result);
  const int sum = SumOf(logical);
  const auto& operands = logical.exprs[sum].operands;
  for (int id = 0; id < std::ssize(logical.exprs); ++id) {
    if (id == operands[0] || id == operands[1]) continue;
    if (id != sum) {
      from_logical.Copy(id);
      continue;
    }
    const int packed_sum = SumOf(packed);
    for (int part = 0; part <= packed_sum; ++part) from_packed.Copy(part);
    for (size_t extra = 2; extra < operands.size(); ++extra)
      result.exprs.back().operands.push_back(from_logical.CopyOf(operands[extra]));
    from_logical.CopyOf(sum) = from_packed.CopyOf(packed_sum);
  }
  return result;
}

// The kernel, with a cast to float32 ahead of each of its stores to this buffer.
Kernel WithWideStores(const Kernel& kernel, int buffer, const Origin& origin) {
  Kernel result{kernel.loop};
  ExprCopier copier(kernel, result);
  for (int id = 0; id < std::ssize(kernel.exprs); ++id) {
    const Expr& expr = kernel.exprs[id];
    if (!expr.writes() || kernel.accesses[expr.slot].buffer != buffer) {
      copier.Copy(id);
      continue;
    }
    const int wide = result.Add(Expr{.primitive = Primitive::kCast,
                                     .dtype = DType::kFloat32,
                                     .operands = {copier.CopyOf(expr.operands[0])},
                                     .origin = origin});
    Expr& store = copier.Copy(id);
    store.operands = {wide};
    store.dtype = result.accesses.back().dtype = DType::kFloat32;
  }
  return result;
}

class PackPass {
 public:
  explicit PackPass(Compilation& compilation)
      : compilation_(compilation), plan_(compilation.plan()), uses_(plan_.buffers.size()) {
    for (const Kernel& kernel : compilation.kernels) {
      for (const Access& access : kernel.accesses) {
        if (access.buffer && !access.is_store) ++uses_[*access.buffer].reads;
      }
    }
    for (const Plan::Output& output : plan_.outputs) ++uses_[output.buffer].reads;
  }

  // Adds the kernel to the compilation's, after any that lay out its factors.
  absl::Status Add(Kernel kernel) {
    if (kernel.loop.contraction) {
      ASSIGN_OR_RETURN(kernel, WithLayout(std::move(kernel)));
    }
    for (const Access& access : kernel.accesses) {
      if (access.is_store) uses_[*access.buffer].writers.push_back(compilation_.kernels.size());
    }
    compilation_.kernels.push_back(std::move(kernel));
    return absl::OkStatus();
  }

 private:
  struct Use {
    int reads = 0;
    // Positions among the compilation's kernels.
    std::vector<size_t> writers;
  };

  absl::StatusOr<Kernel> WithLayout(Kernel kernel) {
    const Expr& sum = kernel.exprs[SumOf(kernel)];
    Access& left = kernel.accesses[kernel.exprs[sum.operands[0]].slot];
    const Access& right = kernel.accesses[kernel.exprs[sum.operands[1]].slot];
    WidenWhereWritten(left, sum.origin);

    Program program;
    program.stages.reserve(16);
    dsl::Builder builder{&program};
    const dsl::Value left_source = Load(builder, left);
    const dsl::Value right_source = Load(builder, right);
    const bool is_resident =
        right.buffer < plan_.inputs && compilation_.graph.inputs[*right.buffer].is_resident;
    program.outputs = {
        PackAndContract(*kernel.loop.contraction, left_source, left, right_source, right,
                        kernel.loop.extents,
                        {compilation_.multiplier, is_resident, compilation_.target().is_host})
            .id()};
    RETURN_IF_ERROR(WithContext(plan_.nodes[*sum.origin.node], builder.status));
    for (Stage& stage : program.stages) stage.origin = sum.origin;
    ASSIGN_OR_RETURN(const Kernel packed, AddKernelsOf(program));
    return Splice(kernel, packed);
  }

  // Adds all of the program's kernels but its contraction's, which it gives.
  absl::StatusOr<Kernel> AddKernelsOf(Program& program) {
    FoldConstants(program, compilation_);
    SplitReductions(program);
    const auto checkpoint = [&](int64_t work) { return compilation_.Checkpoint(work); };
    ASSIGN_OR_RETURN(const std::vector<Group> groups,
                     Partition(program, /*has_epilogues=*/false, checkpoint));
    KernelWriter writer(program, compilation_.kernels, plan_);
    for (const Group& group : groups) RETURN_IF_ERROR(writer.Write(group));
    Kernel last = std::move(compilation_.kernels.back());
    compilation_.kernels.pop_back();
    // The sums go on to the logical kernel's epilogue, and not to the buffer that they have got.
    plan_.buffers.pop_back();
    return last;
  }

  // The whole buffer that an access reads.
  dsl::Value Load(dsl::Builder& builder, const Access& access) const {
    const int buffer = *access.buffer;
    const Plan::Storage& storage = plan_.buffers[buffer];
    Stage stage{{Primitive::kLoad, access.dtype, {}, buffer},
                {storage.bytes / SizeOf(access.dtype)}};
    const std::optional<Buffer>& contents =
        buffer < plan_.inputs ? compilation_.graph.inputs[buffer].contents : storage.contents;
    if (contents) stage.contents = *contents;
    return {builder, std::move(stage), access.dtype};
  }

  // The vector unit multiplies 16-bit floats as float32. If nothing else reads such a factor, the
  // kernels that make it can widen it, which saves a copy.
  void WidenWhereWritten(Access& factor, const Origin& origin) {
    const bool has_own_multiplier =
        factor.dtype == DType::kBfloat16 && compilation_.multiplier >= Multiplier::kPairs;
    const Use& use = uses_[*factor.buffer];
    std::vector<Kernel>& kernels = compilation_.kernels;
    const auto scatters = [&](size_t i) { return kernels[i].loop.sweep == Primitive::kScatter; };
    if (!kHalfFloats.Contains(factor.dtype) || has_own_multiplier || use.reads > 1 ||
        use.writers.empty() || std::ranges::any_of(use.writers, scatters)) {
      return;
    }
    for (size_t i : use.writers) kernels[i] = WithWideStores(kernels[i], *factor.buffer, origin);
    plan_.buffers[*factor.buffer].bytes *= 2;
    factor.dtype = DType::kFloat32;
  }

  Compilation& compilation_;
  Plan& plan_;
  // For each buffer that the plan had before this pass.
  std::vector<Use> uses_;
};

}  // namespace

absl::Status Pack(Compilation& compilation) {
  const auto contracts = [](const Kernel& kernel) { return kernel.loop.contraction != nullptr; };
  if (std::ranges::none_of(compilation.kernels, contracts)) return absl::OkStatus();
  PackPass pass(compilation);
  for (Kernel& kernel : std::exchange(compilation.kernels, {})) {
    RETURN_IF_ERROR(pass.Add(std::move(kernel)));
  }
  return absl::OkStatus();
}

}  // namespace opkiln
