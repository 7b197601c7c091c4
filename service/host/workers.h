// Threads that share jobs.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "service/host/clock.h"
#include "transport/polling.h"

namespace opkiln {

// Runs each job's items on any number of threads. Jobs take turns a batch at a time, so a long one
// never makes a short one wait for its end. Thread-safe.
//
// A batch that is long itself calls Yield as it goes. A thread needs one of a fixed number of slots
// to run. When other jobs wait, the thread of such a batch hands its slot to a spare thread, and
// sleeps until its job's next turn. So its stack holds its state, and it costs nothing while it is
// alone.
class Workers {
 public:
  struct Items {
    int64_t begin = 0;
    int64_t end = 1;
    // How many make a batch.
    int64_t batch = 1;
    // Whether a batch may call Yield.
    bool yields = false;
  };

  struct Job {
    Items items;
    std::function<void(int64_t begin, int64_t end)> run;
    // For a job of several steps: called each time that all items have run, for the next ones. It
    // must be quick. Idle threads spin for a while as long as such a job lasts.
    std::function<std::optional<Items>()> next;
    // Called once, when no batch runs and none will.
    std::function<void()> done;
    // Once this is true, no further batch starts. It must last until `done`.
    const std::atomic<bool>* cancelled = nullptr;
  };

  // At most `threads` run at once. Up to `most_paused` more may sleep in Yield, and further batches
  // that would yield start as those end.
  explicit Workers(int threads, int most_paused = 64);
  ~Workers() { Finish(); }

  void Submit(Job job);
  // Between a call with true and one with false, idle threads spin as they do during a job of
  // several steps.
  void ExpectJobs(bool expects) { jobs_with_steps_ += expects ? 1 : -1; }

  // Waits for the jobs that it has. No later one runs.
  void Finish();
  int threads() const { return count_; }

  // Lets other jobs have their turns, if the calling thread's batch has had its time slice. Gives
  // false once its job is cancelled. Outside a batch that yields, it does nothing.
  static bool Yield();

 private:
  struct Range {
    int64_t begin = 0;
    int64_t end = 0;

    int64_t size() const { return end - begin; }
  };

  struct Worker;

  // Each slot starts on a share of the batches of its own, so that neighbours meet in its cache,
  // as do the same rows in the next step. Then it takes from the end of the largest other share.
  struct Progress {
    void Share(int slots);
    int64_t Take(int slot);
    bool is_cancelled() const { return job.cancelled != nullptr && *job.cancelled; }

    Job job;
    std::vector<Range> shares;
    // The batches that have not started.
    int64_t batches = 0;
    // The batches that are running, and the threads of the paused ones among them.
    int running = 0;
    std::vector<Worker*> paused;
    // Whether it is in `turns_`.
    bool has_turn = false;
  };

  struct Worker {
    explicit Worker(Workers& pool) : workers(pool) {}

    Workers& workers;
    std::optional<int> slot;
    std::condition_variable has_slot;
    // Set while it is in a batch that yields.
    std::shared_ptr<Progress> progress;
    Time slice_end;
    transport::PollingPolicy lingering;
    std::thread thread;
  };

  void Wake(int64_t threads);
  void Work(Worker& self);
  void Linger(transport::PollingPolicy& policy) const;
  // Hands the slot on if another job waits, and returns with one.
  void Pause(Worker& self);
  // These start and end with the lock held. Spin gives false if it has run out of time.
  bool Spin(std::unique_lock<std::mutex>& lock);
  void Sleep(Worker& self, std::unique_lock<std::mutex>& lock);
  void TakeTurn(Worker& self, std::unique_lock<std::mutex>& lock);
  void RunBatch(Worker& self, const std::shared_ptr<Progress>& progress,
                std::unique_lock<std::mutex>& lock);
  bool GoOn(const std::shared_ptr<Progress>& progress);
  // Puts a job at the end of the line, unless it is in the line already.
  void GiveTurn(std::shared_ptr<Progress> progress);
  void Resume(Worker& self, const std::shared_ptr<Progress>& progress);
  Worker& AddWorker();
  static void PassSlot(Worker& from, Worker& to);

  static thread_local Worker* current_;

  const int count_;
  const int most_yielding_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::shared_ptr<Progress>> turns_;
  // The batches that may yield and have started, and the jobs that wait for one of them to end.
  int yielding_ = 0;
  std::deque<std::shared_ptr<Progress>> deferred_;
  // Written under the lock, and read by those that spin or yield.
  std::atomic<bool> has_turns_ = false;
  std::atomic<int> jobs_with_steps_ = 0;
  bool stopping_ = false;
  std::list<Worker> workers_;
  std::vector<Worker*> spares_;
};

}  // namespace opkiln
