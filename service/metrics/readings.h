// Metrics that are read at each scrape, and so cost a call nothing.
#pragma once

#include <vector>

#include "prometheus/collectable.h"
#include "service/cache/kernel_cache.h"
#include "service/device/device_pool.h"
#include "service/models/catalogue.h"

namespace opkiln {

class Readings : public prometheus::Collectable {
 public:
  Readings(const KernelCache& cache, const DevicePool& devices, const Catalogue& catalogue)
      : cache_(cache), devices_(devices), catalogue_(catalogue) {}

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  const KernelCache& cache_;
  const DevicePool& devices_;
  const Catalogue& catalogue_;
};

}  // namespace opkiln
