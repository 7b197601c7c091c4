// The Prometheus metrics.
#pragma once

#include <memory>
#include <string>

#include "service/cache/kernel_cache.h"
#include "service/device/device_pool.h"
#include "service/metrics/meter.h"
#include "service/models/catalogue.h"

namespace opkiln {

// Counts calls as they end, and reads the cache, the devices and the models when scraped.
// Thread-safe.
class Metrics {
 public:
  Metrics(const KernelCache& cache, const DevicePool& devices, const Catalogue& catalogue);
  ~Metrics();

  void CallStarted();
  void CallEnded(const CallRecord& record);

  Meter::Sums SumsOfOperator(absl::string_view name) const;

  // In Prometheus' text format.
  std::string Text() const;

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace opkiln
