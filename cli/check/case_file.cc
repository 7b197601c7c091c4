#include "cli/check/case_file.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "cli/check/expect_function.h"
#include "cli/check/tensor_field.h"
#include "cli/common/flags/flag_values.h"
#include "cli/common/tensors/literal.h"
#include "kernels/tensor/text_file.h"

namespace opkiln::cli::check {
namespace {

using json_reader::AsText;
using json_reader::Expected;
using json_reader::Json;
using json_reader::Reader;
using json_reader::ReadObject;
using json_reader::TextOf;
using json_reader::Within;
using Role = TensorField::Role;

constexpr size_t kMostCases = 10'000;

// Calls `read` for each item, or for a value that stands alone. An error names it as "key[2]".
absl::Status ForEach(absl::string_view key, const Json& json, const Reader& read) {
  const Json items = json.is_array() ? json : Json::array({json});
  for (size_t i = 0; i < items.size(); ++i) {
    RETURN_IF_ERROR(Within(absl::StrCat(key, "[", i, "]"), read(items[i])));
  }
  return absl::OkStatus();
}

Reader StoreIn(Json& target) {
  return [&target](const Json& json) {
    target = json;
    return absl::OkStatus();
  };
}

template <typename T>
absl::StatusOr<T> ParseAs(const Json& json, DType dtype) {
  T value{};
  RETURN_IF_ERROR(ParseElement(TextOf(json), dtype, reinterpret_cast<std::byte*>(&value)));
  return value;
}

// The value as JSON of exactly this type, however it was written.
absl::StatusOr<Json> CoerceToType(absl::string_view type, const Json& json) {
  if (absl::ConsumePrefix(&type, "list")) {
    if (!json.is_array()) return Expected("a list", json);
    Json list = Json::array();
    for (const Json& item : json) {
      ASSIGN_OR_RETURN(list.emplace_back(), CoerceToType(type, item));
    }
    return list;
  }
  if (json.is_structured() || json.is_null()) return Expected(absl::StrCat("one ", type), json);
  if (type == "bool") return ParseAs<bool>(json, DType::kBool);
  if (type == "int") return ParseAs<int64_t>(json, DType::kInt64);
  if (type == "float") return ParseAs<double>(json, DType::kFloat64);
  if (type == "string") return Json(TextOf(json));
  ASSIGN_OR_RETURN(const DType dtype, ParseDType(TextOf(json)));
  return Json(std::string(Name(dtype)));
}

// "List_Int" is "listint".
absl::StatusOr<std::string> ParseAttributeType(absl::string_view text) {
  std::string type = absl::StrReplaceAll(absl::AsciiStrToLower(text), {{"_", ""}, {" ", ""}});
  absl::string_view item = type;
  while (absl::StartsWith(item, "list")) item = absl::StripPrefix(item, "list");
  constexpr std::array kTypes{"bool", "int", "float", "string", "datatype"};
  if (std::ranges::count(kTypes, item) > 0) return type;
  return InvalidArgument(Quote(text),
                         " is none of bool, int, float, string, data_type and list_ of those");
}

absl::StatusOr<Attribute> ToAttribute(absl::string_view type, const Json& typed) {
  if (type == "float") return Attribute(typed.get<double>());
  if (type == "listfloat") return Attribute(typed.get<std::vector<double>>());
  if (typed.is_string()) return Attribute(typed.get<std::string>());
  return ParseAttribute(TextOf(typed));
}

// JSON has no word for an infinity or a NaN, but Python's reader has.
std::string ForPython(const Json& typed) {
  if (typed.is_array()) {
    std::string items;
    for (const Json& item : typed)
      absl::StrAppend(&items, items.empty() ? "" : ",", ForPython(item));
    return "[" + items + "]";
  }
  if (!typed.is_number_float() || std::isfinite(typed.get<double>())) return typed.dump();
  if (std::isnan(typed.get<double>())) return "NaN";
  return typed.get<double>() < 0 ? "-Infinity" : "Infinity";
}

absl::Status ReadAttribute(const Json& json, std::vector<CaseAttribute>& attributes) {
  std::string name;
  std::string type;
  Json value;
  RETURN_IF_ERROR(ReadObject(json, {{"name", AsText(SetText(name))},
                                    {"type", AsText(SetParsed(type, ParseAttributeType))},
                                    {"value", StoreIn(value)}}));
  if (name.empty()) return InvalidArgument("name: it is missing");
  if (type.empty()) return InvalidArgument("type: it is missing");
  if (value.is_null()) return InvalidArgument("value: it is missing");
  const auto is_same = [&](const auto& other) { return absl::EqualsIgnoreCase(other.name, name); };
  if (std::ranges::any_of(attributes, is_same)) {
    return InvalidArgument("name: ", Quote(name), " comes twice");
  }
  const absl::StatusOr<Json> typed = CoerceToType(type, value);
  RETURN_IF_ERROR(Within("value", typed.status()));
  const absl::StatusOr<Attribute> attribute = ToAttribute(type, *typed);
  RETURN_IF_ERROR(Within("value", attribute.status()));
  attributes.push_back({name, *attribute, ForPython(*typed)});
  return absl::OkStatus();
}

absl::Status ReadAttributes(const Json& json, Invocation& invocation) {
  return ForEach("attr", json,
                 [&](const Json& item) { return ReadAttribute(item, invocation.attributes); });
}

// A name, which takes the case's attributes, or an object with its own.
absl::StatusOr<Invocation> ReadReference(const Json& json, const Invocation& subject) {
  if (json.is_string()) return Invocation{json.get<std::string>(), subject.attributes};
  Invocation reference;
  Json attributes = Json::array();
  RETURN_IF_ERROR(
      ReadObject(json, {{"op", AsText(SetText(reference.op))}, {"attr", StoreIn(attributes)}}));
  if (reference.op.empty()) return InvalidArgument("op: it is missing");
  RETURN_IF_ERROR(ReadAttributes(attributes, reference));
  return reference;
}

absl::Status ReadThreshold(const Json& json, Threshold& threshold) {
  ASSIGN_OR_RETURN(const std::vector<long double> pair, ParseNumbers(TextOf(json)));
  if (pair.size() != 2 || !std::isfinite(pair[0] + pair[1]) || pair[0] < 0 || pair[1] < 0 ||
      pair[1] > 1) {
    return InvalidArgument("expected [error, share], with a share from 0 to 1, but found ",
                           Quote(TextOf(json)));
  }
  threshold = {static_cast<double>(pair[0]), static_cast<double>(pair[1])};
  return absl::OkStatus();
}

// One item of a case file. It expands to a case for each combination of its lists' items.
class Entry {
 public:
  absl::Status Read(const Json& json, const std::filesystem::path& folder) {
    Json inputs = Json::array();
    Json outputs = Json::array();
    Json attributes = Json::array();
    Json reference;
    const auto ignore = [](const Json&) { return absl::OkStatus(); };
    const auto read_expect = [&](absl::string_view text) -> absl::Status {
      // Generated case files have the key with an empty text.
      if (absl::StripAsciiWhitespace(text).empty()) return absl::OkStatus();
      ASSIGN_OR_RETURN(common_.expect, ParseExpectFunction(text, folder));
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(
        ReadObject(WithoutNulls(json),
                   {{"op", AsText(SetText(common_.subject.op))},
                    {"case_name", ignore},
                    {"input_desc", StoreIn(inputs)},
                    {"output_desc", StoreIn(outputs)},
                    {"attr", StoreIn(attributes)},
                    {"reference", StoreIn(reference)},
                    {"error_threshold",
                     [&](const Json& pair) { return ReadThreshold(pair, common_.threshold); }},
                    {"calc_expect_func_file", AsText(read_expect)},
                    {"st_mode", ignore},
                    {"compile_flag", ignore}}));
    if (common_.subject.op.empty()) return InvalidArgument("op: it is missing");
    if (outputs.empty()) return InvalidArgument("output_desc: it is missing");
    RETURN_IF_ERROR(ReadAttributes(attributes, common_.subject));
    if (common_.expect) common_.expect->subject = common_.subject;
    if (!reference.is_null()) {
      if (common_.expect) {
        return InvalidArgument(
            "reference: calc_expect_func_file gives the exact answer too; keep one");
      }
      const absl::StatusOr<Invocation> invocation = ReadReference(reference, common_.subject);
      RETURN_IF_ERROR(Within("reference", invocation.status()));
      common_.reference = *invocation;
    }
    RETURN_IF_ERROR(ReadFields("input_desc", inputs, Role::kInput, folder));
    inputs_ = fields_.size();
    return ReadFields("output_desc", outputs, Role::kOutput, folder);
  }

  absl::Status Expand(const std::string& name, const std::string& place,
                      std::vector<Case>& cases) const {
    for (Steps steps{};;) {
      if (cases.size() == kMostCases) {
        return InvalidArgument("its lists take the file past ", kMostCases, " cases");
      }
      Case& each = cases.emplace_back(common_);
      each.name = name + Label(steps);
      each.place = place;
      RETURN_IF_ERROR(AddTensors(steps, each));
      size_t axis = kAxes;
      while (axis > 0 && ++steps[axis - 1] >= lengths_[axis - 1]) steps[--axis] = 0;
      if (axis == 0) return absl::OkStatus();
    }
  }

 private:
  absl::Status ReadFields(absl::string_view key, const Json& json, Role role,
                          const std::filesystem::path& folder) {
    return ForEach(key, json, [&](const Json& item) -> absl::Status {
      ASSIGN_OR_RETURN(fields_.emplace_back(), TensorField::Read(item, role, folder));
      return fields_.back().UpdateListLengths(lengths_);
    });
  }

  absl::Status AddTensors(const Steps& steps, Case& each) const {
    for (size_t i = 0; i < fields_.size(); ++i) {
      const bool is_input = i < inputs_;
      absl::StatusOr<std::optional<CaseTensor>> tensor = fields_[i].At(steps);
      RETURN_IF_ERROR(Within(is_input ? absl::StrCat("input_desc[", i, "]")
                                      : absl::StrCat("output_desc[", i - inputs_, "]"),
                             tensor.status()));
      if (is_input) {
        each.inputs.push_back(*std::move(tensor));
      } else {
        each.outputs.push_back(**std::move(tensor));
      }
    }
    return absl::OkStatus();
  }

  // Builds a case's suffix, such as "/float16", from the first tensor that varies along each axis.
  std::string Label(const Steps& steps) const {
    std::string label;
    for (size_t axis = 0; axis < kAxes; ++axis) {
      for (const TensorField& field : fields_) {
        const std::string part = field.Label(static_cast<Axis>(axis), steps[axis]);
        if (part.empty()) continue;
        label += "/" + part;
        break;
      }
    }
    return label;
  }

  Case common_;
  std::vector<TensorField> fields_;  // The inputs come first.
  size_t inputs_ = 0;
  Steps lengths_{};
};

// The name is read before the other fields, so that their errors can mention it.
std::string NameOf(const Json& json) {
  if (!json.is_object()) return "";
  for (const auto& [key, value] : json.items()) {
    const bool is_name =
        absl::EqualsIgnoreCase(absl::StrReplaceAll(key, {{"-", "_"}}), "case_name");
    if (is_name && !value.is_null()) return TextOf(value);
  }
  return "";
}

absl::StatusOr<std::vector<Case>> ParseCases(const std::string& text,
                                             const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const Json json, json_reader::ParseJson(text));
  std::vector<Case> cases;
  int number = 0;
  for (const Json& item : json.is_array() ? json : Json::array({json})) {
    const std::string name = NameOf(item);
    const std::string place =
        absl::StrCat("case ", ++number, name.empty() ? "" : " (" + Quote(name) + ")");
    Entry entry;
    RETURN_IF_ERROR(Within(place, entry.Read(item, folder)));
    RETURN_IF_ERROR(Within(
        place, entry.Expand(name.empty() ? absl::StrCat("case", number) : name, place, cases)));
  }
  if (cases.empty()) return InvalidArgument("it holds no case");
  return cases;
}

}  // namespace

absl::StatusOr<std::vector<Case>> ReadCases(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  absl::StatusOr<std::vector<Case>> cases =
      ParseCases(text, std::filesystem::path(path).parent_path());
  RETURN_IF_ERROR(Within(Quote(path), cases.status()));
  return cases;
}

}  // namespace opkiln::cli::check
