// Lets concurrent calls of one model take their products with its weights together.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "service/exec/run.h"
#include "service/host/workers.h"

namespace opkiln {

// A few rows leave the multipliers waiting for the weights to come from memory. So the runs that
// read the same weights form a batch. Each runs its own steps by itself, at its own sizes, and
// stops at each shareable product. Once all have stopped, the hindmost take that product as one
// (runtime/shared_product.h).
//
// Nothing waits for a call that has not come, and a run that is alone never stops. A newcomer joins
// a batch that has not passed its middle, which then waits while it catches up. Otherwise it starts
// the next batch. All that catching up may cost a batch one more trip at most, so none starves. A
// run that fails or is cancelled just leaves.
//
// Thread-safe. It must outlive the workers' jobs.
class Batcher {
 public:
  // Runs the round that `run` has picked, and then calls `done` as a job would.
  void Submit(Workers& workers, Run& run, std::function<void()> done);

 private:
  struct Batch;
  struct Member;
  using Members = std::vector<std::shared_ptr<Member>>;

  // Takes a member that no job holds to its next stop, or out of its batch. With `passes`, it takes
  // the product ahead of it alone.
  void Advance(const std::shared_ptr<Member>& member, bool passes = false);
  // Starts whatever can start now, and releases the lock before that.
  void Dispatch(Batch& batch, std::unique_lock<std::mutex> lock);
  void Share(Members members);

  std::mutex mutex_;
  // By the address of the first weights.
  absl::flat_hash_map<intptr_t, std::shared_ptr<Batch>> batches_;
};

}  // namespace opkiln
