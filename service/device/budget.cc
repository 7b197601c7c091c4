#include "service/device/budget.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/tensor/status.h"
#include "service/device/rejection.h"

namespace opkiln {
namespace {

// A refused call counts as waiting for this many times the patience, so that one refusal is enough.
constexpr int kPatiencesOfRefusal = 2;
constexpr size_t kMostClaims = 1024;

}  // namespace

void Budget::Tally::Add(const Tally& other, int sign) {
  for (auto part :
       {&Tally::running, &Tally::tensors, &Tally::cached, &Tally::promised, &Tally::pending}) {
    this->*part += sign * other.*part;
  }
}

Budget::Reservation::~Reservation() {
  std::unique_lock lock(budget_.mutex_);
  if (list_ == &budget_.waiting_) budget_.Dequeue(*this);
  if (list_ != nullptr) list_->erase(place_);
  if (headroom_) budget_.headrooms_.erase(*headroom_);
  budget_.Charge(*this, Tally(held_), -1);
  budget_.ServeQueue(std::move(lock));
}

absl::Status Budget::Reservation::Resize(int64_t bytes, int64_t kept_bytes) {
  const Demand whole{.bytes = bytes, .kept_bytes = kept_bytes};
  std::unique_lock lock(budget_.mutex_);
  const Demand more{.bytes = bytes - held_.running, .kept_bytes = kept_bytes - held_.pending};
  if (more.bytes > 0 || more.kept_bytes > 0) {
    RETURN_IF_ERROR(budget_.CheckFitsBesideTensors(account_, whole));
    if (bytes > budget_.RoomForCalls(account_)) budget_.EvictFor(account_, whole, lock);
    if (!budget_.FitsNow(account_, more, /*others_wait=*/false)) {
      return Reject(Rejection::kQueueFull,
                    absl::StrCat("the call needs ", FormatBytes(bytes), " of device ",
                                 account_.name, ", whose memory other calls are using"));
    }
  }
  budget_.Charge(*this, {.running = more.bytes, .pending = more.kept_bytes});
  bytes_ = bytes;
  budget_.ServeQueue(std::move(lock));
  return absl::OkStatus();
}

std::unique_ptr<Budget::Reservation> Budget::Reservation::Keep(int64_t bytes) {
  return Split({.tensors = bytes});
}

std::unique_ptr<Budget::Reservation> Budget::Reservation::Promise(int64_t bytes, int64_t headroom) {
  std::unique_ptr<Reservation> promise = Split({.promised = bytes});
  const std::lock_guard lock(budget_.mutex_);
  promise->headroom_ = budget_.headrooms_.insert(headroom);
  return promise;
}

std::unique_ptr<Budget::Reservation> Budget::Reservation::Cache(int64_t bytes,
                                                                std::function<void()> evict) {
  return Split({.cached = bytes}, std::move(evict));
}

std::unique_ptr<Budget::Reservation> Budget::Reservation::Split(const Tally& part,
                                                                std::function<void()> evict) {
  std::unique_ptr<Reservation> rest(new Reservation(budget_, account_, {part.used()}, false));
  std::unique_lock lock(budget_.mutex_);
  bytes_ -= part.used();
  const int64_t settled = std::min(part.tensors + part.promised, held_.pending);
  budget_.Charge(*this, {.running = part.used(), .pending = settled}, -1);
  budget_.Charge(*rest, part);
  if (evict) {
    // The queue hears of it when this reservation ends, by which time a waiting call can find it.
    rest->ListAsCached(std::move(evict));
  } else {
    budget_.ServeQueue(std::move(lock));
  }
  return rest;
}

void Budget::Reservation::GiveWay(std::function<void()> evict) {
  std::unique_lock lock(budget_.mutex_);
  if (is_cached_) return;
  if (headroom_) budget_.headrooms_.erase(*std::exchange(headroom_, std::nullopt));
  const Tally kept = held_;
  budget_.Charge(*this, kept, -1);
  budget_.Charge(*this, {.cached = kept.tensors});
  ListAsCached(std::move(evict));
  budget_.ServeQueue(std::move(lock));
}

void Budget::Reservation::ListAsCached(std::function<void()> evict) {
  evict_ = std::move(evict);
  is_cached_ = true;
  list_ = &budget_.cached_;
  place_ = list_->insert(list_->end(), this);
}

absl::StatusOr<std::unique_ptr<Budget::Reservation>> Budget::Admit(
    Account& account, const Demand& demand, absl::FunctionRef<int64_t()> held_by_stream,
    std::function<void(absl::Status)> on_turn) {
  std::unique_lock lock(mutex_);
  RETURN_IF_ERROR(CheckFitsBesideTensors(account, demand));
  if (demand.bytes > RoomForCalls(account)) EvictFor(account, demand, lock);
  if (FitsNow(account, demand, !waiting_.empty())) {
    const bool would_wait = demand.needs_worker && account.jobs >= account.workers;
    if (would_wait && Queued(account) >= account.queue_calls) return QueueFull(account);
    std::unique_ptr<Reservation> room(new Reservation(*this, account, demand, false));
    Grant(*room);
    return room;
  }
  if (absl::Status refusal = CheckMayWait(account, demand, held_by_stream()); !refusal.ok()) {
    if (RejectionOf(refusal) == Rejection::kOwnStream) return refusal;
    const Time now = Clock::now();
    refused_for_load_ = {now + kPatiencesOfRefusal * patience_, demand.stream};
    if (claims_.size() < kMostClaims) claims_.try_emplace(demand.bytes, Claim{now});
    if (const auto claim = claims_.find(demand.bytes);
        claim != claims_.end() && demand.bytes != honoured_bytes_) {
      claim->second.until = refused_for_load_.until;
    }
    NoteShortage();
    return refusal;
  }
  std::unique_ptr<Reservation> place(new Reservation(*this, account, demand, true));
  place->on_turn_ = std::move(on_turn);
  Enqueue(*place);
  return place;
}

bool Budget::OthersWait(const void* stream, Time now) const {
  const std::lock_guard lock(mutex_);
  if (now < short_since_ + patience_) return false;
  const auto is_other = [&](const Reservation* place) { return place->demand_.stream != stream; };
  return std::ranges::any_of(waiting_, is_other) ||
         (now < refused_for_load_.until && refused_for_load_.stream != stream);
}

bool Budget::RefusesForResidents(Time now) const {
  const std::lock_guard lock(mutex_);
  return now < refused_for_residents_until_;
}

void Budget::HonourOldestClaim(Time now) {
  const std::lock_guard lock(mutex_);
  const auto oldest =
      std::ranges::min_element(claims_, {}, [](const auto& claim) { return claim.second.since; });
  if (oldest == claims_.end() || oldest->first == honoured_bytes_) return;
  if (!waiting_.empty() && waiting_.front()->since_ < oldest->second.since) return;
  honoured_bytes_ = oldest->first;
  oldest->second.until = now + patience_;
}

void Budget::ExpireClaims(Time now) {
  std::unique_lock lock(mutex_);
  absl::erase_if(claims_, [&](const auto& claim) { return claim.second.until <= now; });
  if (honoured_bytes_ == 0 || claims_.contains(honoured_bytes_)) return;
  honoured_bytes_ = 0;
  ServeQueue(std::move(lock));
}

Budget::Usage Budget::usage(const Account& account) const {
  const std::lock_guard lock(mutex_);
  const Tally& own = account.ledger.held;
  return {.capacity = own.resident() + RoomForCalls(account),
          .used = own.used(),
          .resident = own.resident(),
          .peak = account.ledger.peak,
          .queued = Queued(account)};
}

Budget::Ledger Budget::ledger() const {
  const std::lock_guard lock(mutex_);
  return ledger_;
}

int64_t Budget::Queued(const Account& account) {
  return account.waiting_calls + std::max(account.jobs - account.workers, 0);
}

absl::Status Budget::QueueFull(const Account& account) {
  return Reject(Rejection::kQueueFull,
                absl::StrCat("the queue of device ", account.name, " is full, with ",
                             Queued(account), " calls (--queue-depth)"));
}

// Calls take their turns in order, but a small one need not wait behind a large one.
bool Budget::FitsNow(const Account& account, const Demand& demand, bool others_wait) const {
  const bool may_pass = demand.bytes <= std::min(account.ledger.capacity / 64, 4 * kMiB) ||
                        demand.bytes == honoured_bytes_;
  const auto fits = [&](const Ledger& ledger) {
    const Tally& held = ledger.held;
    const int64_t room_to_keep = ledger.capacity - held.tensors - PromisedIn(ledger) - held.pending;
    return demand.bytes <= ledger.capacity - held.used() - (may_pass ? 0 : honoured_bytes_) &&
           demand.kept_bytes <= std::max<int64_t>(room_to_keep, 0);
  };
  return fits(account.ledger) && fits(ledger_) && (!others_wait || may_pass);
}

int64_t Budget::PromisedIn(const Ledger& ledger) const {
  return ledger.held.promised + *headrooms_.rbegin();
}

int64_t Budget::RoomForCalls(const Account& account) const {
  return std::min(account.ledger.capacity - account.ledger.held.resident(),
                  ledger_.capacity - ledger_.held.resident());
}

absl::Status Budget::CheckFitsBesideTensors(const Account& account, const Demand& demand) {
  const int64_t bytes = std::max(demand.bytes + demand.beside_bytes, demand.kept_bytes);
  for (const Ledger* ledger : {&account.ledger, &std::as_const(ledger_)}) {
    const Tally& held = ledger->held;
    const bool fits = bytes <= ledger->capacity - held.tensors;
    const int64_t room_to_keep = ledger->capacity - held.tensors - PromisedIn(*ledger);
    if (fits && demand.kept_bytes <= std::max<int64_t>(room_to_keep, 0)) continue;
    const std::string need = absl::StrCat(demand.user, " needs ", FormatBytes(bytes), " of memory");
    const std::string capacity = FormatBytes(ledger->capacity);
    if (bytes > ledger->capacity) {
      return Reject(Rejection::kTooLarge, absl::StrCat(need, ", but device ", account.name, " has ",
                                                       capacity, " (--device-memory)"));
    }
    refused_for_residents_until_ = Clock::now() + kPatiencesOfRefusal * patience_;
    std::string text =
        absl::StrCat(need, ", but resident tensors hold ", FormatBytes(held.tensors), " of the ",
                     capacity, ledger == &ledger_ ? " that all devices share" : " of device ",
                     ledger == &ledger_ ? "" : account.name);
    if (fits) {
      absl::StrAppend(&text, ", and loaded graphs need ", FormatBytes(PromisedIn(*ledger)),
                      " for packed copies of their weights and to run");
    }
    return Reject(Rejection::kResidentTensors, text);
  }
  return absl::OkStatus();
}

absl::Status Budget::CheckFitsBesideCache(const Account& account, const Demand& demand) const {
  if (demand.bytes <= RoomForCalls(account)) return absl::OkStatus();
  return Reject(Rejection::kQueueFull,
                absl::StrCat(demand.user, " needs ", FormatBytes(demand.bytes), " of device ",
                             account.name, ", where the weights that other calls are using leave ",
                             FormatBytes(RoomForCalls(account))));
}

absl::Status Budget::CheckMayWait(const Account& account, const Demand& demand,
                                  int64_t held_by_stream) const {
  RETURN_IF_ERROR(CheckFitsBesideCache(account, demand));
  if (demand.bytes > RoomForCalls(account) - held_by_stream) {
    return Reject(Rejection::kOwnStream,
                  absl::StrCat("the call needs ", FormatBytes(demand.bytes), " of device ",
                               account.name, ", where its own stream holds ",
                               FormatBytes(held_by_stream), " for other calls"));
  }
  if (Queued(account) >= account.queue_calls) return QueueFull(account);
  if (demand.payload_bytes > account.queue_bytes - account.waiting_bytes) {
    return Reject(Rejection::kQueueFull,
                  absl::StrCat("the memory of device ", account.name,
                               " is in use, and its queue has no room for ",
                               FormatBytes(demand.payload_bytes), " of input"));
  }
  return absl::OkStatus();
}

void Budget::EvictFor(const Account& account, const Demand& demand,
                      std::unique_lock<std::mutex>& lock) {
  std::vector<std::function<void()>> evictions;
  evictions.reserve(cached_.size());
  for (const Reservation* cached : cached_) evictions.push_back(cached->evict_);
  for (const auto& evict : evictions) {
    lock.unlock();
    evict();
    lock.lock();
    if (demand.bytes <= RoomForCalls(account)) return;
  }
}

void Budget::Charge(Reservation& reservation, const Tally& tally, int sign) {
  reservation.held_.Add(tally, sign);
  for (Ledger* ledger : {&reservation.account_.ledger, &ledger_}) {
    ledger->held.Add(tally, sign);
    ledger->peak = std::max(ledger->peak, ledger->held.used());
  }
}

void Budget::Grant(Reservation& reservation) {
  const Demand& demand = reservation.demand_;
  Charge(reservation, {.running = demand.bytes, .pending = demand.kept_bytes});
  if (!claims_.empty()) claims_.erase(demand.bytes);
  if (demand.bytes == honoured_bytes_) honoured_bytes_ = 0;
}

void Budget::Enqueue(Reservation& place) {
  place.list_ = &waiting_;
  place.place_ = waiting_.insert(waiting_.end(), &place);
  ++place.account_.waiting_calls;
  place.account_.waiting_bytes += place.demand_.payload_bytes;
  NoteShortage();
}

void Budget::Dequeue(Reservation& place) {
  std::exchange(place.list_, nullptr)->erase(place.place_);
  --place.account_.waiting_calls;
  place.account_.waiting_bytes -= place.demand_.payload_bytes;
  if (waiting_.empty()) NoteShortage();
}

// A shortage outlasts a gap, so that a client cannot start it anew by giving way for a moment.
void Budget::NoteShortage() {
  const Time now = Clock::now();
  if (!IsShort(now)) short_since_ = now;
  short_until_ =
      waiting_.empty() ? std::max(now + patience_, refused_for_load_.until) : Time::max();
}

void Budget::ServeQueue(std::unique_lock<std::mutex> lock) {
  std::vector<std::pair<std::function<void(absl::Status)>, absl::Status>> turns;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const bool others_wait = next != waiting_.begin();
    Reservation& place = **next++;
    absl::Status status = CheckFitsBesideTensors(place.account_, place.demand_);
    if (status.ok()) status = CheckFitsBesideCache(place.account_, place.demand_);
    if (status.ok() && !FitsNow(place.account_, place.demand_, others_wait)) continue;
    if (status.ok()) Grant(place);
    Dequeue(place);
    turns.emplace_back(std::move(place.on_turn_), status);
  }
  lock.unlock();
  for (const auto& [on_turn, status] : turns) on_turn(status);
}

}  // namespace opkiln
