#include "kernels/sim/trace.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace opkiln::sim {
namespace {

// Left free for the names of the lanes, and for the marks.
constexpr int64_t kReservedBytes = 128 << 10;

// A JSON string of ASCII alone, so that a file name in any encoding leaves the trace valid.
std::string Quoted(absl::string_view text) {
  constexpr size_t kMostCharacters = 200;
  std::string quoted = "\"";
  for (const char c : text.substr(0, kMostCharacters)) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c >= ' ' && c <= '~' ? c : '?';
  }
  return quoted + '"';
}

}  // namespace

void Trace::BeginLaunch(absl::string_view name, const Grid& grid, int cores, int64_t cycle) {
  while (std::ssize(shares_) < cores)
    shares_.push_back({grid.NameOf(static_cast<int>(shares_.size()))});
  if (HasRoom(0)) AddMark(0, name, cycle);
}

void Trace::Add(int core, Pipe pipe, absl::string_view name, Range cycles, Site site) {
  Share& share = shares_[core];
  if (!HasRoom(core)) {
    if (!share.cut) AddMark(core, "the trace was cut here", cycles.begin);
    share.cut = true;
    ++left_out_;
    return;
  }
  AddSpan(core, pipe, "", name, cycles, site);
}

void Trace::AddWait(int core, Pipe pipe, absl::string_view call, Range cycles, Site site) {
  if (!HasRoom(core)) return;
  AddSpan(core, pipe, R"(,"cat":"wait","cname":"grey")", absl::StrCat("wait: ", call), cycles,
          site);
}

void Trace::AddSpan(int core, Pipe pipe, absl::string_view style, absl::string_view name,
                    Range cycles, Site site) {
  const int64_t before = std::ssize(events_);
  absl::StrAppend(&events_, R"({"ph":"X","pid":)", core, R"(,"tid":)", static_cast<int>(pipe),
                  style, R"(,"name":)", Quoted(name), R"(,"ts":)", Microseconds(cycles.begin),
                  R"(,"dur":)", Microseconds(cycles.size()), R"(,"args":{"start":)", cycles.begin,
                  R"(,"cycles":)", cycles.size(),
                  site.known() ? R"(,"line":)" + Quoted(site.ToString()) : "", "}},\n");
  shares_[core].bytes += std::ssize(events_) - before;
}

std::string Trace::Finish() const {
  std::string text = "{\"traceEvents\":[\n" + events_;
  const auto describe = [&](size_t core, int pipe, absl::string_view what, const std::string& how) {
    absl::StrAppend(&text, R"({"ph":"M","pid":)", core, R"(,"tid":)", pipe, R"(,"name":")", what,
                    R"(","args":{)", how, "}},\n");
  };
  for (size_t core = 0; core < shares_.size(); ++core) {
    describe(core, 0, "process_name", R"("name":)" + Quoted(shares_[core].name));
    describe(core, 0, "process_sort_index", absl::StrCat(R"("sort_index":)", core));
    for (const Pipe pipe : kPipes) {
      describe(core, static_cast<int>(pipe), "thread_name",
               R"("name":)" + Quoted(std::string(Name(pipe))));
    }
  }
  if (text.ends_with(",\n")) text.resize(text.size() - 2);
  absl::StrAppend(&text, "\n],", R"("displayTimeUnit":"ns","otherData":{"soc":)", Quoted(soc_.name),
                  R"(,"megahertz":)", soc_.megahertz, R"(,"instructions_left_out":)", left_out_,
                  "}}\n");
  return text;
}

bool Trace::HasRoom(int core) const {
  constexpr int64_t kRoom = kMostBytes - kReservedBytes;
  return std::ssize(events_) < kRoom && shares_[core].bytes < kRoom / std::ssize(shares_);
}

std::string Trace::Microseconds(int64_t cycles) const {
  return absl::StrFormat("%.6f", static_cast<double>(cycles) / soc_.megahertz);
}

void Trace::AddMark(int core, absl::string_view name, int64_t cycle) {
  absl::StrAppend(&events_, R"({"ph":"i","s":"p","pid":)", core, R"(,"tid":0,"name":)",
                  Quoted(name), R"(,"ts":)", Microseconds(cycle), "},\n");
}

}  // namespace opkiln::sim
