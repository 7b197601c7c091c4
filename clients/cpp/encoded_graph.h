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
  // Weights to upload, by their index in the graph.
  using Uploads = std::map<int, Tensor>;

  // Of the weights in `message` and in `more`, small ones go in the message, and large ones become
  // uploads.
  explicit Encoded(v1::Graph message, Uploads more = {});

  const v1::Graph& message() const { return message_; }
  // The weights that are too large for the message, which only describes them.
  const Uploads& uploads() const { return uploads_; }

  // Its first operators, as "Sub.Abs". Graphs with the same ones tend to share their kernels.
  const std::string& route() const { return route_; }

  // The hash is empty until a server has reported it. Every server computes the same one.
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
