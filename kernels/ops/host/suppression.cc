// Non-maximum suppression of boxes.
#include <algorithm>
#include <array>
#include <optional>

#include "kernels/ops/host/host_values.h"
#include "kernels/ops/host/radix_sort.h"
#include "kernels/ops/host/selection.h"

namespace opkiln {
namespace {

struct BoundingBox {
  static BoundingBox Of(const float* box, bool is_centred) {
    if (is_centred) {
      return {box[0] - box[2] / 2, box[0] + box[2] / 2, box[1] - box[3] / 2, box[1] + box[3] / 2};
    }
    return {std::min(box[1], box[3]), std::max(box[1], box[3]), std::min(box[0], box[2]),
            std::max(box[0], box[2])};
  }

  float area() const { return (right - left) * (bottom - top); }

  // Whether the intersection over the union exceeds `most`, which is not negative.
  bool Overlaps(const BoundingBox& other, float most) const {
    const float width = std::min(right, other.right) - std::max(left, other.left);
    const float height = std::min(bottom, other.bottom) - std::max(top, other.top);
    if (std::min(width, height) <= 0) return false;
    const float shared = width * height;
    return shared / (area() + other.area() - shared) > most;
  }

  float left;
  float right;
  float top;
  float bottom;
};

struct SuppressionSettings {
  static absl::StatusOr<SuppressionSettings> Of(const HostArguments& in) {
    const Shape& boxes = in[0].desc.shape;
    const Shape& scores = in[1].desc.shape;
    if (scores.size() != 3 || boxes != Shape{scores[0], scores[2], 4}) {
      return InvalidArgument("boxes is ", ToString(in[0].desc), " and scores is ",
                             ToString(in[1].desc),
                             ", but they must be [batches,boxes,4] and [batches,classes,boxes]");
    }
    for (size_t i = 2; i < in.size(); ++i) {
      if (!in.Has(i) || in[i].desc.elements() <= 1) continue;
      return InvalidArgument("input ", i, " is ", ToString(in[i].desc), ", but must be one number");
    }
    // Exporters write an empty tensor for an omitted one.
    const auto has = [&](size_t i) { return in.Has(i) && in[i].desc.elements() == 1; };
    SuppressionSettings settings{.is_centred = in.Bool("center_point_box")};
    if (has(2))
      settings.most_boxes = std::clamp<int64_t>(ElementsOf<int64_t>(in[2])[0], 0, boxes[1]);
    if (has(3)) settings.most_overlap = ElementsOf<float>(in[3])[0];
    if (has(4)) settings.score_threshold = ElementsOf<float>(in[4])[0];
    if (settings.most_overlap >= 0 && settings.most_overlap <= 1) return settings;
    return InvalidArgument("iou_threshold is ", settings.most_overlap, ", but must be from 0 to 1");
  }

  bool Passes(float score) const { return !score_threshold || score > *score_threshold; }

  bool is_centred = false;
  int64_t most_boxes = 0;
  float most_overlap = 0;
  std::optional<float> score_threshold;
};

// Selects the boxes of one class of one batch at a time.
struct Suppressor {
  // The boxes whose scores pass, the best first. A row of the scores is a class of a batch.
  absl::StatusOr<std::span<KeyedIndex>> Rank(int64_t row) {
    const int64_t boxes = std::ssize(candidates);
    const float* scores = ElementsOf<float>(in[1]).data() + row * boxes;
    const OrderKeys keys(in[1]);
    size_t count = 0;
    RETURN_IF_ERROR(pacer.For(boxes, [&](int64_t box) {
      if (settings.Passes(scores[box])) {
        candidates[count++] = {-keys[row * boxes + box], box};
      }
    }));
    RETURN_IF_ERROR(SortByKey(in, pacer, candidates.first(count)));
    return candidates.first(count);
  }

  // The boxes that overlap no better one that is selected.
  absl::StatusOr<std::span<KeyedIndex>> Select(int64_t batch, int64_t row) {
    ASSIGN_OR_RETURN(const std::span<KeyedIndex> ranked, Rank(row));
    const float* boxes = ElementsOf<float>(in[0]).data() + batch * candidates.size() * 4;
    size_t count = 0;
    for (size_t i = 0; i < ranked.size() && count < kept.size(); ++i) {
      const auto box = BoundingBox::Of(boxes + ranked[i].index * 4, settings.is_centred);
      bool is_suppressed = false;
      for (size_t better = 0; better < count && !is_suppressed; ++better) {
        is_suppressed = box.Overlaps(kept[better], settings.most_overlap);
        RETURN_IF_ERROR(pacer.Count());
      }
      if (is_suppressed) continue;
      kept[count] = box;
      ranked[count++] = ranked[i];
    }
    return ranked.first(count);
  }

  HostArguments& in;
  SuppressionSettings settings;
  std::span<KeyedIndex> candidates;
  std::span<BoundingBox> kept;
  Pacer pacer{in};
};

absl::StatusOr<RunValues> NonMaxSuppression(HostArguments& in) {
  ASSIGN_OR_RETURN(const SuppressionSettings settings, SuppressionSettings::Of(in));
  const Shape& shape = in[1].desc.shape;
  const int64_t rows = settings.most_boxes == 0 ? 0 : shape[0] * shape[1];
  // Exporters write no limit as a huge one, but few scores pass the threshold.
  int64_t passing = 0;
  const std::span scores = ElementsOf<float>(in[1]);
  RETURN_IF_ERROR(
      Pacer{in}.For(std::ssize(scores), [&](int64_t i) { passing += settings.Passes(scores[i]); }));
  const int64_t most = std::min(rows * settings.most_boxes, passing);
  ASSIGN_OR_RETURN(RunTensor room, in.Allocate({DType::kInt64, {most, 3}}));
  if (most == 0) return RunValues{std::move(room)};
  ASSIGN_OR_RETURN(const auto candidates, ScratchArray<KeyedIndex>::Create(in, shape[2]));
  ASSIGN_OR_RETURN(const auto kept, ScratchArray<BoundingBox>::Create(in, settings.most_boxes));
  Suppressor suppressor{in, settings, candidates, kept};
  const std::span triples = ElementsOf<std::array<int64_t, 3>>(room);
  int64_t count = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t batch = row / shape[1];
    ASSIGN_OR_RETURN(const std::span<KeyedIndex> boxes, suppressor.Select(batch, row));
    RETURN_IF_ERROR(suppressor.pacer.For(std::ssize(boxes), [&](int64_t i) {
      triples[count++] = {batch, row % shape[1], boxes[i].index};
    }));
  }
  ASSIGN_OR_RETURN(RunTensor selected, CopySlice(in, room, 0, 0, count));
  return RunValues{std::move(selected)};
}

}  // namespace

Operator NonMaxSuppressionOperator() {
  constexpr DTypeSet kSingle{DType::kFloat32};
  return HostOperator(
      "NonMaxSuppression",
      "The batch, class and index of each box that overlaps no selected box of a better score.",
      {{"boxes", kSingle},
       {"scores", kSingle},
       {"max_output_boxes_per_class", {DType::kInt64}, Presence::kOptional},
       {"iou_threshold", kSingle, Presence::kOptional},
       {"score_threshold", kSingle, Presence::kOptional}},
      {"selected_indices"}, {{"center_point_box", AttributeType::kBool, 0}}, NonMaxSuppression,
      [](const DescribedArguments&) -> Descriptions {
        return std::vector{TensorDesc{DType::kInt64, {kAnySize, 3}}};
      });
}

}  // namespace opkiln
