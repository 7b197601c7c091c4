opkiln_library(check
  SOURCES case_file.cc case_run.cc check.cc comparison.cc expect_function.cc operators.cc
          python_host.cc python_process.cc random_inputs.cc reports.cc tensor_field.cc
  PUBLIC opkiln_cli
  PRIVATE opkiln_json_reader opkiln_soc)
