#include "transport/ring_pipe.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "kernels/tensor/status.h"

namespace opkiln::transport {
namespace {

// The words of the first page, in their order. No two share a pair of cache lines.
enum WordIndex : uint8_t {
  kRequestsWritten,
  kRequestsRead,
  kResponsesWritten,
  kResponsesRead,
  kClientSleepsFor,
  kServerSleepsFor,
};
constexpr int64_t kWordSpacing = 128;

// What an end may sleep for.
constexpr uint64_t kForInput = 1;
constexpr uint64_t kForRoom = 2;

using Length = uint32_t;

// Keeps no more memory than usual messages need.
void ClearText(std::string& text) {
  text.clear();
  if (text.capacity() > 2 * RingPipe::kRingBytes) text.shrink_to_fit();
}

absl::Status BadCounter() { return InvalidArgument("a ring's counter is out of its range"); }

}  // namespace

RingPipe::RingPipe(End end, Buffer memory, Descriptor socket, int64_t largest_message)
    : memory_(std::move(memory)), socket_(std::move(socket)), largest_message_(largest_message) {
  const auto word = [this](WordIndex index) {
    return reinterpret_cast<Word*>(memory_.data() + index * kWordSpacing);
  };
  std::byte* rings = memory_.data() + kPageBytes;
  out_ = {word(kRequestsWritten), word(kRequestsRead), rings};
  in_ = {word(kResponsesWritten), word(kResponsesRead), rings + kRingBytes};
  sleeps_for_ = word(kClientSleepsFor);
  other_sleeps_for_ = word(kServerSleepsFor);
  if (end == End::kClient) return;
  std::swap(in_, out_);
  std::swap(sleeps_for_, other_sleeps_for_);
}

void RingPipe::Send(absl::string_view message) {
  const auto length = static_cast<Length>(message.size());
  for (absl::string_view part :
       {absl::string_view(reinterpret_cast<const char*>(&length), sizeof(length)), message}) {
    if (is_flushed()) Write(part);
    unsent_.append(part.data(), part.size());
  }
  Publish(*out_.written, out_.position, kForInput);
}

bool RingPipe::Flush() {
  if (is_flushed() || Room() == 0) return false;
  absl::string_view rest = absl::string_view(unsent_).substr(unsent_start_);
  Write(rest);
  unsent_start_ = rest.empty() ? 0 : unsent_.size() - rest.size();
  if (rest.empty()) ClearText(unsent_);
  Publish(*out_.written, out_.position, kForInput);
  return true;
}

int64_t RingPipe::Room() {
  const uint64_t read = *out_.read;
  if (out_.position - read > kRingBytes) status_.Update(BadCounter());
  if (status_.ok()) known_read_ = read;
  return kRingBytes - static_cast<int64_t>(out_.position - known_read_);
}

void RingPipe::Write(absl::string_view& bytes) {
  // Looking at the other end's counter costs a cache miss, so that waits until the room runs out.
  size_t room = kRingBytes - (out_.position - known_read_);
  if (room < bytes.size()) room = Room();
  while (room > 0 && !bytes.empty()) {
    const size_t start = out_.position % kRingBytes;
    const size_t count = std::min({room, bytes.size(), kRingBytes - start});
    std::memcpy(out_.bytes + start, bytes.data(), count);
    bytes.remove_prefix(count);
    out_.position += count;
    room -= count;
  }
}

std::optional<absl::string_view> RingPipe::Receive() {
  if (std::exchange(is_incoming_whole_, false)) ClearText(incoming_);
  if (!has_input() || !status_.ok()) return std::nullopt;
  ReadUpTo(sizeof(Length));
  if (incoming_.size() >= sizeof(Length)) {
    Length length = 0;
    std::memcpy(&length, incoming_.data(), sizeof(length));
    if (std::cmp_greater(length, largest_message_)) {
      status_.Update(absl::ResourceExhaustedError(
          absl::StrCat("a message has ", FormatBytes(length), ", but may have ",
                       FormatBytes(largest_message_))));
      return std::nullopt;
    }
    ReadUpTo(sizeof(Length) + length);
    is_incoming_whole_ = incoming_.size() == sizeof(Length) + length;
  }
  Publish(*in_.read, in_.position, kForRoom);
  if (!is_incoming_whole_) return std::nullopt;
  return absl::string_view(incoming_).substr(sizeof(Length));
}

void RingPipe::ReadUpTo(size_t size) {
  size_t ready = *in_.written - in_.position;
  if (ready > kRingBytes) status_.Update(BadCounter());
  while (status_.ok() && ready > 0 && incoming_.size() < size) {
    const size_t start = in_.position % kRingBytes;
    const size_t count = std::min({ready, size - incoming_.size(), kRingBytes - start});
    incoming_.append(reinterpret_cast<const char*>(in_.bytes + start), count);
    in_.position += count;
    ready -= count;
  }
}

// Both this and PrepareToSleep store and then load, in one total order. So either the sleeper sees
// the counter, or this end sees that it sleeps.
void RingPipe::Publish(Word& counter, uint64_t position, uint64_t reason) {
  counter = position;
  if ((*other_sleeps_for_ & reason) == 0) return;
  *other_sleeps_for_ = 0;
  send(socket_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool RingPipe::PrepareToSleep(bool wants_input) {
  *sleeps_for_ = (wants_input ? kForInput : 0) | (is_flushed() ? 0 : kForRoom);
  const bool is_ready = (wants_input && has_input()) || (!is_flushed() && Room() > 0);
  if (!is_ready && status_.ok()) return true;
  StopSleeping();
  return false;
}

void RingPipe::StopSleeping() {
  if (*sleeps_for_ != 0) *sleeps_for_ = 0;
}

bool RingPipe::DrainSocket() {
  std::array<char, 64> bytes{};
  const ssize_t count = recv(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
  return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

}  // namespace opkiln::transport
