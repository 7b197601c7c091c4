#include "service/metrics/metrics.h"

#include <map>
#include <mutex>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"
#include "prometheus/text_serializer.h"
#include "service/device/rejection.h"
#include "service/metrics/readings.h"

namespace opkiln {
namespace {

using prometheus::BuildCounter;
using prometheus::BuildGauge;
using prometheus::BuildHistogram;
using prometheus::Counter;
using prometheus::Histogram;
using Counters = prometheus::Family<Counter>;
using Histograms = prometheus::Family<Histogram>;

Histogram::BucketBoundaries SecondsBuckets() {
  return {kSecondsBuckets.begin(), kSecondsBuckets.end()};
}

}  // namespace

struct Metrics::Series {
  struct OfRequest {
    Counter* count = nullptr;
    Histogram* seconds = nullptr;
    Meter* meter = nullptr;
  };

  std::shared_ptr<Readings> readings;
  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  Counters& requests = BuildCounter()
                           .Name("opkiln_requests_total")
                           .Help(
                               "Calls that have ended. An operator or a SoC that does not exist is "
                               "labelled unknown.")
                           .Register(*registry);
  Histograms& request_seconds = BuildHistogram()
                                    .Name("opkiln_request_seconds")
                                    .Help("From a call's header to its last message.")
                                    .Register(*registry);
  Histograms& stage_seconds = BuildHistogram()
                                  .Name("opkiln_stage_seconds")
                                  .Help("The stages of calls. They may overlap.")
                                  .Register(*registry);
  Counters& rejections =
      BuildCounter()
          .Name("opkiln_rejections_total")
          .Help(
              "Calls refused, by reason: too_large, resident_tensors, queue_full, own_stream, "
              "too_many_calls, too_many_streams, too_many_handles, too_many_graphs or draining.")
          .Register(*registry);
  Counters& payload = BuildCounter()
                          .Name("opkiln_payload_bytes_total")
                          .Help("Bytes of tensors moved by calls that have ended.")
                          .Register(*registry);
  prometheus::Gauge& in_flight = BuildGauge()
                                     .Name("opkiln_requests_in_flight")
                                     .Help("Calls that have started and not ended.")
                                     .Register(*registry)
                                     .Add({});
  Counter& bytes_in = payload.Add({{"direction", "in"}});
  Counter& bytes_out = payload.Add({{"direction", "out"}});
  std::vector<Histogram*> stages;

  // Finding a series by its labels would cost more than a small call's kernel.
  std::mutex mutex;
  absl::flat_hash_map<std::tuple<std::string, const Soc*, absl::StatusCode>, OfRequest> known;
  std::map<std::string, Meter> meters;

  OfRequest Of(const CallRecord& record) {
    const std::lock_guard lock(mutex);
    OfRequest& series = known[{record.op, record.soc, record.status.code()}];
    if (series.count == nullptr) {
      prometheus::Labels labels{
          {"op", record.op.empty() ? "unknown" : record.op},
          {"soc", record.soc != nullptr ? std::string(record.soc->name) : "unknown"}};
      series.meter = &meters[record.op];
      series.seconds = &request_seconds.Add(labels, SecondsBuckets());
      labels["code"] = absl::StatusCodeToString(record.status.code());
      series.count = &requests.Add(labels);
    }
    return series;
  }

  Counter& Of(Rejection reason) { return rejections.Add({{"reason", std::string(Name(reason))}}); }
};

Metrics::Metrics(const KernelCache& cache, const DevicePool& devices, const Catalogue& catalogue)
    : series_(new Series{.readings = std::make_shared<Readings>(cache, devices, catalogue)}) {
  for (const char* stage : {"queue", "compile", "receive", "execute", "send"}) {
    series_->stages.push_back(&series_->stage_seconds.Add({{"stage", stage}}, SecondsBuckets()));
  }
  // A counter that starts at 0 shows its first step in a rate.
  for (int reason = 0; reason < kRejections; ++reason) series_->Of(static_cast<Rejection>(reason));
}

Metrics::~Metrics() = default;

void Metrics::CallStarted() { series_->in_flight.Increment(); }

void Metrics::CallEnded(const CallRecord& record) {
  const Series::OfRequest request = series_->Of(record);
  request.count->Increment();
  request.meter->Add(record);
  request.seconds->Observe(ToSeconds(record.total));
  for (size_t stage = 0; stage < record.stages.size(); ++stage) {
    if (record.stages[stage]) series_->stages[stage]->Observe(ToSeconds(*record.stages[stage]));
  }
  if (const auto reason = RejectionOf(record.status)) series_->Of(*reason).Increment();
  series_->bytes_in.Increment(static_cast<double>(record.bytes_in));
  series_->bytes_out.Increment(static_cast<double>(record.bytes_out));
  series_->in_flight.Decrement();
}

Meter::Sums Metrics::SumsOfOperator(absl::string_view name) const {
  const std::lock_guard lock(series_->mutex);
  const auto found = series_->meters.find(std::string(name));
  return found != series_->meters.end() ? found->second.sums() : Meter::Sums();
}

std::string Metrics::Text() const {
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(series_->registry->Collect()) +
         serializer.Serialize(series_->readings->Collect());
}

}  // namespace opkiln
