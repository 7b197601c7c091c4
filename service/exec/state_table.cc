#include "service/exec/state_table.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "service/device/rejection.h"

namespace opkiln {

std::string StateTable::KeyOf(const CallSpec& spec) {
  if (!spec.step->sequence) return spec.step->state;
  // No handle starts like this, and the lengths keep one name apart from the next.
  return absl::StrCat("sequence ", spec.caller.size(), " ", spec.op.size(), " ", spec.caller,
                      spec.op, *spec.step->sequence);
}

absl::Status StateTable::Add(const std::string& key, std::shared_ptr<State> state, Duration lease,
                             Time now) {
  std::shared_ptr<State> replaced;
  const std::lock_guard lock(mutex_);
  replaced = Remove(key);
  if (entries_.size() >= kMostStates) {
    return Reject(Rejection::kTooManyHandles,
                  absl::StrCat("the server holds its limit of ", kMostStates, " states"));
  }
  entries_[key] = {std::move(state), lease, expiries_.emplace(now + lease, key)};
  return absl::OkStatus();
}

std::shared_ptr<State> StateTable::Use(const std::string& key, const std::string& caller,
                                       Time now) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  Entry& entry = found->second;
  const bool has_expired = entry.expiry->first <= now && !entry.is_stepping();
  if (has_expired || entry.state->origin().owner != caller) return nullptr;
  Renew(entry, now);
  return entry.state;
}

void StateTable::Renew(Entry& entry, Time now) {
  auto expiry = expiries_.extract(entry.expiry);
  expiry.key() = now + std::max(entry.lease, Duration(1));
  entry.expiry = expiries_.insert(std::move(expiry));
}

bool StateTable::Release(const std::string& key, const std::string& caller, const State* only) {
  std::shared_ptr<State> released;
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  const State* state = found == entries_.end() ? nullptr : found->second.state.get();
  if (state == nullptr || state->origin().owner != caller || (only != nullptr && state != only))
    return false;
  released = Remove(key);
  return true;
}

void StateTable::Expire(Time now) {
  std::vector<std::shared_ptr<State>> expired;
  const std::lock_guard lock(mutex_);
  while (!expiries_.empty() && expiries_.begin()->first <= now) {
    const std::string& key = expiries_.begin()->second;
    if (Entry& entry = entries_.at(key); entry.is_stepping()) {
      Renew(entry, now);
    } else {
      expired.push_back(Remove(key));
    }
  }
  absl::erase_if(planners_, [](const auto& entry) { return entry.second.expired(); });
}

std::shared_ptr<StepPlanner> StateTable::PlannerFor(const PlanRequest& request) {
  const std::string key = StepPlanner::KeyOf(request);
  const std::lock_guard lock(mutex_);
  std::weak_ptr<StepPlanner>& shared = planners_[key];
  std::shared_ptr<StepPlanner> planner = shared.lock();
  if (planner == nullptr) shared = planner = std::make_shared<StepPlanner>();
  return planner;
}

size_t StateTable::size() const {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

std::shared_ptr<State> StateTable::Remove(const std::string& key) {
  auto removed = entries_.extract(key);
  if (!removed) return nullptr;
  expiries_.erase(removed.mapped().expiry);
  return std::move(removed.mapped().state);
}

}  // namespace opkiln
