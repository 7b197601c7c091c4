#include "service/exec/batcher.h"

#include <algorithm>
#include <atomic>
#include <optional>

#include "kernels/runtime/shared_product.h"
#include "service/exec/batching.h"

namespace opkiln {

// The batcher's lock guards it.
struct Batcher::Batch {
  // Moves the waiting runs among the members, if they may join now, and gives them.
  Members Admit();
  // If all members have stopped, gives the hindmost, in groups that can share their product.
  std::vector<Members> TakeHindmost();

  Workers& workers;
  const intptr_t weights;
  Members members;
  Members waiting;
  // How many products the members have waited for newcomers to take.
  int detours = 0;
  // Whether there is more than one run. Those that are running read it without the lock.
  std::atomic<bool> has_company = false;
};

struct Batcher::Member {
  Run& run;
  std::function<void()> done;
  const int products;
  std::shared_ptr<Batch> batch;
  // How many of its products have started.
  std::atomic<int> position = 0;
  // Set while it has stopped.
  std::optional<ProductRows> next;
};

Batcher::Members Batcher::Batch::Admit() {
  if (waiting.empty()) return {};
  int lead = 0;
  for (const auto& member : members) lead = std::max(lead, member->position.load());
  const int products = waiting.front()->products;
  if (members.empty()) detours = 0;
  if (2 * lead > products || detours + lead > products) return {};
  detours += lead;
  members.insert(members.end(), waiting.begin(), waiting.end());
  return std::exchange(waiting, {});
}

std::vector<Batcher::Members> Batcher::Batch::TakeHindmost() {
  int least = INT32_MAX;
  for (const auto& member : members) {
    if (!member->next) return {};
    least = std::min(least, member->position.load());
  }
  std::vector<Members> groups;
  for (const auto& member : members) {
    if (member->position != least) continue;
    const auto group = std::ranges::find_if(
        groups, [&](const Members& each) { return CanShare(*each.front()->next, *member->next); });
    (group != groups.end() ? *group : groups.emplace_back()).push_back(member);
  }
  for (const Members& group : groups) {
    for (const auto& member : group) member->next.reset();
  }
  return groups;
}

void Batcher::Submit(Workers& workers, Run& run, std::function<void()> done) {
  const int products = run.CountProducts();
  if (products == 0) {
    Workers::Job job = run.AsJob();
    job.done = std::move(done);
    workers.Submit(std::move(job));
    return;
  }
  const intptr_t weights = run.NextProduct().weights();
  std::unique_lock lock(mutex_);
  std::shared_ptr<Batch>& entry = batches_[weights];
  if (entry == nullptr) entry = std::make_shared<Batch>(workers, weights);
  const std::shared_ptr<Batch> batch = entry;
  batch->waiting.push_back(std::make_shared<Member>(run, std::move(done), products, batch));
  Dispatch(*batch, std::move(lock));
}

void Batcher::Advance(const std::shared_ptr<Member>& member, bool passes) {
  Run& run = member->run;
  Batch& batch = *member->batch;
  if (!run.goes_on()) {
    std::unique_lock lock(mutex_);
    std::erase(batch.members, member);
    Dispatch(batch, std::move(lock));
    std::exchange(member->done, nullptr)();
    return;
  }
  const auto stops = [&batch, &position = member->position] {
    if (batch.has_company) return true;
    ++position;
    return false;
  };
  if (passes) {
    ++member->position;
  } else if (run.is_at_product() && stops()) {
    ProductRows next = run.NextProduct();
    std::unique_lock lock(mutex_);
    member->next = std::move(next);
    Dispatch(batch, std::move(lock));
    return;
  }
  Workers::Job job = run.AsJob(stops);
  job.done = [this, member] { Advance(member); };
  batch.workers.Submit(std::move(job));
}

void Batcher::Dispatch(Batch& batch, std::unique_lock<std::mutex> lock) {
  const Members admitted = batch.Admit();
  std::vector<Members> groups = batch.TakeHindmost();
  // Between the members' short jobs, the workers should not go to sleep.
  const bool has_company = batch.members.size() + batch.waiting.size() > 1;
  if (batch.has_company.exchange(has_company) != has_company) batch.workers.ExpectJobs(has_company);
  if (batch.members.empty()) batches_.erase(batch.weights);
  lock.unlock();

  for (const auto& member : admitted) Advance(member);
  for (Members& group : groups) {
    if (group.size() == 1) {
      Advance(group.front(), /*passes=*/true);
    } else {
      Share(std::move(group));
    }
  }
}

void Batcher::Share(Members members) {
  std::vector<ProductRows> parts;
  for (const auto& member : members) {
    parts.push_back(member->run.NextProduct());
    member->run.GiveProductAway();
    ++member->position;
  }
  const std::shared_ptr<const Step> product = ShareProduct(parts);
  Workers& workers = members.front()->batch->workers;
  workers.Submit(
      {.items = BatchTiles(product->traits(), 0, product->traits().tiles, workers.threads()),
       .run = [product](int64_t begin, int64_t end) { product->Run({}, begin, end).IgnoreError(); },
       .done =
           [this, members = std::move(members)] {
             for (const auto& member : members) Advance(member);
           }});
}

}  // namespace opkiln
