#include "service/exec/joined_trace.h"

#include "absl/strings/str_cat.h"
#include "kernels/tensor/byte_size.h"
#include "nlohmann/json.hpp"

namespace opkiln {
namespace {

using Json = nlohmann::json;

// A stream's message must stay under 4 MiB, with the lanes' names and the other stats.
constexpr int64_t kMostNameBytes = 128 * kKiB;
constexpr int64_t kMostEventBytes = 3 * kMiB - kMostNameBytes;

std::string TextOf(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

// A plugin's own process has written the trace, so any member may be missing or of another type.
Json& MemberOf(Json& object, const char* key, Json& missing) {
  return object.contains(key) ? object[key] : missing;
}

// Counts wrap around, as only a forged trace could make them.
int64_t Plus(int64_t count, const Json& other) {
  if (!other.is_number_integer()) return count;
  return static_cast<int64_t>(static_cast<uint64_t>(count) + other.get<uint64_t>());
}

}  // namespace

void JoinedTrace::Append(absl::string_view trace, int64_t cycle, absl::string_view title) {
  if (is_full_) {
    ++runs_left_out_;
    return;
  }
  if (!title.empty()) AddMark(title, cycle);
  // Writing an event takes a frame of the stack for each level.
  constexpr int kDeepest = 8;
  const auto is_shallow = [](int depth, Json::parse_event_t, Json&) { return depth <= kDeepest; };
  Json whole = Json::parse(trace.begin(), trace.end(), is_shallow, /*allow_exceptions=*/false);
  Json missing;
  instructions_left_out_ =
      Plus(instructions_left_out_,
           MemberOf(MemberOf(whole, "otherData", missing), "instructions_left_out", missing));
  for (Json& event : MemberOf(whole, "traceEvents", missing)) {
    if (MemberOf(event, "ph", missing) == "M") {
      if (name_bytes_ >= kMostNameBytes) continue;
      const auto [name, is_new] = names_.insert(TextOf(event));
      if (is_new) name_bytes_ += std::ssize(*name);
    } else if (std::ssize(events_) >= kMostEventBytes) {
      if (MemberOf(event, "ph", missing) == "X")
        instructions_left_out_ = Plus(1, instructions_left_out_);
    } else {
      if (Json& time = MemberOf(event, "ts", missing); time.is_number())
        time = time.get<double>() + Microseconds(cycle);
      if (Json& start = MemberOf(MemberOf(event, "args", missing), "start", missing);
          start.is_number_integer()) {
        start = Plus(cycle, start);
      }
      absl::StrAppend(&events_, TextOf(event), ",\n");
    }
  }
  is_full_ = std::ssize(events_) >= kMostEventBytes;
  if (is_full_) AddMark("the trace was cut after the start of this run", cycle);
}

std::string JoinedTrace::Finish() const {
  std::string text = "{\"traceEvents\":[\n" + events_;
  for (const std::string& name : names_) absl::StrAppend(&text, name, ",\n");
  if (text.ends_with(",\n")) text.resize(text.size() - 2);
  const Json other{{"soc", std::string(soc_.name)},
                   {"megahertz", soc_.megahertz},
                   {"instructions_left_out", instructions_left_out_},
                   {"runs_left_out", runs_left_out_}};
  absl::StrAppend(&text, "\n],", R"("displayTimeUnit":"ns","otherData":)", TextOf(other), "}\n");
  return text;
}

double JoinedTrace::Microseconds(int64_t cycle) const {
  return static_cast<double>(cycle) / soc_.megahertz;
}

void JoinedTrace::AddMark(absl::string_view name, int64_t cycle) {
  const Json mark{{"ph", "i"},
                  {"s", "g"},
                  {"pid", 0},
                  {"tid", 0},
                  {"name", std::string(name)},
                  {"ts", Microseconds(cycle)}};
  absl::StrAppend(&events_, TextOf(mark), ",\n");
}

}  // namespace opkiln
