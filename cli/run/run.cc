#include <algorithm>
#include <filesystem>
#include <iostream>
#include <memory>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/common/calls/call_options.h"
#include "cli/common/calls/kernel_report.h"
#include "cli/common/flags/flag_values.h"
#include "cli/common/io/files.h"
#include "cli/common/io/progress_line.h"
#include "cli/common/io/text.h"
#include "cli/common/tensors/description.h"
#include "cli/common/tensors/display.h"
#include "cli/common/tensors/npy.h"

namespace opkiln::cli {
namespace {

struct RunOptions : CallOptions {
  std::vector<std::string> paths;
  std::string trace_path;
  bool stats = false;
  bool progress = false;
};

absl::Status AddPath(absl::string_view path, std::vector<std::string>& paths) {
  if (path.empty()) return InvalidArgument("it is empty");
  if (std::ranges::count(paths, path) > 0) return InvalidArgument(Quote(path), " comes twice");
  paths.emplace_back(path);
  return absl::OkStatus();
}

absl::StatusOr<Result> Execute(const Client& client, Call call, bool force_progress) {
  ProgressLine line(force_progress);
  call.on_progress = [&line](const Progress& progress) { line.Update(progress); };
  return client.Execute(std::move(call));
}

std::string Share(int64_t part, int64_t whole) {
  return absl::StrFormat(
      "%.0f%%", 100 * static_cast<double>(part) / static_cast<double>(std::max<int64_t>(whole, 1)));
}

void AddProfile(int64_t cycles, const Profile& profile, Table& table) {
  table.insert(table.end(), {{"cycles", absl::StrCat(cycles, " (an estimate)")},
                             {"cores", absl::StrCat(profile.cores)},
                             {"buffer", absl::StrCat(FormatBytes(profile.buffer_peak_bytes), " of ",
                                                     FormatBytes(profile.buffer_capacity_bytes))},
                             {"read", FormatBytes(profile.bytes_read)},
                             {"written", FormatBytes(profile.bytes_written)},
                             {"limit", profile.limiting_pipe}});
  for (const auto& [pipe, busy] : profile.busy_cycles) {
    if (busy > 0) table.push_back({pipe, absl::StrCat(busy, " busy (", Share(busy, cycles), ")")});
  }
  for (const std::string& work : profile.scalar_fallbacks) table.push_back({"fallback", work});
}

std::string FormatLines(const Profile& profile) {
  if (profile.lines.empty()) return "";
  Table table{{"LINE", "INSTRUCTIONS", "BUSY", "WAITING"}};
  for (const SourceLine& line : profile.lines) {
    table.push_back({absl::StrCat(Printable(line.file), ":", line.line),
                     absl::StrCat(line.instructions), absl::StrCat(line.busy_cycles),
                     absl::StrCat(line.waiting_cycles)});
  }
  return "\n" + FormatTable(table);
}

std::string FormatStats(const Stats& stats) {
  Table table({{"cache", stats.cache},
               {"device", stats.device},
               {"soc", stats.soc},
               {"tiles", absl::StrCat(stats.tiles)},
               {"queue", FormatDuration(stats.queue_time)},
               {"compile", FormatDuration(stats.compile_time)},
               {"execute", FormatDuration(stats.execute_time)}});
  if (stats.profile) AddProfile(stats.cycles, *stats.profile, table);
  return FormatTable(table) + (stats.profile ? FormatLines(*stats.profile) : "");
}

std::string FormatKernels(const Stats& stats) {
  Table table{{"KERNEL", "TIME", "SHARE", "TILES", "NODES"}};
  for (const KernelTime& kernel : stats.kernels) {
    table.push_back({absl::StrCat(table.size() - 1), FormatDuration(kernel.execute_time),
                     Share(kernel.execute_time.count(), stats.execute_time.count()),
                     absl::StrCat(kernel.tiles), Printable(absl::StrJoin(kernel.nodes, ", "))});
  }
  return FormatTable(table);
}

absl::Status WriteTensor(const std::string& path, const Tensor& output) {
  RETURN_IF_ERROR(WriteNpy(path, output));
  if (output.desc.format == Format::kNd) return absl::OkStatus();
  std::cerr << "opkiln: a .npy file holds no format, so read this one back as '"
            << (path == "-" ? "/dev/stdin" : path) << SuffixOf(output.desc) << "'\n";
  return absl::OkStatus();
}

// The tensors of a sequence go to y.0.npy, y.1.npy and so on.
absl::Status WriteOutput(const std::string& path, const Tensor& output) {
  if (output.kind == Tensor::Kind::kTensor) return WriteTensor(path, output);
  if (output.items.empty()) {
    std::cerr << "opkiln: the output for " << Quote(path) << " is " << FormatTensor(output)
              << ", so no file was written\n";
  } else if (path == "-") {
    return InvalidArgument("a sequence needs a file for each tensor, so give -o a file's name");
  }
  const std::string extension = std::filesystem::path(path).extension();
  const std::string stem = path.substr(0, path.size() - extension.size());
  for (size_t i = 0; i < output.items.size(); ++i) {
    RETURN_IF_ERROR(WriteTensor(absl::StrCat(stem, ".", i, extension), output.items[i]));
  }
  return absl::OkStatus();
}

absl::Status Run(const Operands& operands, const RunOptions& options) {
  const int files = static_cast<int>(options.paths.size());
  if (files > 0 && options.call.outputs != 0 && options.call.outputs != files) {
    return AsUsageError(InvalidArgument("--outputs is ", options.call.outputs,
                                        ", which needs as many -o, not ", files));
  }
  const int64_t named = std::ssize(options.call.output_names);
  if (files > 0 && named > 0 && named != files) {
    return AsUsageError(
        InvalidArgument("each --output-name needs one -o, but there are ", named, " and ", files));
  }
  ASSIGN_OR_RETURN(const Connection connection, Connect(options.connection));
  ASSIGN_OR_RETURN(Call call,
                   MakeCall(connection.client, operands, options, Descriptions::kRefuse));
  if (files > 0 && named == 0) call.outputs = files;
  call.trace = !options.trace_path.empty();
  const absl::StatusOr<Result> answer =
      Execute(connection.client, std::move(call), options.progress);
  std::cerr << FormatKernelReport(answer);
  RETURN_IF_ERROR(answer.status());
  const Result& result = *answer;
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    if (files > 0) {
      RETURN_IF_ERROR(WriteOutput(options.paths[i], result.outputs[i]));
    } else {
      std::cout << FormatTensor(result.outputs[i]) << '\n';
    }
  }
  if (options.stats) std::cerr << FormatStats(result.stats);
  if (options.call.time_kernels) std::cerr << FormatKernels(result.stats);
  if (options.trace_path.empty()) return absl::OkStatus();
  return WriteText(options.trace_path, result.stats.profile.value_or(Profile()).trace);
}

}  // namespace

