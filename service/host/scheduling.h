// What a thread tells Linux's scheduler about itself.
#pragma once

namespace opkiln {

// Neither needs a privilege or changes the thread's share of the CPU, and a kernel may ignore both.
// `name` shows in top and perf, up to 15 characters.

// The calling thread has short work that someone waits for, so it takes a busy CPU when it wakes.
// Linux honours this from 6.12.
void MarkThreadPrompt(const char* name);

// The calling thread has long work, so its waking interrupts no other.
void MarkThreadBulk(const char* name);

// Keeps the calling thread on one CPU while it lasts, if the process has no more CPUs than `count`
// threads. Each thread of those passes an `index` of its own.
//
// Hold one while asleep. A thread that wakes the others still has its own CPU, so Linux would put
// two of them on one, and leave them there for milliseconds.
class HomeCpu {
 public:
  HomeCpu(int index, int count);
  HomeCpu(const HomeCpu&) = delete;
  HomeCpu& operator=(const HomeCpu&) = delete;
  ~HomeCpu();

 private:
  bool is_held_ = false;
};

}  // namespace opkiln
