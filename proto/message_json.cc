#include "proto/message_json.h"

#include <string>

#include "google/protobuf/stubs/common.h"
#include "google/protobuf/util/json_util.h"

namespace opkiln::wire {
namespace {

namespace protobuf = google::protobuf;
using Json = nlohmann::ordered_json;

void UnquoteIntegers(const protobuf::Descriptor& type, Json& object) {
  for (const auto& [name, value] : object.items()) {
    const protobuf::FieldDescriptor& listed = *type.FindFieldByName(name);
    const protobuf::FieldDescriptor& field =
        listed.is_map() ? *listed.message_type()->map_value() : listed;
    const auto unquote = [&field](Json& item) {
      if (field.message_type() != nullptr) {
        UnquoteIntegers(*field.message_type(), item);
      } else if (field.cpp_type() == protobuf::FieldDescriptor::CPPTYPE_INT64 ||
                 field.cpp_type() == protobuf::FieldDescriptor::CPPTYPE_UINT64) {
        item = Json::parse(item.get<std::string>());
      }
    };
    if (!listed.is_repeated()) {
      unquote(value);
      continue;
    }
    for (Json& item : value) unquote(item);
  }
}

}  // namespace

absl::StatusOr<Json> ToJson(const protobuf::Message& message) {
  protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
#if GOOGLE_PROTOBUF_VERSION >= 5026000
  options.always_print_fields_with_no_presence = true;
#else
  options.always_print_primitive_fields = true;
#endif
  std::string text;
  if (const auto status = protobuf::util::MessageToJsonString(message, &text, options);
      !status.ok()) {
    return absl::InternalError(status.ToString());
  }
  Json json = Json::parse(text);
  UnquoteIntegers(*message.GetDescriptor(), json);
  return json;
}

}  // namespace opkiln::wire
