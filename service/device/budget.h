// Admission: who may hold how much memory, and who waits for it.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/tensor/byte_size.h"
#include "service/host/clock.h"

namespace opkiln {

// Memory that one or more devices draw on, with one queue for all of them.
//
// A call holds none of the budget while it waits, so calls cannot deadlock: it reserves all that it
// needs at once, or else grows its reservation only if it need not wait. They take their turns in
// order. What a call leaves behind is resident, and is of two kinds. A tensor stays until its owner
// lets it go. Cached memory, such as a weight's packed copy, is evicted when a call could not fit
// beside it. A loaded model has a promise of room for its packed copies and its smallest call:
// calls may use that room meanwhile, but no tensor may take it.
//
// A call that cannot queue is refused, and leaves a claim for its retry, which is known by its
// size. When a slow client is cut off, the oldest claim is honoured, or that client could take the
// memory straight back.
//
// Thread-safe. It and its accounts must outlive their reservations.
class Budget {
 public:
  // Bytes, by what they are held for.
  struct Tally {
    int64_t resident() const { return tensors + cached; }
    int64_t used() const { return running + resident(); }
    void Add(const Tally& other, int sign);

    int64_t running = 0;
    int64_t tensors = 0;
    int64_t cached = 0;
    // Neither of these counts as used. `promised` is set aside for loaded models, and `pending` is
    // what running calls will turn into tensors or promises.
    int64_t promised = 0;
    int64_t pending = 0;
  };

  struct Ledger {
    int64_t capacity = 0;
    Tally held;
    int64_t peak = 0;
  };

  // One device's part. Once it is in use, only its budget may touch the ledger and the counts.
  struct Account {
    std::string name;
    Ledger ledger;
    // How many calls may wait for memory or for a worker, and how many bytes of input they may
    // have.
    int queue_calls = 0;
    int64_t queue_bytes = 0;
    // Jobs past this many count as waiting.
    int workers = 1;

    int waiting_calls = 0;
    int64_t waiting_bytes = 0;
    std::atomic<int> jobs = 0;
  };

  // What a call needs, known from its header alone.
  struct Demand {
    int64_t bytes = 0;
    // The part of it that arrives even while the call waits.
    int64_t payload_bytes = 0;
    bool needs_worker = false;
    // What it will turn into tensors or promises.
    int64_t kept_bytes = 0;
    // What must fit beside it and is not reserved, such as the cached memory that it reads.
    int64_t beside_bytes = 0;
    // Demands of one stream have the same one.
    const void* stream = nullptr;
    // What errors call it. It must last while the demand waits.
    absl::string_view user = "the call";
  };

  struct Usage {
    // The most that the device can hold beside the resident memory of the others.
    int64_t capacity = 0;
    int64_t used = 0;
    int64_t resident = 0;
    int64_t peak = 0;
    int64_t queued = 0;
  };

  // Memory, or a place in the queue for it, until it is destroyed.
  class Reservation {
   public:
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

    // Whether it had to queue. If so, its `on_turn` is called later.
    bool waited() const { return waited_; }
    // For any thread.
    int64_t bytes() const { return bytes_; }
    bool is_cached() const { return is_cached_; }

    // Makes what was granted so large, or refuses at once. If only running calls are in the way,
    // the refusal is one for a full queue.
    absl::Status Resize(int64_t bytes, int64_t kept_bytes = 0);

    // Each splits off a part of what was granted. Keep and Promise take from its `kept_bytes`.
    std::unique_ptr<Reservation> Keep(int64_t bytes);
    // A promise also keeps `headroom` free of tensors. All promises share the largest.
    std::unique_ptr<Reservation> Promise(int64_t bytes, int64_t headroom = 0);
    // `evict` should destroy the result unless that is in use. It is called from any thread, and
    // may race with the result's end.
    std::unique_ptr<Reservation> Cache(int64_t bytes, std::function<void()> evict);

    // For good, turns a tensor into cached memory, or withdraws a promise. `evict` is as for Cache.
    void GiveWay(std::function<void()> evict);

   private:
    friend class Budget;
    Reservation(Budget& budget, Account& account, const Demand& demand, bool waited)
        : budget_(budget),
          account_(account),
          demand_(demand),
          bytes_(demand.bytes),
          waited_(waited) {}

