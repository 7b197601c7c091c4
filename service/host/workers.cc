#include "service/host/workers.h"

#include <algorithm>
#include <chrono>

#include "service/host/scheduling.h"

namespace opkiln {
namespace {

// Waking a parked thread takes longer than many a step of a job.
constexpr auto kLongestSpin = std::chrono::microseconds(300);

void Pause() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

// Nobody holds the lock for long.
void Acquire(std::unique_lock<std::mutex>& lock) {
  constexpr int kTries = 200;
  for (int i = 0; i < kTries; ++i) {
    if (lock.try_lock()) return;
    Pause();
  }
  lock.lock();
}

}  // namespace

void Workers::Progress::Share(int threads) {
  const Items& items = job.items;
  batches = (items.end - items.begin + items.batch - 1) / items.batch;
  shares.resize(threads);
  const auto start = [&](int i) { return batches / threads * i + batches % threads * i / threads; };
  for (int i = 0; i < threads; ++i) shares[i] = {start(i), start(i + 1)};
}

int64_t Workers::Progress::Take(int thread) {
  --batches;
  if (shares[thread].size() > 0) return shares[thread].begin++;
  return --std::ranges::max_element(shares, {}, &Range::size)->end;
}

Workers::Workers(int threads) : count_(threads) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this, i] { Work(i); });
}

void Workers::Finish() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) {
    if (thread.joinable()) thread.join();
  }
}

void Workers::Submit(Job job) {
  auto progress = std::make_shared<Progress>(Progress{std::move(job)});
  progress->Share(count_);
  const int64_t batches = progress->batches;
  {
    const std::lock_guard lock(mutex_);
    if (progress->job.next) ++jobs_with_steps_;
    turns_.push_back(std::move(progress));
    has_turns_ = true;
  }
  Wake(std::max<int64_t>(batches, 1));
}

void Workers::Wake(int64_t threads) {
  for (int64_t i = 0; i < std::min<int64_t>(threads, count_); ++i) wake_.notify_one();
}

void Workers::Work(int thread) {
  MarkThreadBulk("worker");
  std::unique_lock lock(mutex_);
  while (true) {
    while (turns_.empty() && jobs_with_steps_ > 0 && Spin(lock)) {
    }
    wake_.wait(lock, [this] { return stopping_ || !turns_.empty(); });
    if (turns_.empty()) return;
    RunBatch(thread, lock);
  }
}

bool Workers::Spin(std::unique_lock<std::mutex>& lock) {
  lock.unlock();
  const auto end = std::chrono::steady_clock::now() + kLongestSpin;
  bool is_in_time = true;
  while (!has_turns_ && jobs_with_steps_ > 0 && is_in_time) {
    Pause();
    is_in_time = std::chrono::steady_clock::now() < end;
  }
  Acquire(lock);
  return is_in_time;
}

void Workers::RunBatch(int thread, std::unique_lock<std::mutex>& lock) {
  std::shared_ptr<Progress> progress = std::move(turns_.front());
  turns_.pop_front();
  Job& job = progress->job;
  if (progress->is_cancelled()) progress->batches = 0;
  if (progress->batches > 1) turns_.push_back(progress);
  has_turns_ = !turns_.empty();
  if (progress->batches > 0) {
    const int64_t begin = job.items.begin + progress->Take(thread) * job.items.batch;
    const int64_t end = std::min(begin + job.items.batch, job.items.end);
    ++progress->running;
    lock.unlock();
    job.run(begin, end);
    Acquire(lock);
    --progress->running;
  }
  if (progress->batches > 0 || progress->running > 0) return;
  if (GoOn(progress)) return;
  lock.unlock();
  if (job.done) job.done();
  progress.reset();  // What the job holds may be slow to free.
  lock.lock();
}

bool Workers::GoOn(const std::shared_ptr<Progress>& progress) {
  Job& job = progress->job;
  if (!job.next) return false;
  const std::optional<Items> items = progress->is_cancelled() ? std::nullopt : job.next();
  if (!items) {
    --jobs_with_steps_;
    return false;
  }
  job.items = *items;
  progress->Share(count_);
  turns_.push_back(progress);
  // This thread takes a turn itself.
  Wake(progress->batches - 1);
  return true;
}

}  // namespace opkiln
