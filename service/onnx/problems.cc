#include "service/onnx/problems.h"

#include <algorithm>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/str_join.h"
#include "kernels/ops/registry.h"
#include "kernels/tensor/status.h"

namespace opkiln::onnx {
namespace {

constexpr absl::string_view kMissingOperatorPayload = "opkiln/missing-operator";

// Both lists together about fill the trailers that carry a status.
std::string JoinProblems(const std::vector<std::string>& items, size_t room) {
  std::string text;
  size_t shown = 0;
  for (; shown < items.size() && text.size() < room; ++shown) {
    absl::StrAppend(&text, shown > 0 ? "; " : "", items[shown]);
  }
  if (shown < items.size()) absl::StrAppend(&text, "; and ", items.size() - shown, " others");
  return text;
}

}  // namespace

void Problems::MarkMissingOperator(absl::string_view type, absl::Status& problem) {
  if (absl::IsUnimplemented(problem)) problem.SetPayload(kMissingOperatorPayload, absl::Cord(type));
}

void Problems::Add(const absl::Status& problem, absl::string_view kind, absl::string_view name) {
  if (problem.ok()) return;
  const bool is_lack = absl::IsUnimplemented(problem);
  first_.Update(problem);
  if (const auto type = problem.GetPayload(kMissingOperatorPayload))
    missing_operators_.emplace(*type);
  std::string what(problem.message());
  const bool is_value = kind == "input" || kind == "output";
  if (is_lack && !kind.empty()) what += is_value ? absl::StrCat(", for ", kind) : ", at";
  Places& places = (is_lack ? lacks_ : faults_)[what];
  if (places.count++ > 0 || kind.empty()) return;
  places.first = absl::StrCat(is_lack ? "" : kind, " ", Quote(name));
}

std::string Problems::Remedy() const {
  if (missing_operators_.empty()) return "";
  // A plugin cannot have the name of one of ONNX's own operators.
  const auto own = std::ranges::find_if(missing_operators_, [](const std::string& type) {
    return absl::IsNotFound(FindOperator(type).status());
  });
  if (own == missing_operators_.end())
    return ". A plugin would serve, if the option `plugins` maps the operator to it";
  return absl::StrCat(". A plugin named ", Quote(*own), " would serve",
                      missing_operators_.size() > 1 ? ", and likewise for the others" : "",
                      "; the option `plugins` maps an operator to a plugin of another name");
}

absl::Status Problems::ToStatus() const {
  const auto more = [](const Places& places) {
    return places.count > 1 ? absl::StrCat(" and ", places.count - 1, " more") : "";
  };
  std::vector<std::string> lacks;
  lacks.reserve(lacks_.size());
  for (const auto& [what, places] : lacks_) lacks.push_back(what + places.first + more(places));
  std::vector<std::string> faults;
  faults.reserve(faults_.size());
  for (const auto& [what, places] : faults_) {
    faults.push_back(places.first.empty() ? what : places.first + more(places) + ": " + what);
  }
  const size_t room = lacks.empty() || faults.empty() ? 2000 : 1000;
  if (!lacks.empty()) {
    return absl::UnimplementedError(
        absl::StrCat("the model needs what opkiln does not run yet: ", JoinProblems(lacks, room),
                     faults.empty() ? "" : ". Also, ", JoinProblems(faults, room), Remedy()));
  }
  absl::Status status(first_.code(), JoinProblems(faults, room));
  first_.ForEachPayload(
      [&](absl::string_view type, const absl::Cord& payload) { status.SetPayload(type, payload); });
  return status;
}

}  // namespace opkiln::onnx