    std::unique_ptr<Reservation> Split(const Tally& part, std::function<void()> evict = nullptr);
    // It needs the lock.
    void ListAsCached(std::function<void()> evict);

    Budget& budget_;
    Account& account_;
    const Demand demand_;
    std::atomic<int64_t> bytes_;
    const bool waited_;
    const Time since_ = waited_ ? Clock::now() : Time();
    Tally held_;
    std::optional<std::multiset<int64_t>::iterator> headroom_;
    // The list that it is in, if it waits or is cached.
    std::list<Reservation*>* list_ = nullptr;
    std::list<Reservation*>::iterator place_;
    std::function<void(absl::Status)> on_turn_;
    std::function<void()> evict_;
    std::atomic<bool> is_cached_ = false;
  };

  // A shortage counts once it has lasted for `patience`.
  Budget(int64_t capacity, Duration patience)
      : ledger_{.capacity = capacity}, patience_(patience) {}

  // Grants the memory, queues for it, or refuses at once.
  //
  // `held_by_stream` gives the memory that only its client's own reading can free, which it must
  // not wait for. `on_turn` is called from any thread, and may race with the reservation's end. It
  // gets OK when a queued reservation is granted. It gets a refusal once resident memory has grown
  // into its way, after which another Admit may evict some of that.
  absl::StatusOr<std::unique_ptr<Reservation>> Admit(Account& account, const Demand& demand,
                                                     absl::FunctionRef<int64_t()> held_by_stream,
                                                     std::function<void(absl::Status)> on_turn);

  // Whether any call waits for memory or has lately. It takes no lock.
  bool IsShort(Time now) const { return now < short_until_.load(); }
  // Whether the shortage has outlasted the patience, and holds up another stream than this one. A
  // call that was refused for a full queue counts as waiting, since it is to be retried.
  bool OthersWait(const void* stream, Time now) const;
  // Whether resident memory has lately been the reason for a refusal.
  bool RefusesForResidents(Time now) const;

  // Holds memory for the retry of the oldest claim, for the patience, unless a waiting call is
  // older.
  void HonourOldestClaim(Time now);
  // Call it often.
  void ExpireClaims(Time now);

  Usage usage(const Account& account) const;
  Ledger ledger() const;

 private:
  struct Refusal {
    Time until;
    const void* stream = nullptr;
  };

  struct Claim {
    Time since;
    Time until;
  };

  // Everything here needs the lock.
  static int64_t Queued(const Account& account);
  static absl::Status QueueFull(const Account& account);
  bool FitsNow(const Account& account, const Demand& demand, bool others_wait) const;
  int64_t RoomForCalls(const Account& account) const;
  // What tensors must leave free.
  int64_t PromisedIn(const Ledger& ledger) const;
  absl::Status CheckFitsBesideTensors(const Account& account, const Demand& demand);
  absl::Status CheckFitsBesideCache(const Account& account, const Demand& demand) const;
  absl::Status CheckMayWait(const Account& account, const Demand& demand,
                            int64_t held_by_stream) const;
  void EvictFor(const Account& account, const Demand& demand, std::unique_lock<std::mutex>& lock);
  void Charge(Reservation& reservation, const Tally& tally, int sign = 1);
  void Grant(Reservation& reservation);
  void Enqueue(Reservation& place);
  void Dequeue(Reservation& place);
  void NoteShortage();
  // Gives waiting calls their turn, and releases the lock before it tells them.
  void ServeQueue(std::unique_lock<std::mutex> lock);

  mutable std::mutex mutex_;
  Ledger ledger_;
  const Duration patience_;
  std::list<Reservation*> waiting_;
  std::list<Reservation*> cached_;  // The oldest first.
  Time short_since_;
  std::atomic<Time> short_until_{};
  Refusal refused_for_load_;
  absl::flat_hash_map<int64_t, Claim> claims_;  // By their bytes.
  int64_t honoured_bytes_ = 0;
  std::multiset<int64_t> headrooms_{0};
  Time refused_for_residents_until_;
};

}  // namespace opkiln
