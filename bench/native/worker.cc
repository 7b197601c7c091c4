#include "bench/native/worker.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <memory>

#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"
#include "nlohmann/json.hpp"

namespace opkiln::bench {
namespace {

using nlohmann::json;
using Clock = std::chrono::steady_clock;

constexpr size_t kFewestSamples = 3;
// Long enough for a client and its server to be awake and warm.
constexpr double kWakeSeconds = 0.003;

using Prepare = absl::FunctionRef<absl::StatusOr<Runner>(const Job&)>;

absl::StatusOr<Array> AllocateArray(const json& tensor) {
  const auto shape = tensor.at("shape").get<std::vector<int64_t>>();
  TensorDesc desc{.shape = Shape(shape.begin(), shape.end())};
  ASSIGN_OR_RETURN(desc.dtype, ParseDType(tensor.at("dtype").get<std::string>()));
  return Array{desc, AllocateWarm(desc.bytes()), tensor.at("is_weight")};
}

absl::Status ReadFile(const std::string& path, const Buffer& data) {
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(data.data()), data.size());
  return file ? absl::OkStatus() : absl::DataLossError("cannot read " + path);
}

absl::Status WriteFile(const std::string& path, const Buffer& data) {
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(data.data()), data.size()).flush();
  return file ? absl::OkStatus() : absl::DataLossError("cannot write " + path);
}

Attribute ParseAttribute(const json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_array()) return value.get<std::vector<int64_t>>();
  if (value.is_number_float()) return value.get<double>();
  return value.get<int64_t>();
}

Attributes AttributesOf(const json& owner) {
  Attributes attributes;
  for (const auto& [name, value] : owner.at("attrs").items())
    attributes[name] = ParseAttribute(value);
  return attributes;
}

absl::StatusOr<Job> LoadJob(const json& call) {
  Job job{.op = call.at("op"), .attrs = AttributesOf(call)};
  for (const json& node : call.at("nodes")) {
    job.steps.push_back({node.at("name"), node.at("op"), node.at("inputs"), AttributesOf(node)});
  }
  job.shared_memory = call.at("shared_memory");
  job.calls = call.at("burst").at("calls");
  job.in_flight = call.at("burst").at("in_flight");
  for (const json& input : call.at("inputs")) {
    ASSIGN_OR_RETURN(job.inputs.emplace_back(), AllocateArray(input));
    RETURN_IF_ERROR(ReadFile(input.at("path"), job.inputs.back().data));
  }
  ASSIGN_OR_RETURN(job.output, AllocateArray(call.at("output")));
  return job;
}

absl::StatusOr<std::chrono::nanoseconds> MedianTime(const Runner& run, double seconds) {
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  RETURN_IF_ERROR(run());  // Another worker has had the caches since the last turn.
  std::vector<std::chrono::nanoseconds> samples;
  while (samples.size() < kFewestSamples || Clock::now() < deadline) {
    const auto start = Clock::now();
    RETURN_IF_ERROR(run());
    samples.push_back(Clock::now() - start);
  }
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

struct LoadedJob {
  Job job;
  Runner run;
};

absl::StatusOr<std::unique_ptr<LoadedJob>> Load(const json& call, Prepare prepare) {
  auto loaded = std::make_unique<LoadedJob>();
  ASSIGN_OR_RETURN(loaded->job, LoadJob(call));
  ASSIGN_OR_RETURN(loaded->run, prepare(loaded->job));
  return loaded;
}

absl::StatusOr<json> TimeSwitch(const Runner& last, const Runner& next) {
  RETURN_IF_ERROR(MedianTime(last, kWakeSeconds).status());
  const auto start = Clock::now();
  RETURN_IF_ERROR(next());
  const std::chrono::nanoseconds first = Clock::now() - start;
  ASSIGN_OR_RETURN(const auto later, MedianTime(next, 0));
  return json{{"first_ns", first.count()}, {"ns", later.count()}};
}

absl::Status Serve(Prepare prepare) {
  std::unique_ptr<LoadedJob> loaded;
  for (std::string line; std::getline(std::cin, line);) {
    const json request = json::parse(line);
    json answer = json::object();
    if (request.contains("load")) {
      loaded = nullptr;
      ASSIGN_OR_RETURN(loaded, Load(request["load"], prepare));
    } else if (request.contains("switch")) {
      ASSIGN_OR_RETURN(auto next, Load(request["switch"], prepare));
      ASSIGN_OR_RETURN(answer, TimeSwitch(loaded->run, next->run));
      loaded = std::move(next);
    } else if (request.contains("time")) {
      ASSIGN_OR_RETURN(const auto time, MedianTime(loaded->run, request["time"]));
      answer["ns"] = time.count();
    } else {
      RETURN_IF_ERROR(WriteFile(request.at("save"), loaded->job.output.data));
    }
    std::cout << answer << '\n' << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace

int ServeDriver(absl::FunctionRef<absl::StatusOr<Runner>(const Job&)> prepare) {
  const absl::Status status = Serve(prepare);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}

Buffer AllocateWarm(int64_t size) {
  constexpr int64_t kHugePage = 2 * kMiB;
  const int64_t pages_size = RoundUp(size, kHugePage);
  void* pages = std::aligned_alloc(kHugePage, pages_size);
  madvise(pages, pages_size, MADV_HUGEPAGE);
  std::memset(pages, 0, size);
  return {std::shared_ptr<void>(pages, std::free), pages, size};
}

}  // namespace opkiln::bench