Command RunCommand() {
  auto options = std::make_shared<RunOptions>();
  std::vector<Flag> flags{
      {"output", "FILE", "Write an output as .npy; repeat it for the next output",
       [&paths = options->paths](absl::string_view path) { return AddPath(path, paths); }, 'o'},
      {"stats", "", "Report how the call ran, on standard error", SetTrue(options->stats)},
      {"time-kernels", "", "Report each kernel's time and nodes, on standard error",
       SetTrue(options->call.time_kernels)},
      {"trace", "FILE", "Write a trace of --engine sim or of a plugin, for Perfetto",
       SetText(options->trace_path)},
      {"progress", "", "Show progress, whatever the size and without a terminal too",
       SetTrue(options->progress)},
      FormatFlag(*options),
      PluginFlag(options->plugins)};
  return {
      .name = "run",
      .summary = "Run an operator or a graph on literals or .npy files.",
      .operands = "OPERATOR INPUT...",
      .details =
          "The OPERATOR may be a graph: its name, its hash, or a .onnx, .kiln, .json or .pb file.\n"
          "An INPUT is a literal such as '[[1,2],[3,4]]' or 0.5, one with its own dtype such "
          "as\nint8:[1,2], a .npy file, - for standard input, or none to omit it.\n"
          "A sequence is a list of those in parentheses: '(a.npy, [1,2])'.\n"
          "It may end in a format: x.npy:NHWC, or 'x.npy:NC1HWC0:NHWC[1,4,5,3]' with what it "
          "was before\nblocking. Standard input takes a format as /dev/stdin:NHWC.\n\n"
          "Literal operands that name no dtype share the first of these that applies:\n"
          "  1. --dtype, which does not convert files.\n"
          "  2. The dtype of the first other operand that has one, unless that would put\n"
          "     fractions in an integer or numbers in a bool.\n"
          "  3. bool if all are true or false, and int64 (uint64 past its range) if all are\n"
          "     integers, provided that the operator accepts it.\n"
          "  4. float32, or an integer dtype if the operator takes no floats.\n"
          "An index, a condition, an exponent or a zero point takes the shared dtype if it\n"
          "accepts that and its values fit. Otherwise it follows rules 3 and 4 by itself, as\n"
          "does an input that decides a shape. Range's inputs count as operands.\n"
          "\n"
          "An attribute's VALUE is a number, true, false, a list such as [0,2] or 0,2, text,\n"
          "or a tensor: int8:[1,2], a .npy file, or nested lists of int64 or float32.\n"
          "\n"
          "An output of over 1,000 elements prints as a summary. -o replaces its file\n"
          "atomically, and -o - writes to standard output. A sequence goes to y.0.npy,\n"
          "y.1.npy and so on, and an empty optional writes no file.\n"
          "--stats includes the profile on the sim engine or for a plugin. In --time-kernels,\n"
          "a first call also pays for packing weights and for fresh memory.\n"
          "With --target, a graph's file stays on that server for 10 minutes.\n"
          "\n"
          "  opkiln run Less '[1,2,3,4,5]' '[5,4,3,2,1]' --dtype float16\n"
          "  opkiln run Softmax x.npy --attr axis=-1 -o y.npy\n"
          "  opkiln run TransData x.npy:NHWC --attr dst_format=NC1HWC0 -o y.npy",
      .flags = WithCallFlags(std::move(flags), *options),
      .run = [options](const Operands& operands) { return Run(operands, *options); }};
}

}  // namespace opkiln::cli
