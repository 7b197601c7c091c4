#include "clients/cpp/route.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "clients/cpp/encoded_graph.h"

namespace opkiln::inline client {

std::string RouteKey(const Call& call) {
  constexpr size_t kLongest = 128;
  std::string key = (call.graph ? call.graph->encoded().route() : call.op) + ":";
  for (const std::optional<Tensor>& input : call.inputs) {
    if (&input != call.inputs.data()) key += ',';
    if (input) absl::StrAppend(&key, Name(input->desc.dtype));
  }
  key.resize(std::min(key.size(), kLongest));
  std::ranges::replace_if(
      key, [](char c) { return !absl::ascii_isalnum(c) && !absl::StrContains("_.:,-", c); }, '_');
  return key;
}

absl::string_view ReplicaOf(absl::string_view handle) {
  constexpr size_t kDigits = 8;
  if (handle.find('.') != kDigits) return {};
  const absl::string_view replica = handle.substr(0, kDigits);
  return std::ranges::all_of(replica, absl::ascii_isxdigit) ? replica : absl::string_view();
}

const std::string* FirstHandle(const Call& call) {
  if (call.step && !call.step->state.empty()) return &call.step->state;
  for (const std::optional<Tensor>& input : call.inputs) {
    if (!input) continue;
    if (const std::string* handle = FirstHandle(absl::MakeConstSpan(&*input, 1))) return handle;
  }
  return nullptr;
}

const std::string* FirstHandle(absl::Span<const Tensor> values) {
  for (const Tensor& value : values) {
    if (!value.handle.empty()) return &value.handle;
    if (const std::string* handle = FirstHandle(value.items)) return handle;
  }
  return nullptr;
}

std::string Home::ReplicaFor(const Call& call) const {
  if (const std::string* handle = FirstHandle(call)) return std::string(ReplicaOf(*handle));
  const std::scoped_lock lock(mutex_);
  const auto place = places_.find(call.op);
  if (place != places_.end() && !place->second.replica.empty()) return place->second.replica;
  return call.keep ? replica_ : "";
}

void Home::Learn(absl::string_view asked, absl::string_view answered) {
  const std::scoped_lock lock(mutex_);
  if (replica_.empty() || replica_ == asked) replica_ = std::string(answered);
}

std::optional<Place> Home::PlaceOf(const std::string& key) const {
  const std::scoped_lock lock(mutex_);
  const auto place = places_.find(key);
  return place != places_.end() ? std::optional(place->second) : std::nullopt;
}

void Home::SetPlace(const std::string& key, Place place) {
  const std::scoped_lock lock(mutex_);
  places_[key] = std::move(place);
}

void Home::ForgetGraph(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  places_.erase(key);
}

std::unique_lock<std::timed_mutex> Home::LockUntilSettled(const Call& call,
                                                          Clock::time_point deadline) {
  if (!call.keep || !ReplicaFor(call).empty()) return {};
  std::unique_lock lock(settling_mutex_, deadline);
  if (!ReplicaFor(call).empty()) return {};
  return lock;
}

}  // namespace opkiln::inline client
