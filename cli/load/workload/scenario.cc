#include "cli/load/workload/scenario.h"

#include <algorithm>
#include <filesystem>
#include <functional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "cli/common/calls/call_options.h"
#include "cli/common/flags/flag_values.h"
#include "cli/common/tensors/description.h"
#include "cli/common/tensors/literal.h"
#include "kernels/tensor/text_file.h"
#include "service/host/json_reader.h"

namespace opkiln::cli::load {
namespace {

using json_reader::AppendParsed;
using json_reader::AsText;
using json_reader::EachNamed;
using json_reader::EachOf;
using json_reader::Expected;
using json_reader::Json;
using json_reader::Keys;
using json_reader::ParseJson;
using json_reader::Reader;
using json_reader::ReadObject;
using json_reader::TextOf;
using json_reader::Within;

absl::StatusOr<int64_t> ParseSize(absl::string_view text) {
  if (int64_t size = 0; absl::SimpleAtoi(text, &size) && size >= 0 && size < INT64_MAX) return size;
  return InvalidArgument(Quote(text), " is not a size");
}

absl::StatusOr<double> ParseWeight(absl::string_view text) {
  if (double weight = 0; absl::SimpleAtod(text, &weight) && weight >= 0 && weight <= 1e12) {
    return weight;
  }
  return InvalidArgument(Quote(text), " is not a number from 0 to 1e12");
}

absl::StatusOr<std::string> ParseName(absl::string_view text) {
  std::string name;
  RETURN_IF_ERROR(SetText(name)(text));
  return name;
}

absl::Status ReadSizeChoices(const Json& json, SizeChoices& size) {
  if (!json.is_object()) {
    RETURN_IF_ERROR(AppendParsed(size.listed, ParseSize)(json));
    std::ranges::sort(size.listed);
    return absl::OkStatus();
  }
  size.from = size.to = -1;
  RETURN_IF_ERROR(ReadObject(json, {{"from", AsText(SetParsed(size.from, ParseSize))},
                                    {"to", AsText(SetParsed(size.to, ParseSize))},
                                    {"step", AsText(SetParsed(size.step, ParseSize))}}));
  if (size.from < 0 || size.to < size.from || size.step == 0) {
    return InvalidArgument(R"(a range needs "from", a "to" that is no less, and no "step" of 0)");
  }
  return absl::OkStatus();
}

// A .npy file is found from the scenario's folder.
std::string Locate(const std::string& text, const std::filesystem::path& folder) {
  return absl::EndsWithIgnoreCase(SplitSuffix(text).body, ".npy") ? (folder / text).string() : text;
}

absl::Status ReadAttribute(const Json& json, const std::filesystem::path& folder,
                           Attribute& attribute) {
  if (json.is_object() || json.is_null()) return Expected("a number, a string or a list", json);
  ASSIGN_OR_RETURN(attribute, ParseAttribute(Locate(TextOf(json), folder)));
  return absl::OkStatus();
}

absl::Status ReadOperands(const Json& json, const std::filesystem::path& folder,
                          std::vector<std::string>& operands) {
  if (!json.is_array()) return Expected("a list", json);
  for (const Json& input : json) {
    if (input.is_object()) return Expected(R"(an input such as "float32[8,16]")", input);
    const std::string text = input.is_string() ? input.get<std::string>() : input.dump();
    if (input.is_null()) {
      operands.emplace_back("none");
    } else {
      operands.push_back(Locate(text, folder));
    }
  }
  return absl::OkStatus();
}

absl::Status ReadEntry(const Json& json, const std::filesystem::path& folder, EntrySpec& entry) {
  Call& call = entry.call;
  const auto read_inputs = [&](const Json& list) {
    return ReadOperands(list, folder, entry.inputs);
  };
  const auto read_attribute = [&](const std::string& name, const Json& value) {
    return ReadAttribute(value, folder, call.attrs[name]);
  };
  const auto read_size = [&](const std::string& name, const Json& value) {
    if (!absl::ascii_isalpha(name[0])) return InvalidArgument("a name must start with a letter");
    return ReadSizeChoices(value, entry.sizes[name]);
  };
  const auto read_weight = [&](const std::string& name, const Json& value) {
    if (value.is_object() || value.is_null()) return Expected(R"(an input such as "w.npy")", value);
    entry.weights[name] = Locate(TextOf(value), folder);
    return absl::OkStatus();
  };
  const auto read_outputs = [&](const Json& outputs) {
    return outputs.is_array() ? AppendParsed(call.output_names, ParseName)(outputs)
                              : AsText(SetCount(call.outputs, 1, kMostCountedOutputs))(outputs);
  };
  RETURN_IF_ERROR(ReadObject(json, {{"name", AsText(SetText(entry.name))},
                                    {"weight", AsText(SetParsed(entry.weight, ParseWeight))},
                                    {"op", AsText(SetText(call.op))},
                                    {"inputs", read_inputs},
                                    {"weights", EachNamed(read_weight)},
                                    {"attrs", EachNamed(read_attribute)},
                                    {"sizes", EachNamed(read_size)},
                                    {"dtype", AppendParsed(entry.dtypes, ParseDType)},
                                    {"soc", AppendParsed(entry.socs, ParseName)},
                                    {"engine", AsText(SetText(call.engine))},
                                    {"out_dtype", AsText(SetParsed(call.out_dtype, ParseDType))},
                                    {"outputs", read_outputs},
                                    {"max_p99", AsText(SetParsed(entry.max_p99, ParseDuration))}}));
  if (IsGraphFile(call.op)) {
    if (entry.name.empty()) entry.name = call.op;
    call.op = folder / call.op;
  }
  return call.op.empty() ? InvalidArgument(R"("op" is missing)") : absl::OkStatus();
}

// Validates a key's value with the setter of its flag, and records it to be applied later.
Reader AsFlagValue(const Flag& flag, std::vector<FlagValue>& choices) {
  if (!flag.value.empty()) {
    return AsText([&flag, &choices](absl::string_view text) {
      choices.push_back({flag.name, std::string(text)});
      return flag.set(text);
    });
  }
  return [&flag, &choices](const Json& json) {
    if (!json.is_boolean()) return Expected("true or false", json);
    if (json.get<bool>()) choices.push_back({flag.name, "true"});
    return absl::OkStatus();
  };
}

absl::StatusOr<Scenario> ParseScenario(const std::string& text,
                                       const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  Scenario scenario;
  const auto read_description = [&](absl::string_view description) {
    scenario.description = std::string(description);
    return absl::OkStatus();
  };
  const auto read_entry = [&](const Json& entry) {
    return ReadEntry(entry, folder, scenario.mix.emplace_back());
  };
  Keys keys{{"description", AsText(read_description)},
            {"timeout", AsText(SetParsed(scenario.timeout, ParseDuration))},
            {"mix", EachOf(read_entry)}};
  Settings scratch;
  const std::vector<Flag> flags = SettingFlags(scratch);
  for (const Flag& flag : flags) {
    if (absl::StartsWith(flag.name, "no-")) continue;
    keys[absl::StrReplaceAll(flag.name, {{"-", "_"}})] = AsFlagValue(flag, scenario.settings);
  }
  RETURN_IF_ERROR(ReadObject(json, keys));
  return scenario;
}

}  // namespace

absl::StatusOr<SizeChoices> ParseSizeChoices(absl::string_view text) {
  SizeChoices size;
  if (absl::StrContains(text, "..")) {
    const std::pair<std::string, std::string> ends = absl::StrSplit(text, absl::MaxSplits("..", 1));
    ASSIGN_OR_RETURN(size.from, ParseSize(ends.first));
    ASSIGN_OR_RETURN(size.to, ParseSize(ends.second));
    if (size.to < size.from) return InvalidArgument("the range ", Quote(text), " is empty");
    return size;
  }
  for (const absl::string_view item : absl::StrSplit(text, ',')) {
    ASSIGN_OR_RETURN(size.listed.emplace_back(), ParseSize(item));
  }
  std::ranges::sort(size.listed);
  return size;
}

absl::StatusOr<Scenario> ReadScenario(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  absl::StatusOr<Scenario> scenario =
      ParseScenario(text, std::filesystem::path(path).parent_path());
  RETURN_IF_ERROR(Within(Quote(path), scenario.status()));
  return scenario;
}

}  // namespace opkiln::cli::load
