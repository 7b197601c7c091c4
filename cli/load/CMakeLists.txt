# A library of its own, because the compiler's headers cannot share a unity file with the client's.
opkiln_library(load_reference
  SOURCES verify/reference.cc
  PUBLIC opkiln_client
  PRIVATE opkiln_passes opkiln_models opkiln_wire)

# Each folder uses only those listed before it.
opkiln_library(load
  SOURCES workload/mix.cc workload/scenario.cc workload/settings.cc
          stats/format.cc stats/histogram.cc stats/tally.cc stats/thresholds.cc
          http/http_client.cc http/http_messages.cc target.cc
          verify/checker.cc verify/compare.cc verify/find_reference.cc
          generator/generator.cc generator/interrupt.cc generator/load_progress.cc
          generator/period.cc generator/schedule.cc generator/stream_sender.cc
          generator/unary_sender.cc generator/worker.cc generator/worker_plans.cc
          report/chart.cc report/html_report.cc report/json_report.cc report/plots.cc
          report/run_results.cc report/tables.cc report/text_report.cc
          load.cc load_run.cc sweep.cc
  PUBLIC opkiln_cli opkiln_load_reference
  PRIVATE opkiln_host opkiln_json_reader PkgConfig::curl)
