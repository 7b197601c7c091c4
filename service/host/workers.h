// Threads that share jobs.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace opkiln {

// Runs each job's items on any number of threads. Jobs take turns a batch at a time, so a long one
// never makes a short one wait for its end. Thread-safe.
class Workers {
 public:
  struct Items {
    int64_t begin = 0;
    int64_t end = 1;
    // How many make a batch.
    int64_t batch = 1;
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

  explicit Workers(int threads);
  ~Workers() { Finish(); }

  void Submit(Job job);
  // Waits for the jobs that it has. No later one runs.
  void Finish();
  int threads() const { return count_; }

 private:
  struct Range {
    int64_t begin = 0;
    int64_t end = 0;

    int64_t size() const { return end - begin; }
  };

  // Each thread starts on a share of the batches of its own, so that neighbours meet in its cache,
  // as do the same rows in the next step. Then it takes from the end of the largest other share.
  struct Progress {
    void Share(int threads);
    int64_t Take(int thread);
    bool is_cancelled() const { return job.cancelled != nullptr && *job.cancelled; }

    Job job;
    std::vector<Range> shares;
    // Those that have not started.
    int64_t batches = 0;
    int running = 0;
  };

  void Wake(int64_t threads);
  void Work(int thread);
  // These start and end with the lock held. Spin gives false if it has run out of time.
  bool Spin(std::unique_lock<std::mutex>& lock);
  void RunBatch(int thread, std::unique_lock<std::mutex>& lock);
  bool GoOn(const std::shared_ptr<Progress>& progress);

  const int count_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::shared_ptr<Progress>> turns_;
  // Written under the lock, and read by those that spin.
  std::atomic<bool> has_turns_ = false;
  std::atomic<int> jobs_with_steps_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace opkiln
