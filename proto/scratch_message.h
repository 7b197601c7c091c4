// A short-lived message, whose parts need no allocation each.
#pragma once

#include <array>

#include "google/protobuf/arena.h"

namespace opkiln::wire {

template <typename Message>
class ScratchMessage {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init,modernize-use-equals-default): no zeros.
  ScratchMessage() {}

  Message& operator*() { return *message_; }

 private:
  // Enough for a call of a few inputs.
  alignas(8) std::array<char, 4096> block_;
  google::protobuf::Arena arena_{block_.data(), block_.size()};
  Message* message_ = Message::default_instance().New(&arena_);
};

}  // namespace opkiln::wire
