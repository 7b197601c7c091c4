#include "service/net/listener.h"

#include <future>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace opkiln {
namespace {

constexpr int kDescriptors = 1024;

Descriptor ConnectTo(const std::string& address) {
  SocketAddress target = ListenAddress::Resolve(address).value().sockets.front();
  Descriptor connection(socket(target.family(), SOCK_STREAM, 0));
  EXPECT_EQ(connect(connection.get(), target.get(), target.size), 0);
  return connection;
}

std::string ReadFrom(const Descriptor& connection) {
  std::string text(100, '\0');
  text.resize(std::max<ssize_t>(read(connection.get(), text.data(), text.size()), 0));
  return text;
}

bool EndsLine(absl::string_view bytes) { return !bytes.empty() && bytes.back() == '\n'; }

TEST(Listener, HandsOverAConnectionWithItsFirstBytesUnread) {
  std::promise<int> adopted;
  Listener listener(kDescriptors, std::chrono::hours(1), Log());
  const Descriptor client =
      ConnectTo(listener
                    .Listen(ListenAddress::Resolve("127.0.0.1:0").value(),
                            {EndsLine, [&](int socket, int) { adopted.set_value(socket); }})
                    .value());
  std::future<int> server_end = adopted.get_future();
  ASSERT_EQ(write(client.get(), "hel", 3), 3);
  EXPECT_EQ(server_end.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  ASSERT_EQ(write(client.get(), "lo\n", 3), 3);
  EXPECT_EQ(ReadFrom(Descriptor(server_end.get())), "hello\n");
}

TEST(Listener, DropsAConnectionThatNeverSpeaks) {
  Listener listener(kDescriptors, std::chrono::milliseconds(10), Log());
  const Descriptor client = ConnectTo(listener
                                          .Listen(ListenAddress::Resolve("127.0.0.1:0").value(),
                                                  {EndsLine, [](int, int) { ADD_FAILURE(); }})
                                          .value());
  EXPECT_EQ(ReadFrom(client), "");
}

TEST(ListenAddress, IsLocalOnlyIfNoOtherHostCanReachIt) {
  for (const char* text : {"127.0.0.1:1", "127.9.8.7:1", "localhost:1", "[::1]:1", "unix:/a"}) {
    EXPECT_TRUE(ListenAddress::Resolve(text).value().IsLocal()) << text;
  }
  for (const char* text :
       {"0.0.0.0:1", "0:1", "[::]:1", "[0::0]:1", "192.0.2.1:1", "128.0.0.1:1"}) {
    EXPECT_FALSE(ListenAddress::Resolve(text).value().IsLocal()) << text;
  }
}

}  // namespace
}  // namespace opkiln
