#include "service/local/regions.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "kernels/tensor/status.h"
#include "transport/shared_file.h"

namespace opkiln::local {
namespace {

constexpr size_t kMostRegionsOfSession = 1024;
constexpr int kMostRegions = 16'384;

}  // namespace

uint64_t Regions::Attach(const Descriptor& file) {
  const std::optional<Buffer> mapped = transport::AdoptSharedFile(file);
  const std::lock_guard lock(mutex_);
  if (!mapped || regions_.size() >= kMostRegionsOfSession || *total_ >= kMostRegions) return 0;
  ++*total_;
  const std::shared_ptr<void> counted(nullptr, [mapped, total = total_](void*) { --*total; });
  regions_[++last_number_] = Buffer(counted, mapped->data(), mapped->size());
  return last_number_;
}

void Regions::Detach(uint64_t region) {
  std::unique_lock lock(mutex_);
  const auto detached = regions_.extract(region);
  lock.unlock();  // Unmapping takes a while.
}

absl::StatusOr<Buffer> Regions::Find(uint64_t region) const {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(region);
  if (found == regions_.end()) return InvalidArgument("region ", region, " is not attached");
  return found->second;
}

absl::Status Regions::FindInput(const v1::SharedPlace& place, CallSpec::Input& input) const {
  if (!input.desc || input.contents || !input.handle.empty()) {
    return InvalidArgument("a place needs a description beside it, and no contents or handle");
  }
  const TensorDesc& desc = *input.desc;
  if (desc.elements() == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Buffer region, Find(place.region()));
  const int64_t size = SizeOf(desc.dtype);
  if (place.offset() % size != 0) {
    return InvalidArgument("its offset ", place.offset(), " is no multiple of ", size);
  }
  const Window dense = Window::Dense(desc.shape);
  Window view{place.strides().empty() ? dense.strides
                                      : Shape(place.strides().begin(), place.strides().end()),
              static_cast<int64_t>(std::min<uint64_t>(place.offset() / size, INT64_MAX))};
  if (!view.StaysInside(desc.shape, region.size() / size)) {
    return InvalidArgument(ToString(desc), " at offset ", place.offset(), " with strides ",
                           ToString(view.strides).substr(0, 256), " is not inside its region of ",
                           region.size(), " bytes");
  }
  view = view.Broadcast(desc.shape, desc.shape.size());
  int64_t before = 0;
  int64_t after = 0;
  for (size_t axis = 0; axis < desc.shape.size(); ++axis) {
    const int64_t reach = (desc.shape[axis] - 1) * view.strides[axis];
    (reach < 0 ? before : after) += std::abs(reach);
  }
  SharedInput& shared = input.shared.emplace(
      SharedInput{.bytes = region.Slice((view.offset - before) * size, (before + 1 + after) * size),
                  .is_pending = place.pending()});
  if (view.strides == dense.Broadcast(desc.shape, desc.shape.size()).strides)
    return absl::OkStatus();
  if (shared.is_pending || desc.format != Format::kNd) {
    return InvalidArgument("an input with strides must be in ND, and must not be pending");
  }
  shared.view = {std::move(view.strides), before};
  return absl::OkStatus();
}

absl::StatusOr<Buffer> Regions::FindDestination(const v1::Tensor& destination,
                                                const TensorDesc& output) const {
  if (!destination.has_shared()) return Buffer();
  const v1::SharedPlace& place = destination.shared();
  ASSIGN_OR_RETURN(const Buffer region, Find(place.region()));
  const auto size = static_cast<uint64_t>(region.size());
  if (place.offset() > size || place.size() > size - place.offset()) {
    return InvalidArgument(place.size(), " bytes at offset ", place.offset(),
                           " are not inside their region of ", size, " bytes");
  }
  if (!destination.dtype().empty()) {
    ASSIGN_OR_RETURN(const DType dtype, ParseDType(destination.dtype()));
    if (dtype != output.dtype || !std::ranges::equal(destination.shape(), output.shape)) {
      return Buffer();
    }
  }
  const bool fits = std::cmp_less_equal(output.bytes(), place.size()) && output.bytes() > 0 &&
                    place.offset() % SizeOf(output.dtype) == 0;
  return fits ? region.Slice(static_cast<int64_t>(place.offset()), output.bytes()) : Buffer();
}

}  // namespace opkiln::local
