#include "service/rpc/blocking_handler.h"

#include <system_error>

#include "service/device/rejection.h"
#include "service/host/scheduling.h"

namespace opkiln::rpc {
namespace {

constexpr int kMostThreads = 512;

}  // namespace

void BlockingHandler::OnMessage(grpc::ByteBuffer& message) {
  unread_.Swap(&message);
  info().is_cancelled = [this] { return is_cancelled(); };
  Await(on_served_);
  const auto serve = [this] {
    MarkThreadBulk("rpc");
    status_ = body_(*this);
    endpoint().poller.loop().Post([this] { on_served_(true); });
  };
  const int others = endpoint().open.blocking++;
  try {
    if (others < kMostThreads) thread_ = std::thread(serve);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): refused below.
  }
  if (thread_.joinable()) return;
  status_ = Reject(Rejection::kTooManyCalls,
                   absl::StrCat("no thread is free, with ", others, " RPCs of this kind open"));
  on_served_(true);
}

void BlockingHandler::OnServed() {
  if (thread_.joinable()) thread_.join();
  --endpoint().open.blocking;
  if (!status_.ok()) {
    Refuse(status_);
  } else if (last_) {
    FinishWith(*last_);
  } else {
    Finish(status_);
  }
}

absl::StatusOr<bool> BlockingHandler::ReadMessage(google::protobuf::MessageLite& message) {
  if (!unread_.Valid()) {
    stream().Read(&unread_, &on_moved_);
    if (!AwaitMove()) return false;
    RETURN_IF_ERROR(CheckMessage(unread_));
  }
  RETURN_IF_ERROR(wire::Parse(unread_, message));
  return true;
}

bool BlockingHandler::Write(const google::protobuf::MessageLite& message) {
  stream().Write(Serialize(message), &on_moved_);
  return AwaitMove();
}

bool BlockingHandler::AwaitMove() {
  move_ended_.acquire();
  return moved_;
}

}  // namespace opkiln::rpc
