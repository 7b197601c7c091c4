#include "cli/load/report/reports.h"
#include "cli/load/stats/format.h"
#include "nlohmann/json.hpp"

namespace opkiln::cli::load {
namespace {

using Json = nlohmann::ordered_json;

// With no calls the figures are null: a 0 would pass for a good latency.
Json EncodeLatencies(const Histogram& histogram) {
  Json json;
  for (const auto& [name, fraction] : kPercentiles) {
    const std::chrono::duration<double, std::micro> time = histogram.Quantile(fraction);
    json[name] = histogram.count() == 0 ? Json() : Json(time.count());
  }
  return json;
}

// Appends to `json` the keys that a whole run, an entry and a step of a sweep all have.
Json WithFigures(Json json, const Measurement& measurement, const Tally& tally) {
  Json errors = Json::object();
  for (const auto& [code, counted] : tally.errors_by_code) {
    errors[absl::StatusCodeToString(code)] = counted.count;
  }
  json.update({{"requests", tally.requests()},
               {"errors", tally.errors()},
               {"errors_by_code", errors},
               {"unsent", tally.unsent},
               {"checked", tally.checked},
               {"sampled", tally.sampled},
               {"wrong", tally.wrong},
               {"offered_per_second", measurement.OfferedRate(tally)},
               {"per_second", measurement.Goodput(tally)},
               {"bytes_per_second", measurement.BytesPerSecond(tally)},
               {"latency_us", EncodeLatencies(tally.latency)},
               {"refusal_latency_us", EncodeLatencies(tally.refusal_latency)},
               {"send_delay_us", EncodeLatencies(tally.send_delay)}});
  return json;
}

Json EncodeSettings(const RunResults& results) {
  const Settings& settings = results.settings;
  const bool open = settings.open_loop();
  return {{"target", results.target.empty() ? Json() : Json(results.target)},
          {"concurrency", open ? Json() : Json(settings.concurrency)},
          {"rate", open ? Json(results.measurement.rate) : Json()},
          {"arrivals", open ? Json(std::string(NameOf(settings.arrivals))) : Json()},
          {"duration", Seconds(settings.duration).count()},
          {"warmup", Seconds(settings.warmup).count()},
          {"transport", std::string(NameOf(settings.transport))},
          {"shared_memory", settings.shared_memory},
          {"clients", settings.clients},
          {"seed", settings.seed}};
}

Json EncodeMix(const RunResults& results) {
  Json mix = Json::array();
  for (size_t i = 0; i < results.mix.size(); ++i) {
    const Entry& entry = results.mix[i];
    mix.push_back(WithFigures({{"name", entry.name},
                               {"op", entry.largest.op},
                               {"share", entry.share},
                               {"check", std::string(NameOf(results.checks[i].method))}},
                              results.measurement, results.measurement.entries[i]));
  }
  return mix;
}

Json EncodeTimeline(const Timeline& timeline) {
  Json intervals = Json::array();
  for (const Tally& tally : timeline.intervals()) {
    intervals.push_back({{"requests", tally.requests()},
                         {"errors", tally.errors()},
                         {"latency_us", EncodeLatencies(tally.latency)}});
  }
  return {{"interval_seconds", Seconds(timeline.width()).count()}, {"intervals", intervals}};
}

Json EncodeSweep(const RunResults& results) {
  Json steps = Json::array();
  for (const auto& [measurement, passed] : results.steps) {
    const Tally total = measurement.Total();
    steps.push_back(
        WithFigures({{"rate", measurement.rate}, {"passed", passed}, {"behind", FellBehind(total)}},
                    measurement, total));
  }
  return {{"best_rate", results.best_rate ? Json(*results.best_rate) : Json()}, {"steps", steps}};
}

Json EncodeVerdicts(const std::vector<Verdict>& verdicts) {
  Json list = Json::array();
  for (const Verdict& verdict : verdicts) {
    list.push_back(
        {{"name", verdict.threshold}, {"passed", verdict.passed()}, {"finding", verdict.finding}});
  }
  return list;
}

}  // namespace

std::string JsonReport(const RunResults& results) {
  const Measurement& measurement = results.measurement;
  const Tally total = measurement.Total();
  Json json = WithFigures({{"passed", CombineVerdicts(results.verdicts).ok()},
                           {"interrupted", results.interrupted},
                           {"seconds", measurement.elapsed.count()}},
                          measurement, total);
  json["generator"] = {{"behind", results.settings.open_loop() && FellBehind(total)},
                       {"cpu_seconds", measurement.cpu_time.count()},
                       {"peak_memory_bytes", results.peak_memory_bytes}};
  json["warnings"] = WarningsOf(results);
  json["thresholds"] = EncodeVerdicts(results.verdicts);
  json["settings"] = EncodeSettings(results);
  json["mix"] = EncodeMix(results);
  if (results.settings.sweep) json["sweep"] = EncodeSweep(results);
  json["timeline"] = EncodeTimeline(measurement.timeline);
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace opkiln::cli::load
