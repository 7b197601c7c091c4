#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace opkiln::cli {

// The compiler in CXX, or else c++, with opkiln's headers in a temporary folder of its own.
class Compiler {
 public:
  struct Unit {
    // The user's file, whose folder has its headers.
    std::string path;
    // That file with what opkiln puts around it.
    std::string text;
    bool is_kernel = false;
    // If set, it changes the preprocessed text.
    std::function<std::string(std::string)> rewrite;
  };

  // `preprocessor_flags` are -I and -D, each with its value.
  static absl::StatusOr<std::unique_ptr<Compiler>> Create(
      std::vector<std::string> preprocessor_flags);
  ~Compiler();

  // Gives the path of a shared library, which lasts until the next call. Warnings, and errors other
  // than missing names, go to standard error.
  absl::StatusOr<std::string> Compile(const Unit& unit) const;

 private:
  Compiler(std::filesystem::path folder, std::vector<std::string> flags)
      : folder_(std::move(folder)), preprocessor_flags_(std::move(flags)) {}

  absl::Status Run(const Unit& unit, const std::vector<std::string>& arguments) const;

  const std::filesystem::path folder_;
  const std::vector<std::string> preprocessor_flags_;
};

}  // namespace opkiln::cli
