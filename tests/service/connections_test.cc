#include "service/http/connections.h"

#include <sys/socket.h>

#include <array>

#include "kernels/tensor/byte_size.h"
#include "tests/support/matchers.h"
#include "transport/descriptor.h"

namespace opkiln::test {
namespace {

using http::Connections;

// A connection, with both of its ends.
class Accepted {
 public:
  explicit Accepted(Connections& all) : Accepted(all, NewPair()) {}

  Connections::Connection* operator->() { return &connection_; }
  bool is_cut_off() const {
    char byte = 0;
    return recv(client_.get(), &byte, 1, MSG_DONTWAIT) == 0;
  }

 private:
  Accepted(Connections& all, std::array<int, 2> ends)
      : client_(ends[0]), server_(ends[1]), connection_(all, ends[1]) {}

  static std::array<int, 2> NewPair() {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    return ends;
  }

  const Descriptor client_;
  const Descriptor server_;
  Connections::Connection connection_;
};

TEST(HttpConnections, NewOneTakesThePlaceOfTheQuietestThatWaitsForItsClient) {
  Connections all({.connections = 3});
  Accepted served(all);
  served->AwaitServer();
  Accepted lively(all);
  const Accepted quiet(all);
  lively->AwaitClient();
  const Accepted late(all);
  EXPECT_TRUE(quiet.is_cut_off());
  EXPECT_FALSE(served.is_cut_off() || lively.is_cut_off() || late.is_cut_off());
}

TEST(HttpConnections, BodyIsRefusedWhileTheOthersAreStillInTime) {
  Connections all({.connections = 9, .bytes = 8 * kMiB, .patience = std::chrono::hours(1)});
  Accepted first(all);
  Accepted second(all);
  ASSERT_THAT(first->Hold(7 * kMiB), IsOk());
  EXPECT_THAT(second->Hold(kMiB), Fails(absl::StatusCode::kResourceExhausted, "retry"));
  EXPECT_THAT(second->Hold(100 * kKiB), IsOk());
  EXPECT_FALSE(first.is_cut_off());
  ASSERT_THAT(first->Hold(0), IsOk());
  EXPECT_THAT(second->Hold(7 * kMiB), IsOk());
  EXPECT_THAT(second->Hold(8 * kMiB), Fails(absl::StatusCode::kResourceExhausted, "cannot help"));
}

TEST(HttpConnections, SlowBodyIsCutOffForANewOneButOneThatIsBeingServedIsNot) {
  Connections all({.connections = 9, .bytes = 4 * kMiB});
  Accepted served(all);
  const Accepted idle(all);
  Accepted slow(all);
  Accepted late(all);
  ASSERT_THAT(served->Hold(kMiB), IsOk());
  served->AwaitServer();
  ASSERT_THAT(slow->Hold(2 * kMiB), IsOk());
  EXPECT_THAT(late->Hold(2 * kMiB), IsOk());
  EXPECT_TRUE(slow.is_cut_off());
  EXPECT_FALSE(served.is_cut_off() || idle.is_cut_off());
}

}  // namespace
}  // namespace opkiln::test
