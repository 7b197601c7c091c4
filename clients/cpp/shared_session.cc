#include "clients/cpp/shared_session.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "proto/limits.h"

namespace opkiln::inline client {
namespace {

using transport::SessionRequest;

// A server that takes longer is no better than gRPC.
constexpr auto kLongestWait = std::chrono::seconds(2);

// As `sun_path` has it. The server names only a part, so it cannot lead the client anywhere else.
std::string SocketNameOf(absl::string_view target, const v1::OpenSharedMemoryResponse& offer) {
  if (absl::ConsumePrefix(&target, "unix:")) return std::string(absl::StripPrefix(target, "//"));
  const bool is_direct = absl::EndsWith(target, absl::StrCat(":", offer.port()));
  if (!is_direct || !std::ranges::all_of(offer.socket(), absl::ascii_isxdigit)) return {};
  return absl::StrCat(absl::string_view("\0", 1), transport::kAbstractSocketPrefix, offer.socket());
}

}  // namespace

std::shared_ptr<SharedSession> SharedSession::Open(const std::string& target,
                                                   const v1::OpenSharedMemoryResponse& offer,
                                                   Clock::time_point deadline) {
  const std::string name = SocketNameOf(target, offer);
  sockaddr_un address{.sun_family = AF_UNIX};
  const socklen_t size =
      offsetof(sockaddr_un, sun_path) + name.copy(address.sun_path, sizeof(address.sun_path));
  Descriptor connection(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (connect(connection.get(), reinterpret_cast<sockaddr*>(&address), size) != 0) return nullptr;
  auto session = std::make_shared<SharedSession>(std::move(connection));
  SessionRequest request;
  offer.ticket().copy(request.ticket.data(), request.ticket.size());
  const std::optional<Answer> answer = session->Ask(request, Descriptor(), deadline);
  if (!answer) return nullptr;
  const absl::string_view proof(reinterpret_cast<const char*>(&answer->fields),
                                sizeof(answer->fields));
  return proof == offer.proof() ? session : nullptr;
}

uint64_t SharedSession::Attach(const Descriptor& file, Clock::time_point deadline) {
  const std::optional<Answer> answer = Ask({.kind = SessionRequest::kAttach}, file, deadline);
  return answer ? answer->fields.number : 0;
}

void SharedSession::Detach(uint64_t region) {
  const SessionRequest request{.kind = SessionRequest::kDetach, .region = region};
  // The socket holds only a few hundred requests, and the server must not keep a region for good.
  while (!is_broken_ &&
         !transport::SendWithFile(socket_, &request, sizeof(request), Descriptor())) {
    pollfd room{.fd = socket_.get(), .events = POLLOUT};
    if (errno != EAGAIN || !transport::PollUntil({&room, 1}, Clock::now() + kLongestWait)) {
      is_broken_ = true;
    }
  }
}

std::optional<transport::RingPipe> SharedSession::OpenStream(Clock::time_point deadline) {
  using transport::RingPipe;
  std::optional<transport::SharedFile> rings = transport::CreateSharedFile(RingPipe::kFileBytes);
  if (!rings) return std::nullopt;
  std::optional<Answer> answer = Ask({.kind = SessionRequest::kStream}, rings->file, deadline);
  if (!answer || answer->file.get() < 0) return std::nullopt;
  return RingPipe(RingPipe::End::kClient, std::move(rings->bytes), std::move(answer->file),
                  wire::kMaxMessageBytes);
}

void SharedSession::CheckSocket() {
  pollfd hangup{.fd = socket_.get(), .events = POLLRDHUP};
  if (poll(&hangup, 1, 0) > 0) is_broken_ = true;
}

std::optional<SharedSession::Answer> SharedSession::Ask(const SessionRequest& request,
                                                        const Descriptor& file,
                                                        Clock::time_point deadline) {
  deadline = std::min(deadline, Clock::now() + kLongestWait);
  const std::unique_lock lock(mutex_, deadline);
  if (!lock || is_broken_) return std::nullopt;
  if (const auto kind = unanswered_) {
    // A server that is still silent gets no more of this client's time.
    const std::optional<Answer> late = AwaitAnswer(Clock::now());
    if (!late) return std::nullopt;
    if (kind == SessionRequest::kAttach) Detach(late->fields.number);
  }
  if (!transport::SendWithFile(socket_, &request, sizeof(request), file)) {
    CheckSocket();
    return std::nullopt;
  }
  unanswered_ = request.kind;
  return AwaitAnswer(deadline);
}

std::optional<SharedSession::Answer> SharedSession::AwaitAnswer(Clock::time_point deadline) {
  pollfd input{.fd = socket_.get(), .events = POLLIN};
  if (!transport::PollUntil({&input, 1}, deadline)) return std::nullopt;
  Answer answer;
  constexpr ssize_t kSize = sizeof(answer.fields);
  if (transport::ReceiveWithFile(socket_, &answer.fields, kSize, answer.file) != kSize) {
    is_broken_ = true;
    return std::nullopt;
  }
  unanswered_.reset();
  return answer;
}

}  // namespace opkiln::inline client
