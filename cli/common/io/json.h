// What --json prints, with a line break at its end. Keys follow the field names of kiln.proto.
#pragma once

#include <string>
#include <vector>

#include "opkiln/graph.h"
#include "opkiln/server_info.h"

namespace opkiln::cli {

std::string ToJson(const OperatorInfo& op);
std::string ToJson(const std::vector<OperatorInfo>& operators);
std::string ToJson(const GraphInfo& graph);
std::string ToJson(const std::vector<GraphInfo>& graphs);
std::string ToJson(const ServerStatus& status, const StatusOptions& asked);

}  // namespace opkiln::cli
