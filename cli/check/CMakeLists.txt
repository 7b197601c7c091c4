opkiln_library(check
  SOURCES case_file.cc case_run.cc check.cc comparison.cc operators.cc python_tracer.cc
          random_inputs.cc reports.cc tensor_field.cc
  PUBLIC opkiln_cli
  PRIVATE opkiln_json_reader opkiln_soc)
