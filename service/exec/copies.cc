#include "service/exec/copies.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

namespace opkiln {
namespace {

// About one turn of a worker.
constexpr int64_t kElementsOfPiece = 32'768;

template <typename Element>
void CopyStrided(const std::byte* from, int64_t stride, int64_t count, std::byte* to) {
  constexpr int64_t kSize = sizeof(Element);
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kSize, from + i * stride * kSize, kSize);
}

void CopyRow(const std::byte* from, int64_t stride, int64_t count, int64_t size, std::byte* to) {
  if (stride == 1) {
    std::memcpy(to, from, count * size);
    return;
  }
  constexpr std::array kBySize{CopyStrided<uint8_t>, CopyStrided<uint16_t>, CopyStrided<uint32_t>,
                               CopyStrided<uint64_t>};
  kBySize[std::countr_zero<uint64_t>(size)](from, stride, count, to);
}

// Where the view has the element that is at `index` in row-major order.
int64_t PositionInView(const Window& view, const Shape& shape, int64_t index) {
  int64_t position = view.offset;
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    position += index % shape[axis] * view.strides[axis];
  }
  return position;
}

}  // namespace

void Copies::Add(const TensorDesc& desc, Buffer from, const std::optional<Window>& view,
                 Buffer to) {
  if (desc.elements() == 0) return;
  copies_.push_back({desc, std::move(from), view, std::move(to), pieces_});
  pieces_ += CeilDiv(desc.elements(), kElementsOfPiece);
}

Workers::Job Copies::AsJob() const {
  return {.items = {.end = pieces_},
          .run = [this](int64_t begin, int64_t end) { Run(begin, end); },
          .cancelled = &cancelled_};
}

void Copies::Clear() {
  copies_.clear();
  pieces_ = 0;
}

void Copies::Run(int64_t begin, int64_t end) const {
  for (int64_t piece = begin; piece < end; ++piece) {
    const auto& [desc, from, view, to, first_piece] =
        *std::prev(std::ranges::upper_bound(copies_, piece, {}, &Copy::first_piece));
    const int64_t size = SizeOf(desc.dtype);
    int64_t next = (piece - first_piece) * kElementsOfPiece;
    const int64_t last = std::min(next + kElementsOfPiece, desc.elements());
    const int64_t row = view ? desc.shape.back() : desc.elements();
    while (next < last) {
      const int64_t count = std::min(last - next, row - next % row);
      const int64_t position = view ? PositionInView(*view, desc.shape, next) : next;
      CopyRow(from.data() + position * size, view ? view->strides.back() : 1, count, size,
              to.data() + next * size);
      next += count;
    }
  }
}

}  // namespace opkiln
