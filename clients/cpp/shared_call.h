// The tensors of one call that travel through shared memory.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "clients/cpp/input_chunker.h"
#include "clients/cpp/shared_heap.h"
#include "opkiln/call.h"
#include "opkiln/v1/kiln.pb.h"

namespace opkiln::inline client {

// A large tensor that is not in the heap is *staged*: it is copied to or from a region that is. One
// for which no region can be had is left to travel in chunks.
class SharedCall {
 public:
  SharedCall(std::shared_ptr<SharedHeap> heap, Clock::time_point deadline)
      : heap_(std::move(heap)), deadline_(deadline) {}
  SharedCall(SharedCall&&) = default;
  // Unless the server has ended the call, it may still write. So this retires the destinations, and
  // withdraws those that are the caller's.
  ~SharedCall();

  // Adds places to a call's first message, and tells `chunker` of the inputs that need no copy.
  void Open(const Call& call, v1::StreamRequest& message, InputChunker& chunker);
  // Copies the next bytes of an input and says so in `message`, unless that input is not staged.
  bool Stage(uint32_t input, int64_t offset, const Buffer& bytes, v1::StreamRequest& message);

  // Room for an output that its caller has given none.
  absl::StatusOr<Tensor> Allocate(TensorDesc desc) const;
  // Answers the server with a destination for each of these outputs that can have one.
  void AddDestinations(const std::vector<Tensor>& outputs, v1::StreamRequest& message);
  // The server has written this output to its destination. Fails if it has none.
  absl::Status TakeOutput(size_t index, const Buffer& data) const;
  // The server has ended the call, and will write no more.
  void NoteEnded() { destinations_.clear(); }

 private:
  bool Find(const Tensor& tensor, v1::Tensor& message) const;

  std::shared_ptr<SharedHeap> heap_;
  Clock::time_point deadline_;
  absl::flat_hash_map<uint32_t, Buffer> staged_inputs_;
  std::vector<Buffer> callers_buffers_;
  // By output. Each stays here until the call's end, even if a later one has taken its place.
  std::multimap<size_t, Buffer> destinations_;
};

}  // namespace opkiln::inline client
