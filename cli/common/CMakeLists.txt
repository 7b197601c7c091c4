# Each folder uses only those listed before it.
opkiln_library(cli_io
  SOURCES io/files.cc io/lines.cc io/progress_line.cc io/text.cc
  PUBLIC opkiln_client absl::time
  PRIVATE opkiln_host)
opkiln_library(cli_flags
  SOURCES flags/command.cc flags/command_line.cc flags/config_file.cc flags/flag_values.cc
  PUBLIC opkiln_cli_io
  PRIVATE opkiln_version CLI11::CLI11)
opkiln_library(cli_tensors
  SOURCES tensors/description.cc tensors/display.cc tensors/inputs.cc
          tensors/literal.cc tensors/literal_dtypes.cc tensors/npy.cc tensors/npy_header.cc
          tensors/random.cc tensors/reorder.cc
  PUBLIC opkiln_cli_flags)
opkiln_library(cli
  SOURCES calls/call_options.cc calls/connection.cc calls/kernel_report.cc calls/graph_file.cc calls/json.cc
  PUBLIC opkiln_cli_tensors opkiln_service
  PRIVATE opkiln_access opkiln_host opkiln_message_json opkiln_wire)
