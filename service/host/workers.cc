#include "service/host/workers.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "service/host/scheduling.h"

namespace opkiln {
namespace {

// Waking a parked thread takes longer than many a step of a job.
constexpr auto kLongestSpin = std::chrono::microseconds(300);
// A change of threads takes some 20 µs, and cools the caches.
constexpr auto kTimeSlice = std::chrono::microseconds(500);

void Relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

// Nobody holds the lock for long.
void Acquire(std::unique_lock<std::mutex>& lock) {
  constexpr int kTries = 200;
  for (int i = 0; i < kTries; ++i) {
    if (lock.try_lock()) return;
    Relax();
  }
  lock.lock();
}

}  // namespace

thread_local Workers::Worker* Workers::current_ = nullptr;

void Workers::Progress::Share(int slots) {
  const Items& items = job.items;
  batches = (items.end - items.begin + items.batch - 1) / items.batch;
  shares.resize(slots);
  const auto start = [&](int i) { return batches / slots * i + batches % slots * i / slots; };
  for (int i = 0; i < slots; ++i) shares[i] = {start(i), start(i + 1)};
}

int64_t Workers::Progress::Take(int slot) {
  --batches;
  if (shares[slot].size() > 0) return shares[slot].begin++;
  return --std::ranges::max_element(shares, {}, &Range::size)->end;
}

Workers::Workers(int threads, int most_paused)
    : count_(threads), most_yielding_(threads + most_paused) {
  const std::lock_guard lock(mutex_);
  for (int slot = 0; slot < threads; ++slot) AddWorker().slot = slot;
}

void Workers::Finish() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  wake_.notify_all();
  for (Worker* spare : spares_) spare->has_slot.notify_one();
  // The jobs that are left may add workers meanwhile.
  for (Worker& worker : workers_) {
    lock.unlock();
    if (worker.thread.joinable()) worker.thread.join();
    lock.lock();
  }
}

void Workers::Submit(Job job) {
  auto progress = std::make_shared<Progress>(Progress{std::move(job)});
  progress->Share(count_);
  const int64_t batches = progress->batches;
  {
    const std::lock_guard lock(mutex_);
    if (progress->job.next) ++jobs_with_steps_;
    GiveTurn(std::move(progress));
  }
  // One thread's CPU may be busy with another program.
  Wake(std::max<int64_t>(batches, 2));
}

bool Workers::Yield() {
  if (current_ == nullptr || current_->progress == nullptr) return true;
  Worker& self = *current_;
  if (self.progress->is_cancelled()) return false;
  if (self.workers.has_turns_ && Clock::now() >= self.slice_end) {
    self.workers.Pause(self);
    self.slice_end = Clock::now() + kTimeSlice;
  }
  return !self.progress->is_cancelled();
}

void Workers::Wake(int64_t threads) {
  for (int64_t i = 0; i < std::min<int64_t>(threads, count_); ++i) wake_.notify_one();
}

Workers::Worker& Workers::AddWorker() {
  Worker& worker = workers_.emplace_back(*this);
  worker.thread = std::thread([this, &worker] { Work(worker); });
  return worker;
}

void Workers::Work(Worker& self) {
  MarkThreadBulk("worker");
  current_ = &self;
  std::unique_lock lock(mutex_);
  while (true) {
    self.has_slot.wait(lock, [&] { return self.slot || stopping_; });
    if (!self.slot) {
      std::erase(spares_, &self);
      return;
    }
    while (turns_.empty() && jobs_with_steps_ > 0 && Spin(lock)) {
    }
    while (turns_.empty() && !stopping_) Sleep(self, lock);
    if (turns_.empty()) return;
    TakeTurn(self, lock);
  }
}

void Workers::Sleep(Worker& self, std::unique_lock<std::mutex>& lock) {
  const int slot = *self.slot;
  lock.unlock();
  {
    const HomeCpu home(slot, count_);
    Linger(self.lingering);
    Acquire(lock);
    wake_.wait(lock, [this] { return stopping_ || !turns_.empty(); });
    lock.unlock();
  }
  Acquire(lock);
}

