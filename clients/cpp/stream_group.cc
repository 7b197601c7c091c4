#include "clients/cpp/stream_group.h"

#include <algorithm>
#include <utility>

#include "clients/cpp/pipeline.h"

namespace opkiln::inline client {

// Keeps gRPC out of the header.
struct StreamGroup::Queue : EventQueue {};

StreamGroup::StreamGroup() : queue_(std::make_shared<Queue>()) {}
StreamGroup::~StreamGroup() = default;

size_t StreamGroup::Add(Stream stream) {
  stream.pipeline_->Share(queue_);
  indices_.emplace(stream.pipeline_.get(), streams_.size());
  streams_.push_back(std::move(stream.pipeline_));
  return streams_.size() - 1;
}

CallId StreamGroup::Submit(size_t stream, Call call) {
  const CallId id = streams_[stream]->Submit(std::move(call));
  Collect(stream);
  return id;
}

void StreamGroup::Cancel(size_t stream, CallId id) {
  streams_[stream]->Cancel(id);
  Collect(stream);
}

std::optional<StreamGroup::Finished> StreamGroup::WaitUntil(Clock::time_point deadline) {
  while (finished_.empty()) {
    if (const auto completion = queue_->Next(std::min(deadline, next_wakeup_))) {
      completion->owner->Step(completion->event);
      Collect(indices_.at(completion->owner));
    }
    const Clock::time_point now = Clock::now();
    if (now >= next_wakeup_) StepAll();
    if (now >= deadline) break;
  }
  if (finished_.empty()) return std::nullopt;
  Finished next = std::move(finished_.front());
  finished_.pop_front();
  return next;
}

void StreamGroup::Collect(size_t stream) {
  while (std::optional<FinishedCall> call = streams_[stream]->TakeFinished()) {
    finished_.push_back({stream, *std::move(call)});
  }
  next_wakeup_ = std::min(next_wakeup_, streams_[stream]->next_wakeup());
}

void StreamGroup::StepAll() {
  next_wakeup_ = kNever;
  for (size_t stream = 0; stream < streams_.size(); ++stream) {
    streams_[stream]->Step(std::nullopt);
    Collect(stream);
  }
}

}  // namespace opkiln::inline client
