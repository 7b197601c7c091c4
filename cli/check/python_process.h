// A child Python that runs opkiln/_check.py.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/tensor/buffer.h"

namespace opkiln::cli::check {

// A message in either direction is a line of text, and then the raw elements of the tensors that it
// describes. What the user's code prints goes to standard error.
class PythonProcess {
 public:
  // An empty `python` means the first that has the client: python3, or the checkout's .venv.
  static absl::StatusOr<std::unique_ptr<PythonProcess>> Start(const std::string& python);
  PythonProcess(const PythonProcess&) = delete;
  PythonProcess& operator=(const PythonProcess&) = delete;
  ~PythonProcess();

  // Limits each later wait for an answer. 0 means no limit.
  void SetTimeout(std::chrono::nanoseconds timeout) const;

  // Returns the answer's line. After an error of this or of Read, the process is of no more use.
  absl::StatusOr<std::string> Exchange(const std::string& line, absl::Span<const Buffer> elements);

  // Fills `elements` with the next bytes of the answer.
  absl::Status Read(const Buffer& elements);

 private:
  PythonProcess(pid_t process, int socket) : process_(process), socket_(socket) {}

  // Null if that Python cannot be run, or lacks the client.
  static std::unique_ptr<PythonProcess> Spawn(const std::string& python);
  void Send(absl::string_view bytes) const;
  absl::StatusOr<size_t> Receive(absl::Span<char> bytes) const;
  absl::StatusOr<std::string> ReadLine();

  const pid_t process_;
  const int socket_;
  // What came after the last line in the same block.
  std::string unread_;
};

}  // namespace opkiln::cli::check
