#include "service/exec/execution.h"

#include <algorithm>
#include <utility>

#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

// Where a plan is one map with one result, that can overwrite an input which it reads in step, and
// which is then still in the cache. Gives the result's buffer.
std::optional<int> ResultInPlaceOf(const Plan& plan, int input) {
  if (plan.launches.size() != 1 || plan.outputs.size() != 1) return std::nullopt;
  const Launch& launch = plan.launches.front();
  const int result = plan.outputs.front().buffer;
  const auto is_walked_once = [&](int buffer) {
    const auto is_of = [&](const Launch::Operand& operand) { return operand.buffer == buffer; };
    return std::ranges::count_if(launch.operands, is_of) == 1 &&
           std::ranges::find_if(launch.operands, is_of)->is_sequential;
  };
  const bool suits =
      launch.routine.schedule == Schedule::kMap && !launch.script && result >= plan.inputs &&
      std::ranges::count(launch.routine.exprs, Primitive::kGather, &Expr::primitive) == 0 &&
      std::ranges::count(launch.operands, true, &Launch::Operand::is_store) == 1 &&
      plan.buffers[result].bytes == plan.buffers[input].bytes && is_walked_once(result) &&
      is_walked_once(input);
  return suits ? std::optional(result) : std::nullopt;
}

}  // namespace

absl::StatusOr<Execution> Execution::Create(std::shared_ptr<const Plan> plan,
                                            const std::vector<std::optional<Graph::Input>>& inputs,
                                            BufferPool& pool) {
  Execution execution(std::move(plan));
  execution.buffers_.resize(execution.filled_.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    Buffer& buffer = execution.buffers_[i];
    if (!inputs[i]) continue;
    if (inputs[i]->contents) {
      buffer = *inputs[i]->contents;
      execution.filled_[i] = buffer.size();
    } else {
      ASSIGN_OR_RETURN(buffer, pool.Allocate(inputs[i]->desc.bytes()));
      execution.missing_bytes_ += buffer.size();
      if (const auto result = ResultInPlaceOf(*execution.plan_, i))
        execution.buffers_[*result] = buffer;
    }
  }
  return execution;
}

absl::Status Execution::AllocateResults(BufferPool& pool, absl::Span<const Buffer> prepared) {
  absl::Status status;
  AddBuffers(
      *plan_, buffers_,
      [&](int64_t bytes) {
        absl::StatusOr<Buffer> buffer = pool.Allocate(bytes);
        status.Update(buffer.status());
        return std::move(buffer).value_or(Buffer());
      },
      prepared);
  is_prepared_.resize(plan_->preparations.size());
  for (size_t i = 0; i < prepared.size(); ++i) is_prepared_[i] = prepared[i].size() > 0;
  launch_ = SkipPrepared(0);
  return status;
}

absl::StatusOr<std::byte*> Execution::Extend(uint32_t input, uint64_t offset, int64_t size) {
  if (std::cmp_greater_equal(input, plan_->inputs)) {
    return InvalidArgument("a chunk is for input ", input, ", but the call has ", plan_->inputs,
                           " inputs");
  }
  const Buffer& buffer = buffers_[input];
  if (std::cmp_not_equal(offset, filled_[input])) {
    return InvalidArgument("a chunk of input ", input, " has offset ", offset, ", but ",
                           filled_[input], " of its ", buffer.size(), " bytes have come");
  }
  if (size > buffer.size() - filled_[input]) {
    return InvalidArgument("a chunk takes input ", input, " to ", filled_[input] + size,
                           " bytes, but it has ", buffer.size());
  }
  filled_[input] += size;
  missing_bytes_ -= size;
  return buffer.data() + offset;
}

absl::Status Execution::CheckInputsComplete() const {
  for (int i = 0; i < plan_->inputs; ++i) {
    if (filled_[i] == buffers_[i].size()) continue;
    return InvalidArgument("input ", i, " needs ", buffers_[i].size(), " bytes, but only ",
                           filled_[i], " came");
  }
  return absl::OkStatus();
}

absl::Span<const Launch> Execution::WithFollowers(size_t launch) const {
  return absl::MakeSpan(plan_->launches).subspan(launch, 1 + plan_->launches[launch].followers);
}

size_t Execution::SkipPrepared(size_t launch) const {
  const std::vector<Launch>& launches = plan_->launches;
  while (launch < launches.size() && launches[launch].prepares &&
         is_prepared_[*launches[launch].prepares]) {
    ++launch;
  }
  return launch;
}

// Whether the start of an output is final before its last tile has run.
bool Execution::Streams(const Launch& launch) const {
  return std::ranges::any_of(launch.operands, [&](const Launch::Operand& operand) {
    return operand.is_final && operand.is_sequential &&
           std::ranges::count(plan_->outputs, *operand.buffer, &Plan::Output::buffer) > 0;
  });
}

Execution::Spans Execution::NextTiles(int64_t most_cost) const {
  Spans spans;
  for (size_t index = launch_; index < plan_->launches.size(); index = After(index)) {
    const Launch& launch = plan_->launches[index];
    const int64_t begin = spans.empty() ? tile_ : 0;
    const int64_t soon = begin + std::max<int64_t>(most_cost / launch.tile_cost, 1);
    int64_t end = launch.tiles();
    if (soon < end && (missing_bytes_ > 0 || Streams(launch))) end = soon;
    if (missing_bytes_ > 0) {
      for (const Launch& member : WithFollowers(index)) {
        end = std::min(end, TilesReady(member, *plan_, filled_));
      }
    }
    if (end > begin) spans.push_back({index, begin, end});
    if (end < launch.tiles() || missing_bytes_ > 0) break;
  }
  return spans;
}

void Execution::MarkRun(const Span& span) {
  for (const Launch& launch : WithFollowers(span.launch)) {
    for (const Launch::Operand& store : launch.operands) {
      if (store.is_store) filled_[*store.buffer] = BytesStored(launch, *plan_, store, span.end);
    }
  }
  tile_ = span.end;
  if (tile_ < plan_->launches[span.launch].tiles()) return;
  tile_ = 0;
  launch_ = After(span.launch);
}

void Execution::MarkAllRun() {
  for (size_t i = 0; i < buffers_.size(); ++i) filled_[i] = buffers_[i].size();
  launch_ = plan_->launches.size();
}

Buffer Execution::FinalPart(size_t output) const {
  const int buffer = plan_->outputs[output].buffer;
  return filled_[buffer] == 0 ? Buffer() : buffers_[buffer].Slice(0, filled_[buffer]);
}

}  // namespace opkiln
