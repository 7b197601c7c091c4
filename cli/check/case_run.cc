#include "cli/check/case_run.h"

#include <algorithm>
#include <iostream>

#include "cli/common/calls/kernel_report.h"
#include "cli/common/io/text.h"
#include "kernels/tensor/layout.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli::check {
namespace {

// An exact answer may be a flat list, and axes of size 1 come and go with keepdims.
bool ShapesCorrespond(const TensorDesc& got, const TensorDesc& want) {
  const auto squeezed = [](Shape shape) {
    shape.erase(std::ranges::remove(shape, 1).begin(), shape.end());
    return shape;
  };
  if (want.shape.size() <= 1) return got.elements() == want.elements();
  return squeezed(got.shape) == squeezed(want.shape);
}

using Verdict = Outcome::Verdict;

absl::StatusOr<Tensor> Convert(const Client& client, const Tensor& tensor, Format format) {
  if (tensor.desc.format == format) return tensor;
  ASSIGN_OR_RETURN(Result result,
                   client.Execute({.op = "TransData",
                                   .inputs = {tensor},
                                   .attrs = {{"dst_format", std::string(Name(format))}}}));
  return std::move(result.outputs.front());
}

// Converts to a plain format, so that padding is not compared. An ND tensor may hold the blocks
// that the case declares.
absl::StatusOr<Tensor> Unblock(const Client& client, Tensor tensor, const TensorDesc& declared) {
  TensorDesc& desc = tensor.desc;
  if (desc.format == Format::kNd && IsBlocked(declared.format) && desc.shape == declared.shape) {
    desc = {desc.dtype, desc.shape, declared.format, declared.ori_shape, declared.ori_format};
  }
  return Convert(client, tensor, Original(desc).format);
}

// Ascend stores a bool as an 8-bit integer, and a scalar with one axis.
bool MatchesDeclaration(const TensorDesc& got, const CaseTensor& declared) {
  const TensorDesc& want = declared.desc;
  const bool has_bool = got.dtype == DType::kBool || want.dtype == DType::kBool;
  const bool dtype_suits =
      got.dtype == want.dtype || (has_bool && SizeOf(got.dtype) == SizeOf(want.dtype));
  const auto stored = [](const Shape& shape) { return shape.empty() ? Shape{1} : shape; };
  return dtype_suits && (!declared.has_shape || stored(got.shape) == stored(want.shape));
}

class Runner {
 public:
  Runner(const Client& client, const Operators& operators, const Case& each, const Call& call)
      : client_(client), operators_(operators), case_(each), call_(call) {}

  absl::Status Run(CaseRun& run) const {
    ASSIGN_OR_RETURN(const Result result, Execute(case_.subject, "sim"));
    Outcome& outcome = run.outcome;
    outcome.stats = result.stats;
    for (size_t i = 0; i < case_.outputs.size(); ++i) {
      const CaseTensor& declared = case_.outputs[i];
      if (MatchesDeclaration(result.outputs[i].desc, declared)) continue;
      Fail(outcome, absl::StrCat("output_desc[", i, "] is ",
                                 declared.has_shape ? ToString(declared.desc)
                                                    : std::string(Name(declared.desc.dtype)),
                                 ", but the operator gives ", ToString(result.outputs[i].desc)));
      return absl::OkStatus();
    }
    const absl::StatusOr<std::vector<Tensor>> golden = ExactAnswers();
    if (!golden.ok()) return WithContext("the exact answer", golden.status());
    run.golden = *golden;
    for (size_t i = 0; i < case_.outputs.size(); ++i) {
      RETURN_IF_ERROR(Judge(i, result.outputs[i], run.golden[i], outcome));
    }
    if (const std::optional<size_t> output = FirstWithoutAnswer()) {
      // An unchecked Python operator's own result must not be written as a golden file.
      if (case_.subject.kind == Invocation::Kind::kPython) run.golden.clear();
      // Engines that disagree prove a fault, but their agreement proves nothing.
      if (outcome.verdict != Verdict::kPass) return absl::OkStatus();
      outcome.verdict = Verdict::kUnchecked;
      outcome.comparison.reset();
      outcome.cause = absl::StrCat("it ran, but output ", *output,
                                   " has no exact answer: give it a \"value\", name a built-in "
                                   "as the case's \"reference\" or with --reference, or name a "
                                   "function as its \"calc_expect_func_file\"");
    }
    return absl::OkStatus();
  }

