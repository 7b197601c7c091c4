#include "cli/load/generator/worker_plans.h"

#include <algorithm>

#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli::load {
namespace {

constexpr int64_t kMaxThreads = 4096;

// A server's limit on the calls in flight on one stream, and on unary calls in all.
constexpr int64_t kServerLimit = 1024;

int DefaultDepth(const Settings& settings, const Entry& entry, int64_t workers) {
  if (settings.transport == Transport::kStream) return kServerLimit;
  // Each unary call holds a thread, and may hold a copy of its inputs.
  constexpr int64_t kInputBudget = 256 * kMiB;
  const int64_t calls = std::min(kServerLimit, kInputBudget / (InputBytes(entry.largest) + 1));
  return static_cast<int>(std::max<int64_t>(calls / workers, 1));
}

// Streams go round-robin to workers and to clients. Returns the clients of one worker's streams.
std::vector<int> ClientsOfWorker(const Settings& settings, int worker, int streams, int threads) {
  std::vector<int> clients;
  for (int i = worker; i < streams; i += threads) clients.push_back(i % settings.clients);
  return clients;
}

std::vector<WorkerPlan> PlanOpen(const Settings& settings, const Mix& mix, int streams,
                                 int threads) {
  const auto entries = static_cast<double>(mix.size());
  std::vector<WorkerPlan> workers(threads * mix.size());
  for (size_t entry = 0; entry < mix.size(); ++entry) {
    const int depth = settings.max_in_flight != 0
                          ? settings.max_in_flight
                          : DefaultDepth(settings, mix[entry], streams * std::ssize(mix));
    for (int i = 0; i < threads; ++i) {
      WorkerPlan& worker = workers[entry * threads + i];
      worker.clients = ClientsOfWorker(settings, i, streams, threads);
      const auto own = static_cast<int>(worker.clients.size());
      worker.entry = entry;
      worker.depth = depth * own;
      worker.share = mix[entry].share * own / streams;
      worker.phase = (i + static_cast<double>(entry) / entries) / threads;
    }
  }
  return workers;
}

std::vector<WorkerPlan> PlanClosed(const Settings& settings, int streams, int threads) {
  std::vector<WorkerPlan> workers(threads);
  for (int i = 0; i < threads; ++i) {
    workers[i] = {.clients = ClientsOfWorker(settings, i, streams, threads), .depth = 0};
  }
  for (int i = 0; i < streams; ++i)
    workers[i % threads].depth += (settings.concurrency + i) / streams;
  return workers;
}

absl::Status TooManyThreads(int64_t threads) {
  return InvalidArgument("this load needs ", threads, " threads, and the limit is ", kMaxThreads,
                         "; ask for fewer clients, streams, entries or calls in flight");
}

}  // namespace

absl::StatusOr<std::vector<WorkerPlan>> PlanWorkers(const Settings& settings, const Mix& mix,
                                                    int cpus) {
  const int64_t copies = settings.open_loop() ? std::ssize(mix) : 1;
  const int64_t spare_cpus = std::max<int64_t>(cpus / 2 / copies, 1);
  const int64_t of_each_client = settings.streams != 0
                                     ? settings.streams
                                     : std::max<int64_t>(spare_cpus / settings.clients, 1);
  int64_t streams = settings.clients * of_each_client;
  // A thread for each stream would cost more in wake-ups than a small call or a refusal does.
  int64_t count =
      settings.transport != Transport::kStream ? streams : std::max(of_each_client, spare_cpus);
  if (!settings.open_loop()) {
    // A small call of a mix must not wait for the thread that moves a large one's bytes.
    const bool worker_for_each_call = mix.size() > 1 && settings.transport == Transport::kStream;
    if (worker_for_each_call) count = streams = settings.concurrency;
    streams = std::min<int64_t>(streams, settings.concurrency);
  }
  count = std::min(count, streams);
  int64_t threads = count * copies;
  if (threads > kMaxThreads) return TooManyThreads(threads);

  std::vector<WorkerPlan> workers =
      settings.open_loop()
          ? PlanOpen(settings, mix, static_cast<int>(streams), static_cast<int>(count))
          : PlanClosed(settings, static_cast<int>(streams), static_cast<int>(count));
  for (WorkerPlan& worker : workers) {
    if (mix.size() == 1) worker.entry = 0;
    if (settings.transport != Transport::kStream) {
      threads += worker.depth;
    } else {
      worker.discards_outputs =
          !settings.check && worker.entry && !mix[*worker.entry].has_changing_shapes();
    }
  }
  if (threads > kMaxThreads) return TooManyThreads(threads);
  return workers;
}

}  // namespace opkiln::cli::load
