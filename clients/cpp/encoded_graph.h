// What the copies of a Graph share.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "opkiln/graph.h"
#include "opkiln/v1/kiln.pb.h"

namespace opkiln::inline client {

// Thread-safe.
class Graph::Encoded {
 public:
  // By the weight's index.
  using Uploads = std::map<int, Tensor>;

  // The weights that hold bytes in `message`, and `more`, go wherever suits their size.
  explicit Encoded(v1::Graph message, Uploads more = {});

  const v1::Graph& message() const { return message_; }
  // The weights that are too large for the message, which only describes them.
  const Uploads& uploads() const { return uploads_; }

  // Its first operators, as "Sub.Abs". Graphs with the same ones tend to share their kernels.
  const std::string& route() const { return route_; }

  // Empty until a server has told it. Every server gives the same.
  std::string hash() const {
    const std::scoped_lock lock(mutex_);
    return hash_;
  }
  void set_hash(std::string hash) {
    const std::scoped_lock lock(mutex_);
    hash_ = std::move(hash);
  }

 private:
  v1::Graph message_;
  Uploads uploads_;
  std::string route_;
  mutable std::mutex mutex_;
  std::string hash_;
};

}  // namespace opkiln::inline client
