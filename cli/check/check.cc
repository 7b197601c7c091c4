#include <algorithm>
#include <climits>
#include <filesystem>
#include <iostream>
#include <memory>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/check/case_file.h"
#include "cli/check/reports.h"
#include "cli/commands.h"
#include "cli/common/calls/connection.h"
#include "cli/common/flags/flag_values.h"
#include "cli/common/io/files.h"
#include "cli/common/tensors/npy.h"
#include "kernels/soc/soc.h"

namespace opkiln::cli {
namespace check {
namespace {

struct Options {
  ConnectionOptions connection;
  PythonHost::Options python;
  std::vector<std::string> socs;
  bool all_socs = false;
  std::string reference;
  int seed = 0;
  std::string junit;
  std::string trace_folder;
  std::string golden_folder;
};

void AddOnce(absl::string_view name, std::vector<std::string>& names) {
  if (std::ranges::count(names, name) == 0) names.emplace_back(name);
}

absl::Status AddSocs(absl::string_view list, Options& options) {
  for (absl::string_view name : absl::StrSplit(list, ',')) {
    name = absl::StripAsciiWhitespace(name);
    if (absl::EqualsIgnoreCase(name, "all")) {
      options.all_socs = true;
      continue;
    }
    ASSIGN_OR_RETURN(const Soc* soc, FindSoc(name));
    AddOnce(soc->name, options.socs);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ChooseSocs(const Client& client, const Options& options) {
  if (!options.all_socs && !options.socs.empty()) return options.socs;
  ASSIGN_OR_RETURN(const ServerStatus status, client.GetStatus());
  if (!options.all_socs) return std::vector{status.default_soc};
  std::vector<std::string> socs;
  for (const DeviceStatus& device : status.devices) AddOnce(device.soc, socs);
  return socs;
}

// Returns a unique stem for a case's files. It has no slash, so it cannot leave the folder.
std::string StemOf(const Case& each, std::set<std::string>& taken) {
  constexpr size_t kLongest = 160;
  size_t length = std::min(each.name.size(), kLongest);
  while ((each.name[length] & 0xc0) == 0x80) --length;  // Do not split a UTF-8 character.
  std::string plain = each.name.substr(0, length);
  std::ranges::replace_if(
      plain, [](char c) { return absl::ascii_isascii(c) && !absl::ascii_isalnum(c); }, '_');
  std::string stem = plain;
  for (int copy = 2; !taken.insert(absl::AsciiStrToLower(stem)).second; ++copy) {
    stem = absl::StrCat(plain, "-", copy);
  }
  return stem;
}

template <typename Tensors>
absl::Status WriteGolden(const Options& options, const std::string& prefix,
                         const Tensors& tensors) {
  for (size_t i = 0; !options.golden_folder.empty() && i < tensors.size(); ++i) {
    if (const std::optional<Tensor>& tensor = tensors[i]) {
      RETURN_IF_ERROR(
          WriteNpy(absl::StrCat(options.golden_folder, "/", prefix, i, ".npy"), *tensor));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Outcome>> RunAll(const Client& client, const Operators& operators,
                                            PythonHost& python, const std::vector<Case>& cases,
                                            const Options& options) {
  ASSIGN_OR_RETURN(const std::vector<std::string> socs, ChooseSocs(client, options));
  for (const std::string& folder : {options.trace_folder, options.golden_folder}) {
    if (!folder.empty()) RETURN_IF_ERROR(MakeFolder(folder));
  }
  std::vector<Outcome> outcomes;
  std::set<std::string> stems;
  for (const Case& each : cases) {
    const std::string stem = StemOf(each, stems);
    const absl::StatusOr<Inputs> inputs = MakeInputs(client, each, options.seed);
    if (inputs.ok()) RETURN_IF_ERROR(WriteGolden(options, stem + ".input", *inputs));
    const absl::StatusOr<Case> answered =
        inputs.ok() ? WithExpectedValues(python, each, *inputs) : inputs.status();
    for (const std::string& soc : socs) {
      if (!answered.ok()) {
        outcomes.push_back({each.name, each.subject.op, soc, Outcome::Verdict::kError,
                            std::string(answered.status().message())});
        continue;
      }
      const Call call{.inputs = *inputs, .soc = soc, .trace = !options.trace_folder.empty()};
      CaseRun run = RunCase(client, operators, *answered, call);
      const std::string prefix = absl::StrCat(stem, ".", soc);
      RETURN_IF_ERROR(WriteGolden(options, prefix + ".output", run.golden));
      if (auto& profile = run.outcome.stats.profile; call.trace && profile) {
        RETURN_IF_ERROR(WriteText(absl::StrCat(options.trace_folder, "/", prefix, ".json"),
                                  std::exchange(profile->trace, {})));
      }
      outcomes.push_back(std::move(run.outcome));
    }
  }
  return outcomes;
}

absl::Status Check(const Operands& operands, Options options) {
  if (operands.size() != 1) {
    return AsUsageError(operands.empty()
                            ? InvalidArgument("the case file is missing")
                            : InvalidArgument("unexpected argument ", Quote(operands[1])));
  }
  const std::string& path = operands.front();
  ASSIGN_OR_RETURN(std::vector<Case> cases, ReadCases(path));
  // The SoCs are named explicitly, because the default pool lacks variants such as Ascend910B2.
  if (!options.all_socs) options.connection.devices = absl::StrJoin(options.socs, ",");
  ASSIGN_OR_RETURN(const Connection connection, Connect(options.connection));
  options.python.target = connection.address;
  options.python.client = options.connection.client;
  PythonHost python(options.python);
  ASSIGN_OR_RETURN(const Operators operators, Operators::List(connection.client, python));
  for (Case& each : cases) {
    if (!each.reference && !each.expect && !options.reference.empty()) {
      each.reference = {options.reference, each.subject.attributes};
    }
    RETURN_IF_ERROR(WithContext(Quote(path) + ": " + each.place, operators.Resolve(each)));
  }
  ASSIGN_OR_RETURN(const std::vector<Outcome> outcomes,
                   RunAll(connection.client, operators, python, cases, options));
  std::cout << TextReport(outcomes) << std::flush;
  if (!options.junit.empty())
    RETURN_IF_ERROR(WriteText(options.junit, JunitReport(path, outcomes)));
  const auto passed = std::ranges::count(outcomes, Outcome::Verdict::kPass, &Outcome::verdict);
  if (passed == std::ssize(outcomes)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(std::ssize(outcomes) - passed, " did not pass"));
}

}  // namespace
}  // namespace check

Command CheckCommand() {
  auto options = std::make_shared<check::Options>();
  std::vector<Flag> flags{
      {"operators", "FILE", "Python that defines operators; repeat it for more",
       [&files = options->python.files](absl::string_view path) {
         return SetText(files.emplace_back())(path);
       }},
      {"python", "PROGRAM", "Runs those files and calc_expect_func_file (default: python3)",
       SetText(options->python.python)},
      {"soc", "NAME", "Or several with commas, or all (default: the server's)",
       [&all = *options](absl::string_view list) { return check::AddSocs(list, all); }},
      {"reference", "NAME", "The built-in with the exact answer, for cases that name none",
       SetText(options->reference)},
      {"seed", "N", "Of the random inputs (default: 0)", SetCount(options->seed, 0, INT_MAX)},
      {"junit", "FILE", "Write the results as JUnit XML", SetText(options->junit)},
      {"trace", "DIR", "Write a trace of each run, as CASE.SOC.json",
       SetText(options->trace_folder)},
      {"golden", "DIR", "Write CASE.input0.npy, the exact CASE.SOC.output0.npy, and so on",
       SetText(options->golden_folder)}};
  return {
      .name = "check",
      .summary = "Run a file of test cases on the sim engine, and compare with exact answers.",
      .operands = "CASES.json",
      .details =
          "A case names a built-in, a plugin or an operator in Python.\n"
          "docs/ascend-reference.md lists its fields. The exit status is 0 only if all pass.\n\n"
          "--operators offers each function that opkiln.operator marks, and each that has a\n"
          "kernel_name parameter, as one in TBE's form. --python must have the opkiln client.\n"
          "If python3 lacks it, the default is the checkout's .venv.\n\n"
          "The report's columns:\n"
          "  RESULT     pass; FAIL for a wrong value, dtype or shape; ERROR if the case or\n"
          "             its exact answer did not run; UNCHECKED if it has no exact answer\n"
          "             (an error in JUnit), or FAIL if the two engines then disagree\n"
          "  WORST      The greatest |got - want| / max(1, |want|)\n"
          "  OFF        How many elements are off, without a blocked tensor's padding\n"
          "  BUFFER     The peak use of the unified buffer\n"
          "  CYCLES     The estimated cycles\n"
          "  FIRST OFF  The first element that is off, by its original axes\n\n"
          "  opkiln check examples/less.json --operators examples/less.py --soc all",
      .flags = WithConnectionFlags(std::move(flags), options->connection),
      .run = [options](const Operands& operands) { return check::Check(operands, *options); }};
}

}  // namespace opkiln::cli
