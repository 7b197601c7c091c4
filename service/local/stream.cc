#include "service/local/stream.h"

#include <algorithm>
#include <utility>

#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "proto/convert.h"
#include "proto/scratch_message.h"
#include "service/device/rejection.h"
#include "service/exec/call_messages.h"
#include "service/request/field_limits.h"

namespace opkiln::local {
namespace {

// Half a ring, so that the client reads one piece while the next is written.
constexpr int64_t kChunkBytes = transport::RingPipe::kRingBytes / 2;

absl::Status CheckRequestFields(absl::string_view bytes) {
  if (IsTooShortToCheck(std::ssize(bytes))) return absl::OkStatus();
  google::protobuf::io::ArrayInputStream reader(bytes.data(), static_cast<int>(bytes.size()));
  return CheckFields(reader, std::ssize(bytes), *v1::StreamRequest::descriptor());
}

}  // namespace

Stream::~Stream() {
  for (auto& [id, open] : calls_) Close(*open.call);
  --host_.open_streams;
}

void Stream::OnReadable() {
  if (!pipe_.DrainSocket()) Hangup();
}

bool Stream::Poll() {
  bool has_moved = pipe_.Flush();
  if (has_moved) last_output_ = Clock::now();
  if (WantsInput()) {
    has_moved |= pipe_.has_input();
    const std::optional<absl::string_view> message = pipe_.Receive();
    if (const absl::Status status = message ? Take(*message) : pipe_.status(); !status.ok()) {
      End(status);
    }
  }
  for (; !turns_.empty() && pipe_.is_flushed(); has_moved = true) TakeTurn();
  if (ending_.ok() && calls_.empty()) ending_ = host_.core.CheckServing();
  const bool is_broken = !pipe_.status().ok() && !pipe_.is_flushed();
  if (is_broken || (!ending_.ok() && calls_.empty() && pipe_.is_flushed())) {
    v1::StreamResponse last;
    *last.mutable_error() = wire::EncodeError(Abridged(ending_));
    pipe_.Send(last.SerializeAsString());
    // Its client sees the socket close, and so needs no more than has fitted.
    Hangup();
  }
  return has_moved;
}

bool Stream::is_worth_polling() const {
  return std::ranges::none_of(calls_,
                              [](const auto& entry) { return entry.second.call->is_on_workers(); });
}

bool Stream::WantsInput() const {
  return ending_.ok() && std::ssize(turns_) < wire::kMostOpenCalls;
}

void Stream::OnProgress(Call& call) {
  Advance(calls_.at(call.id()));
  host_.poller.Wake(*this);
}

int64_t Stream::ReservedOn(const Device& device) const {
  int64_t bytes = 0;
  for (const auto& [id, open] : calls_) bytes += open.call->ReservedOn(device);
  return bytes;
}

absl::Status Stream::Take(absl::string_view bytes) {
  CountInput(std::ssize(bytes));
  RETURN_IF_ERROR(CheckRequestFields(bytes));
  wire::ScratchMessage<v1::StreamRequest> scratch;
  v1::StreamRequest& message = *scratch;
  ASSIGN_OR_RETURN(const wire::Frame frame, wire::Frame::Decode(bytes, message));
  const uint64_t id = message.call_id();
  if (id == 0 || message.confirm() || !message.batch().empty()) {
    return InvalidArgument("in shared memory, calls count from 1 and have no confirm or batch");
  }
  if (message.has_header()) RETURN_IF_ERROR(Open(message));
  if (id > highest_id_) return InvalidArgument("call ", id, " has had no header");
  const auto found = calls_.find(id);
  if (found == calls_.end()) return absl::OkStatus();

  OpenCall& open = found->second;
  Call& call = *open.call;
  for (const wire::Frame::Chunk& chunk : frame.chunks()) {
    if (std::byte* place = call.Receive(chunk.tensor, chunk.offset, chunk.size)) {
      frame.CopyPayload(chunk, place);
    }
  }
  for (const v1::Filled& filled : message.filled()) {
    call.NoteFilled(filled.tensor(), filled.offset(), filled.size());
  }
  if (!message.has_header() && !(frame.chunks().empty() && message.filled().empty())) {
    last_input_ = {id, Clock::now()};
  }
  if (message.cancel()) call.Fail(absl::CancelledError("the client cancelled the call"));
  if (!message.destinations().empty()) {
    open.offered.assign(message.destinations().begin(), message.destinations().end());
  }
  Advance(open);
  return absl::OkStatus();
}

absl::Status Stream::Open(v1::StreamRequest& message) {
  const uint64_t id = message.call_id();
  if (calls_.contains(id)) {
    return InvalidArgument("call ", id, " is still open, but has a second header");
  }
  RETURN_IF_ERROR(host_.gate.Check(client_->info));
  highest_id_ = std::max(highest_id_, id);
  CallSpec spec{.shares_memory = true, .caller = client_->info.caller};
  absl::Status checked = Decode(*message.mutable_header(), spec);
  if (std::ssize(calls_) - std::ssize(turns_) >= wire::kMostOpenCalls) {
    checked.Update(
        Reject(Rejection::kTooManyCalls,
               absl::StrCat("the stream has ", wire::kMostOpenCalls, " unfinished calls")));
  }
  Call::Owner& owner = *this;
  auto call = std::make_shared<Call>(host_.core, host_.poller.loop(), owner, id);
  call->Start(spec, checked);
  calls_[id].call = std::move(call);
  return absl::OkStatus();
}

absl::Status Stream::Decode(v1::ExecuteRequest& header, CallSpec& spec) const {
  return DecodeCall(host_.core.catalogue(), header, spec,
                    [this](const v1::SharedPlace& place, CallSpec::Input& input) {
                      return client_->regions.FindInput(place, input);
                    });
}

absl::Status Stream::Place(OpenCall& open, absl::Span<const v1::Tensor> destinations) const {
  const auto& outputs = open.call->outputs();
  std::vector<Buffer> places(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (i < destinations.size()) {
      absl::StatusOr<Buffer> place =
          client_->regions.FindDestination(destinations[i], outputs[i].desc);
      if (!place.ok()) return WithContext(absl::StrCat("destination ", i), place.status());
      places[i] = *std::move(place);
    }
    const bool is_large = outputs[i].desc.bytes() > wire::kLargestUnsharedBytes;
    if (is_large && places[i].size() == 0 && !open.has_asked) return absl::OkStatus();
  }
  for (const Buffer& place : places) open.is_placed.push_back(place.size() > 0);
  open.call->SetDestinations(std::move(places));
  return absl::OkStatus();
}

void Stream::Advance(OpenCall& open) {
  Call& call = *open.call;
  if (call.awaits_destinations() && !(open.has_asked && open.offered.empty())) {
    if (const absl::Status placed = Place(open, open.offered); !placed.ok()) call.Fail(placed);
  }
  call.Advance();
  // The client may reuse the destinations once it has the answer, so an error waits for the
  // workers.
  const bool has_answer =
      call.ended() ? !call.is_on_workers() : call.awaits_destinations() && !open.has_asked;
  if (has_answer && !std::exchange(open.has_turn, true)) turns_.push_back(call.id());
}

void Stream::TakeTurn() {
  const auto found = calls_.find(turns_.front());
  turns_.pop_front();
  OpenCall& open = found->second;
  open.has_turn = false;
  // It may have got its destinations, or gone to the workers, while it waited for its turn.
  if (open.call->is_on_workers() || !(open.call->ended() || open.call->awaits_destinations()))
    return;
  wire::MessageWriter frame;
  const bool is_last = Answer(open, frame);
  // A client that has the stats may count on the call's memory being free.
  if (is_last) Close(*open.call);
  pipe_.Send(std::move(frame).Flatten());
  if (is_last) {
    calls_.erase(found);
  } else {
    last_output_ = Clock::now();
    Advance(open);
  }
}

bool Stream::Answer(OpenCall& open, wire::MessageWriter& frame) {
  Call& call = *open.call;
  wire::ScratchMessage<v1::StreamResponse> scratch;
  v1::StreamResponse& message = *scratch;
  message.set_call_id(call.id());
  if (call.awaits_destinations()) {
    open.has_asked = true;
    open.offered.clear();
    DescribeOutputs(call, {}, *message.mutable_wants_destinations());
    frame.AddFields(message);
    return false;
  }
  const std::vector<std::string> handles = call.KeepOutputs();
  if (!call.status().ok()) {
    *message.mutable_error() = wire::EncodeError(call.status());
    frame.AddFields(message);
    return true;
  }
  if (!std::exchange(open.has_described, true)) {
    DescribeOutputs(call, handles, *message.mutable_outputs());
    for (int i = 0; i < std::ssize(open.is_placed); ++i) {
      if (open.is_placed[i]) message.mutable_outputs(i)->mutable_shared();
    }
  }
  int64_t room = kChunkBytes;
  while (const auto piece = call.TakeOutput(room)) {
    frame.AddChunk(piece->output, piece->offset, piece->bytes);
    room -= piece->bytes.size();
  }
  const bool is_last = !call.has_output();
  if (is_last) EncodeStats(call.stats(), *message.mutable_stats());
  frame.AddFields(message);
  return is_last;
}

void Stream::End(const absl::Status& failure) {
  ending_ = failure;
  if (calls_.empty()) {
    // The metrics and the log count it as a call that has failed.
    const auto call =
        std::make_shared<Call>(host_.core, host_.poller.loop(), static_cast<Call::Owner&>(*this));
    call->Start({}, failure);
    Close(*call);
  }
  for (auto& [id, open] : calls_) {
    open.call->Fail(failure);
    Advance(open);
  }
}

void Stream::Close(Call& call) {
  call.Close();
  if (!Gate::Reports(client_->info, call.status())) return;
  const CallRecord& record = call.record();
  host_.gate.Report(
      client_->info, call.status(),
      {client_->peer, record.op, record.model, absl::StrCat(call.id()), record.total});
}

}  // namespace opkiln::local
