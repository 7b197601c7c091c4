#include "cli/load/report/reports.h"
#include "cli/load/stats/wording.h"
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

// The keys that a whole run, an entry and a step of a sweep all have, after those of `json`.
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
               {"wrong", tally.wrong},
               {"offered_per_second", measurement.OfferedRate(tally)},
               {"per_second", measurement.Goodput(tally)},
               {"bytes_per_second", measurement.BytesPerSecond(tally)},
               {"latency_us", EncodeLatencies(tally.latency)},
               {"refusal_latency_us", EncodeLatencies(tally.refusal_latency)},
               {"send_delay_us", EncodeLatencies(tally.send_delay)}});
  return json;
}

Json EncodeSettings(const Findings& findings) {
  const Settings& settings = findings.settings;
  const bool open = settings.open_loop();
  return {{"target", findings.target.empty() ? Json() : Json(findings.target)},
          {"concurrency", open ? Json() : Json(settings.concurrency)},
          {"rate", open ? Json(findings.measurement.rate) : Json()},
          {"arrivals", open ? Json(std::string(NameOf(settings.arrivals))) : Json()},
          {"duration", Seconds(settings.duration).count()},
          {"warmup", Seconds(settings.warmup).count()},
          {"transport", std::string(NameOf(settings.transport))},
          {"clients", settings.clients},
          {"seed", settings.seed}};
}

Json EncodeMix(const Findings& findings) {
  Json mix = Json::array();
  for (size_t i = 0; i < findings.mix.size(); ++i) {
    const Entry& entry = findings.mix[i];
    mix.push_back(WithFigures({{"name", entry.name},
                               {"op", entry.largest.op},
                               {"share", entry.share},
                               {"check", std::string(NameOf(findings.check_methods[i]))}},
                              findings.measurement, findings.measurement.entries[i]));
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

Json EncodeSweep(const Findings& findings) {
  Json steps = Json::array();
  for (const auto& [measurement, passed] : findings.steps) {
    const Tally total = measurement.Total();
    steps.push_back(
        WithFigures({{"rate", measurement.rate}, {"passed", passed}, {"behind", FellBehind(total)}},
                    measurement, total));
  }
  return {{"best_rate", findings.best_rate ? Json(*findings.best_rate) : Json()}, {"steps", steps}};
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

std::string JsonReport(const Findings& findings) {
  const Measurement& measurement = findings.measurement;
  const Tally total = measurement.Total();
  Json json = WithFigures({{"passed", Summarise(findings.verdicts).ok()},
                           {"interrupted", findings.interrupted},
                           {"seconds", measurement.elapsed.count()}},
                          measurement, total);
  json["generator"] = {{"behind", findings.settings.open_loop() && FellBehind(total)},
                       {"cpu_seconds", measurement.cpu_time.count()},
                       {"peak_memory_bytes", findings.peak_memory_bytes}};
  json["warnings"] = WarningsOf(findings);
  json["thresholds"] = EncodeVerdicts(findings.verdicts);
  json["settings"] = EncodeSettings(findings);
  json["mix"] = EncodeMix(findings);
  if (findings.settings.sweep) json["sweep"] = EncodeSweep(findings);
  json["timeline"] = EncodeTimeline(measurement.timeline);
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace opkiln::cli::load