// Calls in a row pass from thread to thread four times each, and an idle CPU is slow to wake. So
// this keeps its CPU awake, and gives way to any thread that wants it.
void Workers::Linger(transport::PollingPolicy& policy) const {
  if (!policy.ShouldPoll()) return;
  const Time end = Clock::now() + kLongestSpin;
  while (!has_turns_ && Clock::now() < end) std::this_thread::yield();
  has_turns_ ? policy.NotePaid() : policy.NoteInVain();
}

bool Workers::Spin(std::unique_lock<std::mutex>& lock) {
  lock.unlock();
  const auto end = std::chrono::steady_clock::now() + kLongestSpin;
  bool is_in_time = true;
  while (!has_turns_ && jobs_with_steps_ > 0 && is_in_time) {
    Relax();
    is_in_time = std::chrono::steady_clock::now() < end;
  }
  Acquire(lock);
  return is_in_time;
}

// Paused batches go first, so a job never has more batches under way than there are slots.
void Workers::TakeTurn(Worker& self, std::unique_lock<std::mutex>& lock) {
  std::shared_ptr<Progress> progress = std::move(turns_.front());
  turns_.pop_front();
  has_turns_ = !turns_.empty();
  progress->has_turn = false;
  if (progress->is_cancelled()) progress->batches = 0;
  if (!progress->paused.empty()) {
    Resume(self, progress);
    return;
  }
  if (progress->batches > 0 && progress->job.items.yields && yielding_ == most_yielding_) {
    // Otherwise the end of one of its own batches gives it a turn.
    if (progress->running == 0) deferred_.push_back(std::move(progress));
    return;
  }
  if (progress->batches > 0) RunBatch(self, progress, lock);
  if (progress->batches > 0 || progress->running > 0 || progress->has_turn) return;
  if (GoOn(progress)) return;
  lock.unlock();
  if (progress->job.done) progress->job.done();
  progress.reset();  // What the job holds may be slow to free.
  lock.lock();
}

void Workers::RunBatch(Worker& self, const std::shared_ptr<Progress>& progress,
                       std::unique_lock<std::mutex>& lock) {
  const Items items = progress->job.items;
  const int64_t begin = items.begin + progress->Take(*self.slot) * items.batch;
  if (progress->batches > 0) GiveTurn(progress);
  ++progress->running;
  if (items.yields) {
    ++yielding_;
    self.progress = progress;
    self.slice_end = Clock::now() + kTimeSlice;
  }
  lock.unlock();
  progress->job.run(begin, std::min(begin + items.batch, items.end));
  Acquire(lock);
  --progress->running;
  if (!items.yields) return;
  --yielding_;
  self.progress = nullptr;
  for (auto& waiting : std::exchange(deferred_, {})) GiveTurn(std::move(waiting));
  if (progress->batches > 0) GiveTurn(progress);
  Wake(std::ssize(turns_) - 1);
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
  GiveTurn(progress);
  // This thread takes a turn itself.
  Wake(progress->batches - 1);
  return true;
}

void Workers::GiveTurn(std::shared_ptr<Progress> progress) {
  if (std::exchange(progress->has_turn, true)) return;
  turns_.push_back(std::move(progress));
  has_turns_ = true;
}

void Workers::Pause(Worker& self) {
  std::unique_lock lock(mutex_);
  const auto is_another_job = [&](const auto& turn) { return turn != self.progress; };
  if (std::ranges::none_of(turns_, is_another_job)) return;
  if (spares_.empty()) spares_.push_back(&AddWorker());
  PassSlot(self, *spares_.back());
  spares_.pop_back();
  self.progress->paused.push_back(&self);
  GiveTurn(self.progress);
  Wake(1);
  self.has_slot.wait(lock, [&] { return self.slot.has_value(); });
}

void Workers::Resume(Worker& self, const std::shared_ptr<Progress>& progress) {
  std::vector<Worker*>& paused = progress->paused;
  PassSlot(self, *paused.front());
  paused.erase(paused.begin());
  spares_.push_back(&self);
  if (paused.empty() && progress->batches == 0) return;
  GiveTurn(progress);
  Wake(1);
}

void Workers::PassSlot(Worker& from, Worker& to) {
  to.slot = std::exchange(from.slot, std::nullopt);
  to.has_slot.notify_one();
}

}  // namespace opkiln
