// The sums of one operator's or one model's calls.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "kernels/soc/soc.h"
#include "service/host/clock.h"

namespace opkiln {

// Stands for every graph in a CallRecord.
inline constexpr const char* kAnyGraph = "graph";

// The upper bounds of every histogram of seconds.
inline constexpr auto kSecondsBuckets =
    std::to_array<double>({1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025,
                           0.05, 0.1,    0.25, 0.5,  1,      2.5,  5,    10,     30,   60});

// What one call did, once it has ended. Labels come only from tables, never from a client's text.
struct CallRecord {
  enum Stage : uint8_t { kQueue, kCompile, kReceive, kExecute, kSend, kStages };

  // Empty if the call named none that exists.
  std::string op;
  // For the log: how the call named its graph.
  std::string model;
  const Soc* soc = nullptr;
  absl::Status status;
  Duration total{};
  // Those that the call went through.
  std::array<std::optional<Duration>, kStages> stages;
  int64_t bytes_in = 0;
  int64_t bytes_out = 0;
};

// A model owns its meter, so its series go when it does. Thread-safe.
class Meter {
 public:
  struct Sums {
    int64_t successes() const { return by_code.front(); }
    int64_t failures() const;

    // The calls, by their status codes and by their times.
    std::array<int64_t, static_cast<size_t>(absl::StatusCode::kUnauthenticated) + 1> by_code{};
    std::array<int64_t, kSecondsBuckets.size() + 1> by_bucket{};
    Duration success_time{};
    Duration failure_time{};
    // Of the calls that succeeded.
    std::array<Duration, CallRecord::kStages> stages{};
    std::chrono::system_clock::time_point last_call;
  };

  void Add(const CallRecord& record);
  Sums sums() const;

 private:
  mutable std::mutex mutex_;
  Sums sums_;
};

}  // namespace opkiln