 private:
  std::optional<size_t> FirstWithoutAnswer() const {
    const std::optional<Invocation>& reference = case_.reference;
    const bool is_own_reference = reference && reference->kind == Invocation::Kind::kPython &&
                                  reference->op == case_.subject.op;
    if (reference && !is_own_reference) return std::nullopt;
    for (size_t i = 0; i < case_.outputs.size(); ++i) {
      if (!case_.outputs[i].value) return i;
    }
    return std::nullopt;
  }

  static void Fail(Outcome& outcome, std::string cause) {
    if (std::exchange(outcome.verdict, Verdict::kFail) == Verdict::kPass)
      outcome.cause = std::move(cause);
  }

  absl::StatusOr<Result> Execute(const Invocation& invocation, const std::string& engine) const {
    Call call = call_;
    call.engine = engine;
    call.trace &= engine == "sim";
    absl::StatusOr<Result> result = operators_.Run(invocation, case_, std::move(call));
    if (const std::string report = FormatKernelReport(result); !report.empty()) {
      std::cerr << Printable(case_.name) << " on " << call_.soc << ":\n" << report;
    }
    return result;
  }

  absl::StatusOr<std::vector<Tensor>> ExactAnswers() const {
    std::optional<Result> computed;
    std::vector<Tensor> answers;
    for (const CaseTensor& output : case_.outputs) {
      if (!output.value && !computed) {
        ASSIGN_OR_RETURN(computed, Execute(case_.exact(), "jit"));
      }
      answers.push_back(output.value ? *output.value : computed->outputs[answers.size()]);
    }
    return answers;
  }

  absl::Status Judge(size_t index, const Tensor& result, const Tensor& golden,
                     Outcome& outcome) const {
    ASSIGN_OR_RETURN(const Tensor got, Unblock(client_, result, case_.outputs[index].desc));
    ASSIGN_OR_RETURN(const Tensor want, Unblock(client_, golden, case_.outputs[index].desc));
    const std::string title = absl::StrCat("output ", index);
    if (!ShapesCorrespond(got.desc, want.desc)) {
      Fail(outcome, absl::StrCat(title, " is ", ToString(got.desc), ", but the exact answer is ",
                                 ToString(want.desc)));
      return absl::OkStatus();
    }
    const Threshold& threshold = case_.threshold;
    const Comparison one = Compare(got, want, threshold.error);
    Comparison& all = outcome.comparison ? *outcome.comparison : outcome.comparison.emplace();
    if (all.off == 0 && one.off > 0)
      all.first = (case_.outputs.size() > 1 ? title : "") + one.first;
    all = {all.elements + one.elements, all.off + one.off, std::max(all.worst, one.worst),
           all.first};
    if (one.off > 0 &&
        static_cast<double>(one.off) / static_cast<double>(one.elements) > threshold.share) {
      Fail(outcome, absl::StrCat(one.off, " of the ", one.elements, " elements of ", title,
                                 " are off; ", one.first));
    }
    return absl::OkStatus();
  }

  const Client& client_;
  const Operators& operators_;
  const Case& case_;
  const Call& call_;
};

}  // namespace

absl::StatusOr<Inputs> MakeInputs(const Client& client, const Case& each, int seed) {
  Inputs inputs;
  for (const std::optional<CaseTensor>& input : each.inputs) {
    const uint64_t own_seed = static_cast<uint64_t>(seed) << 32 | inputs.size();
    std::optional<Tensor>& made = inputs.emplace_back(input ? input->value : std::nullopt);
    if (!input || made) continue;
    ASSIGN_OR_RETURN(made, Generate(Original(input->desc), input->random, own_seed));
    ASSIGN_OR_RETURN(made, Convert(client, *made, input->desc.format));
  }
  return inputs;
}

absl::StatusOr<Case> WithExpectedValues(PythonHost& python, Case each, const Inputs& inputs) {
  if (!each.expect) return each;
  absl::StatusOr<std::vector<Tensor>> answers = python.Expect(each, inputs);
  if (!answers.ok()) return WithContext("the exact answer", answers.status());
  for (size_t i = 0; i < each.outputs.size(); ++i) {
    if (!each.outputs[i].value) each.outputs[i].value = std::move((*answers)[i]);
  }
  return each;
}

CaseRun RunCase(const Client& client, const Operators& operators, const Case& each,
                const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  CaseRun run{{each.name, each.subject.op, call.soc}};
  if (const absl::Status status = Runner(client, operators, each, call).Run(run); !status.ok()) {
    run.outcome.verdict = Verdict::kError;
    run.outcome.cause = std::string(status.message());
  }
  run.outcome.time = std::chrono::steady_clock::now() - start;
  return run;
}

}  // namespace opkiln::cli::check
