#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <iostream>
#include <memory>

#include "absl/strings/match.h"
#include "cli/commands.h"
#include "cli/common/calls/call_options.h"
#include "cli/common/flags/flag_values.h"
#include "cli/common/io/files.h"
#include "cli/load/load_run.h"
#include "cli/load/report/reports.h"

namespace opkiln::cli {
namespace load {
namespace {

struct Options : CallOptions {
  // The settings' flags are kept as text, to be applied after a scenario's.
  std::vector<FlagValue> values;
  Settings scratch;
  std::string scenario;
  std::string html;
  std::map<std::string, SizeChoices> sizes;
  bool json = false;
};

void Override(const Options& flags, EntrySpec& spec) {
  if (flags.dtype) spec.dtypes = {*flags.dtype};
  if (!flags.call.soc.empty()) spec.socs = {flags.call.soc};
  if (!flags.call.engine.empty()) spec.call.engine = flags.call.engine;
  if (flags.call.out_dtype) spec.call.out_dtype = flags.call.out_dtype;
  if (flags.call.outputs != 0 || !flags.call.output_names.empty()) {
    spec.call.outputs = flags.call.outputs;
    spec.call.output_names = flags.call.output_names;
  }
  for (const auto& [name, value] : flags.call.attrs) spec.call.attrs[name] = value;
  for (const auto& [name, operand] : flags.weights) spec.weights[name] = operand;
  for (const auto& [name, choices] : flags.sizes) spec.sizes[name] = choices;
}

// The scenario, if there is one, with the call that the command line describes laid over it.
absl::StatusOr<Scenario> ScenarioOf(const Operands& operands, const Options& options) {
  Scenario scenario;
  if (!options.scenario.empty()) {
    ASSIGN_OR_RETURN(scenario, ReadScenario(options.scenario));
  }
  if (!operands.empty()) {
    scenario.mix = {
        {.call = {.op = operands.front()}, .inputs = {operands.begin() + 1, operands.end()}}};
  }
  if (scenario.mix.empty()) {
    return InvalidArgument("the operator is missing; name one, or a --scenario that has a mix");
  }
  for (EntrySpec& spec : scenario.mix) Override(options, spec);
  return scenario;
}

absl::StatusOr<Settings> SettingsOf(const Scenario& scenario, const Options& options) {
  std::vector<FlagValue> values = options.values;
  const bool is_url = IsUrl(options.connection.target);
  if (is_url) values.insert(values.begin(), {"transport", "http"});
  ASSIGN_OR_RETURN(const Settings settings, MakeSettings(scenario.settings, values));
  if (is_url && settings.transport != Transport::kHttp)
    return InvalidArgument("--target is a URL, so the transport must be http");
  if (options.connection.client.UsesTls() &&
      absl::StartsWithIgnoreCase(options.connection.target, "http://")) {
    return InvalidArgument("TLS needs a --target that starts with https://");
  }
  const bool limits_an_entry = std::ranges::any_of(
      scenario.mix, [](const EntrySpec& spec) { return spec.max_p99.has_value(); });
  if (settings.sweep && !settings.max_p99 && !limits_an_entry) {
    return InvalidArgument("a sweep needs a limit to stay under; give --max-p99");
  }
  if (options.html == "-") return InvalidArgument("--html needs a file");
  return settings;
}

// A mistyped folder should not come to light only after a long run.
absl::Status CheckWritable(const std::filesystem::path& file) {
  std::error_code ignored;
  if (std::filesystem::is_directory(file, ignored)) return InvalidArgument("it is a folder");
  const bool exists = std::filesystem::exists(file, ignored);
  if (access((exists ? file : file.parent_path() / ".").c_str(), W_OK) == 0)
    return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write it");
}

absl::Status AboutFile(const std::string& path, const absl::Status& status) {
  return status.ok() ? status : WithContext(Quote(path), status);
}

absl::Status Load(const Operands& operands, const Options& options) {
  const absl::StatusOr<Scenario> scenario = ScenarioOf(operands, options);
  RETURN_IF_ERROR(AsUsageError(scenario.status()));
  const absl::StatusOr<Settings> settings = SettingsOf(*scenario, options);
  RETURN_IF_ERROR(AsUsageError(settings.status()));
  if (!options.html.empty()) RETURN_IF_ERROR(AboutFile(options.html, CheckWritable(options.html)));

  ConnectionOptions connection_options = options.connection;
  if (connection_options.client.timeout.count() == 0)
    connection_options.client.timeout = scenario->timeout;
  ASSIGN_OR_RETURN(const Target target, Target::Connect(connection_options, *settings));
  std::vector<EntrySpec> specs = scenario->mix;
  RETURN_IF_ERROR(target.PutGraphFiles(specs));
  absl::StatusOr<Mix> mix = MakeMix(specs, std::bind_front(&Target::Describe, &target));
  if (operands.empty() && absl::IsInvalidArgument(mix.status())) {
    return AsUsageError(AboutFile(options.scenario, mix.status()));
  }
  RETURN_IF_ERROR(mix.status());

  RunResults results{.description = scenario->description,
                     .target = connection_options.target,
                     .settings = *settings,
                     .mix = *std::move(mix)};
  RETURN_IF_ERROR(RunLoad(target, results));
  std::cout << (options.json ? JsonReport(results) : TextReport(results)) << std::flush;
  if (!options.html.empty()) {
    RETURN_IF_ERROR(AboutFile(options.html,
                              WriteFile(options.html, {Buffer::FromString(HtmlReport(results))})));
  }
  return CombineVerdicts(results.verdicts);
}

absl::Status AddSize(std::map<std::string, SizeChoices>& sizes, absl::string_view text) {
  const size_t sign = text.rfind('=');
  if (sign == absl::string_view::npos) return InvalidArgument(Quote(text), " is not NAME=SIZES");
  ASSIGN_OR_RETURN(sizes[std::string(text.substr(0, sign))],
                   ParseSizeChoices(text.substr(sign + 1)));
  return absl::OkStatus();
}

std::vector<Flag> FlagsOf(Options& options) {
  std::vector<Flag> flags = SettingFlags(options.scratch);
  for (Flag& flag : flags) {
    flag.set = [&options, name = flag.name, check = flag.set](absl::string_view text) {
      options.values.push_back({name, std::string(text)});
      return check(text);
    };
  }
  flags.insert(flags.end(),
               {{"scenario", "FILE", "A mix of calls and settings, as JSON; flags override it",
                 SetText(options.scenario)},
                {"size", "NAME=SIZES", "Draw a named axis from these, such as 8,16 or 8..40",
                 std::bind_front(AddSize, std::ref(options.sizes))},
                {"json", "", "Print JSON", SetTrue(options.json)},
                {"html", "FILE", "Also write a report with plots", SetText(options.html)}});
  return WithCallFlags(std::move(flags), options);
}

}  // namespace
}  // namespace load

Command LoadCommand() {
  auto options = std::make_shared<load::Options>();
  return {
      .name = "load",
      .summary = "Put load on a server, and report throughput and latency.",
      .operands = "[OPERATOR INPUT... | MODEL]",
      .details =
          "An INPUT is a dtype and a shape, filled with random values, or anything that `run` "
          "takes.\nA MODEL gets the inputs that it declares. Ctrl-C ends the run early, and still "
          "reports.\n\n"
          "A model's floats are random, and its integers are 1. --size calls an axis without\n"
          "a name INPUT.AXIS, such as image.0, and also sets the named sizes of descriptions.\n"
          "Over HTTP, tensors travel in binary form, and a graph's file cannot be sent.\n"
          "\n"
          "One unmeasured call on each stream comes first, to connect and to compile. The run\n"
          "stops if that fails in a way that no retry can fix, or has no answer after a minute\n"
          "or --drain-timeout, whichever is longer.\n"
          "Calls that have not left 1 s after the end count as unsent,\n"
          "and those without an answer after --drain-timeout count as CANCELLED.\n"
          "\n"
          "By default there are half as many streams as CPUs, and at least one a client.\n"
          "While a stream waits for an answer, its next call may leave up to 2 ms late. More\n"
          "--streams make that rarer. Unary and HTTP calls each take a thread, so by default\n"
          "at most 1024 run at once, with 256 MiB of inputs. A run may have 4096 threads.\n"
          "\n"
          "A sweep starts at --rate, or 100, doubles or halves it, and then bisects. It fails\n"
          "if no rate passes, down to 10 calls a step. The report describes the best step.\n"
          "\n"
          "If a graph is replaced during a run, --check compares its results only with its\n"
          "first. If it moves to another replica, the calls in flight count as NOT_FOUND.\n"
          "\n"
          "A scenario may have // comments, and null omits an input. An entry of weight 0 is\n"
          "left out. --soc, --dtype, --attr and the like apply to every entry. An OPERATOR\n"
          "replaces the mix. A blocked description names its sizes in its original shape:\n"
          "float16[n,1,4,5,16]:NC1HWC0:NHWC[n,4,5,3].\n"
          "\n"
          "  opkiln load Add 'float32[1024]' 'float32[1024]' --concurrency 16 --duration 5s\n"
          "  opkiln load Softmax 'float16[8,512]' --rate 2000 --arrivals poisson --check\n"
          "  opkiln load minilm --size sequence_length=8..40 --target http://127.0.0.1:8000\n"
          "  opkiln load --scenario scenarios/mixed.json --sweep --max-p99 10ms --html out.html",
      .flags = load::FlagsOf(*options),
      .run = [options](const Operands& operands) { return load::Load(operands, *options); }};
}

}  // namespace opkiln::cli
