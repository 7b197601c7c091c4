#include "service/models/free_sizes.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <utility>

namespace opkiln {
namespace {

// Sizes that share a bit only cost further trials.
uint64_t BitOf(size_t size) { return uint64_t{1} << (size % 64); }

// `value` times to / from, if that is whole.
std::optional<int64_t> Scaled(int64_t value, int64_t from, int64_t to) {
  if (from == 0) return std::nullopt;
  const int64_t common = std::gcd(from, to);
  int64_t scaled = 0;
  if (value % (from / common) != 0 ||
      __builtin_mul_overflow(value / (from / common), to / common, &scaled)) {
    return std::nullopt;
  }
  return scaled;
}

}  // namespace

FreeSizes::Guess FreeSizes::Guess::With(const Change& change) const {
  Guess changed = *this;
  for (size_t size : change.sizes) changed.learnt[size] = change.value;
  return changed;
}

FreeSizes::FreeSizes(const Composite& graph) : graph_(graph) {
  std::map<std::pair<std::string, size_t>, size_t> named;
  for (const Composite::Input& input : graph.inputs) {
    std::vector<size_t>& sizes = of_inputs_.emplace_back();
    for (size_t axis = 0; input.shape && axis < input.shape->sizes.size(); ++axis) {
      if (input.shape->sizes[axis] != kAnySize) continue;
      const std::string name = input.shape->names.empty() ? "" : input.shape->names[axis];
      const size_t next = is_first_.size();
      sizes.push_back(name.empty() ? next : named.try_emplace({name, axis}, next).first->second);
      if (sizes.back() == next) is_first_.push_back(axis == 0);
    }
  }
}

int64_t FreeSizes::ValueOf(const Guess& guess, size_t size) const {
  if (const auto found = guess.learnt.find(size); found != guess.learnt.end()) return found->second;
  const auto [first, other, differ] = guess.start;
  return (is_first_[size] ? first : other) * (differ ? static_cast<int64_t>(size % 7) + 1 : 1);
}

std::optional<InferredTensors> FreeSizes::Inputs(const Guess& guess) const {
  InferredTensors inputs(graph_.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Composite::Input& declared = graph_.inputs[i];
    if (!declared.dtype) continue;
    InferredTensor input{{{*declared.dtype, declared.shape ? declared.shape->sizes : Shape{1}}}};
    if (!declared.shape || declared.is_sequence || declared.is_optional) input.basis = kInvented;
    for (size_t size : of_inputs_[i]) {
      *std::ranges::find(input.desc.shape, kAnySize) = ValueOf(guess, size);
      input.basis.free_sizes |= BitOf(size);
    }
    if (!Validate(input.desc).ok()) return std::nullopt;
    inputs[i] = std::move(input);
  }
  return inputs;
}

GuessedSize FreeSizes::OfData(const Guess& guess, const Graph::Node& node) {
  const auto [entry, is_new] = of_nodes_.try_emplace(&node, is_first_.size());
  if (is_new) is_first_.push_back(false);
  return {ValueOf(guess, entry->second), BitOf(entry->second)};
}

std::vector<size_t> FreeSizes::WithBits(uint64_t bits) const {
  std::vector<size_t> sizes;
  for (size_t size = 0; bits != 0 && size < is_first_.size(); ++size) {
    if ((bits & BitOf(size)) != 0) sizes.push_back(size);
  }
  return sizes;
}

std::vector<FreeSizes::Change> FreeSizes::Suggest(const Guess& guess, uint64_t bits,
                                                  const Clash& clash) const {
  // Each size changes alone. Then those of one value change together, since they may have to agree.
  std::vector<Change> groups;
  std::map<int64_t, std::vector<size_t>> by_value;
  for (size_t size : WithBits(bits)) {
    groups.push_back({{size}, ValueOf(guess, size)});
    by_value[groups.back().value].push_back(size);
  }
  for (auto& [value, sizes] : by_value) {
    if (sizes.size() > 1) groups.push_back({std::move(sizes), value});
  }
  std::vector<Change> changes;
  std::set<std::pair<const Change*, int64_t>> suggested;
  // `rule` gives a size's new value, if the clash's size `from` has to become `to`.
  const auto suggest = [&](auto rule) {
    for (const Change& group : groups) {
      for (const std::optional<int64_t> value : {rule(group.value, clash.left, clash.right),
                                                 rule(group.value, clash.right, clash.left)}) {
        if (value && *value >= 0 && *value != group.value &&
            suggested.emplace(&group, *value).second) {
          changes.push_back({group.sizes, *value});
        }
      }
    }
  };
  using Value = std::optional<int64_t>;
  suggest([](int64_t value, int64_t from, int64_t to) { return value == from ? to : Value(); });
  suggest(Scaled);
  suggest([](int64_t value, int64_t from, int64_t to) { return Value(value + to - from); });
  // A size of 1 broadcasts, and a past may be empty.
  suggest([](int64_t, int64_t from, int64_t to) { return Value(from < to ? 1 : 0); });
  return changes;
}

std::optional<FreeSizes::Change> FreeSizes::Interpolate(const Guess& guess, const Change& tried,
                                                        const Clash& before,
                                                        const Clash& after) const {
  const int64_t value = ValueOf(guess, tried.sizes.front());
  const int64_t gap = before.left - before.right;
  const auto step = Scaled(tried.value - value, gap - (after.left - after.right), gap);
  if (!step || *step < -value || *step > INT32_MAX) return std::nullopt;
  return Change{tried.sizes, value + *step};
}

bool FreeSizes::HasSizeOf(const Guess& guess, uint64_t bits, const Clash& clash) const {
  return std::ranges::any_of(WithBits(bits), [&](size_t size) {
    return ValueOf(guess, size) == clash.left || ValueOf(guess, size) == clash.right;
  });
}

}  // namespace opkiln
