// How far a stream's calls may run ahead behind a proxy. tests/deploy has the real one.
#include "clients/cpp/backlog.h"

#include "gtest/gtest.h"
#include "kernels/tensor/byte_size.h"

namespace opkiln {
namespace {

bool Admit(Backlog& backlog, CallId id, int64_t mebibytes) {
  return backlog.Admit(id, [&] { return mebibytes * kMiB; });
}

TEST(Backlog, CallsGoOneAtATimeUntilThePathIsKnownAndFreelyWithoutAProxy) {
  ProxyBuffer buffer;
  Backlog backlog(buffer);
  EXPECT_TRUE(Admit(backlog, 1, 1000));
  EXPECT_FALSE(Admit(backlog, 2, 0));
  buffer.SetCapacity(std::nullopt);
  EXPECT_TRUE(Admit(backlog, 2, 1000));
}

TEST(Backlog, StreamsShareTheBufferButEachMayAlwaysSendOneCall) {
  ProxyBuffer buffer;
  buffer.SetCapacity(10 * kMiB);
  Backlog other(buffer);
  {
    Backlog first(buffer);
    EXPECT_TRUE(Admit(first, 1, 1000));
    EXPECT_TRUE(Admit(first, 2, 6));
    EXPECT_TRUE(Admit(other, 1, 1000));
    EXPECT_FALSE(Admit(other, 2, 6));
    first.OnAnswered(2, /*succeeded=*/true);
    EXPECT_TRUE(Admit(first, 3, 6));
  }
  EXPECT_TRUE(Admit(other, 2, 6));
}

TEST(Backlog, FailedCallKeepsItsRoomUntilALaterOneShowsThatItsInputsAreGone) {
  ProxyBuffer buffer;
  buffer.SetCapacity(10 * kMiB);
  Backlog backlog(buffer);
  for (CallId id = 1; id <= 3; ++id) EXPECT_TRUE(Admit(backlog, id, id == 2 ? 6 : 1));
  backlog.OnAnswered(2, /*succeeded=*/false);
  // The header of this one may have overtaken the inputs of the failed one.
  backlog.OnAnswered(3, /*succeeded=*/true);
  EXPECT_FALSE(Admit(backlog, 4, 6));
  EXPECT_TRUE(Admit(backlog, 5, 1));
  backlog.OnAnswered(5, /*succeeded=*/true);
  EXPECT_TRUE(Admit(backlog, 6, 9));
}

}  // namespace
}  // namespace opkiln
