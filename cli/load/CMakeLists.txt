# Each folder uses only those listed before it.
opkiln_library(load
  SOURCES workload/mix.cc workload/scenario.cc workload/settings.cc
          stats/histogram.cc stats/tally.cc stats/thresholds.cc stats/wording.cc
          verify/checker.cc verify/reference.cc
          generator/generator.cc generator/interrupt.cc generator/lane.cc generator/layout.cc
          generator/live_line.cc generator/period.cc generator/schedule.cc
          generator/stream_sender.cc generator/unary_sender.cc
          report/chart.cc report/findings.cc report/html_report.cc report/json_report.cc
          report/plots.cc report/tables.cc report/text_report.cc
          load.cc sweep.cc trial.cc
  PUBLIC opkiln_cli
  PRIVATE opkiln_host opkiln_json_reader)
