// Messages as JSON, for people and for programs that do not know protobuf.
#pragma once

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "nlohmann/json.hpp"

namespace opkiln::wire {

// Fields keep their names, none is left out for being empty, and 64-bit integers are numbers.
absl::StatusOr<nlohmann::ordered_json> ToJson(const google::protobuf::Message& message);

}  // namespace opkiln::wire
