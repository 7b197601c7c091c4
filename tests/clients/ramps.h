// Calls whose results are plain to see, and a server for them.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "opkiln/client.h"
#include "service/server.h"
#include "tests/clients/support.h"

namespace opkiln {

inline constexpr int64_t kLarge = 1'500'001;

// start, start + step, ...
inline std::vector<int32_t> Ramp(int64_t count, int32_t start, int32_t step = 1) {
  std::vector<int32_t> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = start + i * step;
  return values;
}

inline Tensor Ints(std::vector<int32_t> values) {
  const TensorDesc desc{DType::kInt32, {std::ssize(values)}};
  return Tensor::FromVector(desc, std::move(values));
}

// Gives Ramp(count, start, 2).
inline Call AddRamps(int64_t count, int32_t start) {
  return {.op = "Add", .inputs = {Ints(Ramp(count, 0)), Ints(Ramp(count, start))}};
}

inline std::vector<int32_t> FirstOutput(const absl::StatusOr<Result>& result) {
  return Values<int32_t>(result.value().outputs.at(0));
}

inline std::map<CallId, absl::StatusOr<Result>> WaitForAll(Stream& stream) {
  std::map<CallId, absl::StatusOr<Result>> results;
  while (std::optional<FinishedCall> finished = stream.Wait()) {
    EXPECT_TRUE(results.emplace(finished->id, std::move(finished->result)).second);
  }
  return results;
}

inline std::unique_ptr<Server> StartServer(const std::string& listen = "127.0.0.1:0") {
  return Server::Start({.listen = listen,
                        .metrics = "",
                        .device_memory = 64 * kMiB,
                        .queue_depth = 4096,
                        .threads = 2})
      .value();
}

}  // namespace opkiln
