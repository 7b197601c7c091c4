#include "kernels/sim/profile.h"

#include <algorithm>
#include <tuple>

namespace opkiln::sim {
namespace {

void AddEachOnce(const std::vector<std::string>& more, size_t most, std::vector<std::string>& all) {
  for (const std::string& text : more) {
    if (all.size() < most && std::ranges::count(all, text) == 0) all.push_back(text);
  }
}

void AddLines(const std::vector<Profile::Line>& more, std::vector<Profile::Line>& all) {
  const auto place = [](const Profile::Line& line) { return std::tie(line.file, line.line); };
  for (const Profile::Line& line : more) {
    const auto next = std::ranges::lower_bound(all, place(line), {}, place);
    if (next != all.end() && place(*next) == place(line)) {
      next->instructions += line.instructions;
      next->busy_cycles += line.busy_cycles;
      next->waiting_cycles += line.waiting_cycles;
    } else if (all.size() < Profile::kMostLines) {
      all.insert(next, line);
    }
  }
}

}  // namespace

void Profile::Add(const Profile& next) {
  cycles += next.cycles;
  cores = std::max(cores, next.cores);
  buffer_peak_bytes = std::max(buffer_peak_bytes, next.buffer_peak_bytes);
  buffer_capacity_bytes = next.buffer_capacity_bytes;
  for (size_t i = 0; i < kPipes.size(); ++i) busy_cycles[i] += next.busy_cycles[i];
  if (cycles > 0) limiting_pipe = std::ranges::max(kPipes, {}, [&](Pipe p) { return busy(p); });
  bytes_read += next.bytes_read;
  bytes_written += next.bytes_written;
  AddLines(next.lines, lines);
  AddEachOnce(next.scalar_fallbacks, SIZE_MAX, scalar_fallbacks);
  AddEachOnce(next.warnings, kMostWarnings, warnings);
  if (printed.size() < kMostPrintedBytes) {
    printed += printed.empty() || printed.size() + next.printed.size() < kMostPrintedBytes
                   ? next.printed
                   : "[opkiln: a further kernel's output is left out]\n";
  }
}

}  // namespace opkiln::sim
