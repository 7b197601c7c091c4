#include "cli/load/generator/generator.h"

#include <sys/prctl.h>

#include <algorithm>
#include <condition_variable>
#include <ctime>
#include <latch>
#include <mutex>
#include <thread>

#include "cli/load/generator/interrupt.h"
#include "cli/load/generator/load_progress.h"
#include "cli/load/generator/worker_plans.h"
#include "cli/load/verify/find_reference.h"
#include "kernels/tensor/status.h"
#include "service/host/limits.h"
#include "service/host/scheduling.h"

namespace opkiln::cli::load {
namespace {

Seconds CpuTime() { return Seconds(static_cast<double>(std::clock()) / CLOCKS_PER_SEC); }

std::unique_ptr<Sender> MakeSender(Transport transport, const WorkerPlan& plan,
                                   const Target& target) {
  const std::vector<Client>& clients = target.clients;
  if (target.http) return MakeUnarySender(std::bind_front(&HttpClient::Execute, target.http));
  if (transport == Transport::kUnary) {
    return MakeUnarySender([client = clients[plan.clients.front()]](Call call) {
      return client.ExecuteUnary(std::move(call));
    });
  }
  std::vector<Client> own;
  own.reserve(plan.clients.size());
  for (const int client : plan.clients) own.push_back(clients[client]);
  return MakeStreamSender(own, plan.depth);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Generator>> Generator::Start(const Settings& settings,
                                                            const Mix& mix, const Target& target) {
  const absl::StatusOr<std::vector<WorkerPlan>> plans = PlanWorkers(settings, mix, UsableCpus());
  RETURN_IF_ERROR(AsUsageError(plans.status()));
  std::unique_ptr<Generator> generator(new Generator(settings, mix));
  uint64_t seed = static_cast<uint64_t>(settings.seed) << 32;
  for (const WorkerPlan& plan : *plans) {
    generator->workers_.emplace_back(plan, MakeSender(settings.transport, plan, target), mix,
                                     generator->checkers_, seed++);
  }
  for (size_t entry = 0; entry < mix.size(); ++entry) {
    bool first = true;
    for (Worker& worker : generator->workers_) {
      if (worker.plan().entry.value_or(entry) != entry) continue;
      for (const int client : worker.plan().clients) {
        const absl::Status status = generator->Probe(worker, entry, std::exchange(first, false),
                                                     target.ClientOrNull(client));
        if (!status.ok())
          return mix.size() == 1 ? status : WithContext(Quote(mix[entry].name), status);
      }
    }
  }
  return generator;
}

absl::Status Generator::Probe(Worker& worker, size_t entry, bool first, const Client* client) {
  const bool needs_result = first && settings_.check;
  const Duration timeout = std::max<Duration>(settings_.drain_timeout, std::chrono::minutes(1));
  const Clock::time_point deadline = Clock::now() + timeout;
  while (true) {
    absl::StatusOr<Result> result = worker.Probe(entry, deadline);
    if (result.ok() && needs_result) {
      const std::string& graph = result->stats.graph;
      ASSIGN_OR_RETURN(
          checkers_[entry],
          Checker::Create(mix_[entry], ReferenceOf(client, mix_[entry].largest.op, graph),
                          std::move(result->outputs), graph));
      return absl::OkStatus();
    }
    // A refusal that a retry could cure is no error here, since others may be loading the server.
    if (RetryAfterMs(result.status()) == 0 || Clock::now() >= deadline || Interrupted()) {
      return result.status();
    }
    if (!needs_result) return absl::OkStatus();
    std::this_thread::sleep_for(kPollInterval);
  }
}

absl::StatusOr<Reference> Generator::ReferenceOf(const Client* client, const std::string& op,
                                                 const std::string& graph) {
  const auto [found, is_new] = references_.try_emplace(graph.empty() ? op : graph);
  if (is_new) found->second = FindReference(client, op, graph);
  return found->second;
}

absl::Status Generator::CheckPostponed() {
  absl::Status first_failure;
  for (size_t entry = 0; entry < mix_.size(); ++entry) {
    const absl::Status status = checkers_[entry].CheckPostponed(Interrupted);
    first_failure.Update(WithContext("the first call of " + Quote(mix_[entry].name), status));
  }
  return first_failure;
}

Measurement Generator::Run(double rate, Duration duration, const std::string& title) {
  // The clock starts only once every thread has.
  std::optional<Period> period;
  std::latch started(1);
  std::mutex mutex;
  std::condition_variable worker_ended;
  size_t running = workers_.size();
  std::vector<std::jthread> threads;
  threads.reserve(workers_.size());
  for (Worker& worker : workers_) {
    threads.emplace_back([&] {
      // By default Linux lets a sleep run 50 us over, which is as long as a small call takes.
      prctl(PR_SET_TIMERSLACK, 1);
      if (settings_.open_loop()) MarkThreadPrompt("load");
      started.wait();
      settings_.open_loop() ? worker.RunOpen(*period, settings_.arrivals, rate)
                            : worker.RunClosed(*period);
      const std::scoped_lock lock(mutex);
      if (--running == 0) worker_ended.notify_one();
    });
  }
  const Seconds cpu_before = CpuTime();
  period.emplace(mix_.size(), duration, settings_.drain_timeout);
  started.count_down();

  LoadProgress line(title, duration, settings_.open_loop());
  for (std::unique_lock lock(mutex); running > 0 || Clock::now() < period->end();) {
    worker_ended.wait_until(lock, running > 0
                                      ? Clock::now() + kPollInterval
                                      : std::min(Clock::now() + kPollInterval, period->end()));
    if (Interrupted()) period->Interrupt();
    line.Update(*period);
  }
  threads.clear();
  Measurement measurement = std::move(*period).Finish();
  measurement.rate = rate;
  measurement.cpu_time = CpuTime() - cpu_before;
  for (Checker& checker : checkers_) checker.CheckSamples(measurement);
  return measurement;
}

}  // namespace opkiln::cli::load
