#include "cli/plugin/compiler.h"

#include <fcntl.h>

#include <cstdlib>
#include <iostream>

#include "absl/strings/str_split.h"
#include "cli/common/io/files.h"
#include "cli/plugin/diagnostics.h"
#include "cli/plugin/headers.h"
#include "kernels/tensor/status.h"
#include "service/plugin/child.h"
#include "service/plugin/package.h"
#include "transport/descriptor.h"

namespace opkiln::cli {
namespace {

namespace fs = std::filesystem;
using Arguments = std::vector<std::string>;

void AddWords(absl::string_view words, Arguments& arguments) {
  for (const absl::string_view word : absl::StrSplit(words, ' ', absl::SkipWhitespace()))
    arguments.emplace_back(word);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Compiler>> Compiler::Create(Arguments preprocessor_flags) {
  std::error_code error;
  std::string folder = fs::temp_directory_path(error) / "opkiln-XXXXXX";
  if (error || mkdtemp(folder.data()) == nullptr) {
    return absl::ErrnoToStatus(error ? error.value() : errno, "cannot create a temporary folder");
  }
  std::unique_ptr<Compiler> compiler(new Compiler(folder, std::move(preprocessor_flags)));
  for (const Header& header : AscendCHeaders()) {
    const fs::path path = compiler->folder_ / "include" / std::string(header.path);
    RETURN_IF_ERROR(MakeFolder(path.parent_path()));
    RETURN_IF_ERROR(WriteText(path, std::string(header.text)));
  }
  // Its messages are read, so they must be in English, with plain quotes.
  setenv("LC_ALL", "C", 1);
  return compiler;
}

Compiler::~Compiler() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

absl::Status Compiler::Run(const Unit& unit, const Arguments& arguments) const {
  Arguments command;
  AddWords(absl::NullSafeStringView(std::getenv("CXX")), command);
  if (command.empty()) command = {"c++"};
  // The debug information gives the lines of pointers and crashes.
  AddWords("-std=gnu++20 -g1 -fPIC -fvisibility=hidden -Wno-narrowing", command);
  // Host code runs once for a shape, and unoptimised it crashes at its own line.
  command.emplace_back(unit.is_kernel ? "-O1" : "-O0");
  command.insert(command.end(), arguments.begin(), arguments.end());
  const std::string log = folder_ / "messages";
  const Descriptor output(open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  const absl::StatusOr<pid_t> child = plugin::StartChild(
      {.program = command.front(), .arguments = command, .output = output.get()});
  if (!child.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat(child.status().message(), "; install g++, or name a C++ compiler in CXX"));
  }
  const bool succeeded = plugin::AwaitChild(*child).succeeded();
  ASSIGN_OR_RETURN(const std::string messages, plugin::ReadWholeFile(log));
  if (succeeded) {
    std::cerr << messages;
    return absl::OkStatus();
  }
  if (const std::string missing = MissingNames(messages); !missing.empty())
    return InvalidArgument(missing);
  std::cerr << FirstErrors(messages);
  return InvalidArgument(Quote(unit.path), " does not compile; see the messages above");
}

absl::StatusOr<std::string> Compiler::Compile(const Unit& unit) const {
  // These files have names that no kernel would include by accident.
  const std::string wrapped = folder_ / "opkiln-wrapped.cpp";
  const std::string preprocessed = folder_ / "opkiln-wrapped.ii";
  const std::string object = folder_ / "opkiln-wrapped.o";
  std::string library = folder_ / (unit.is_kernel ? "opkiln-kernel.so" : "opkiln-host.so");
  RETURN_IF_ERROR(WriteText(wrapped, unit.text));
  // The bundled headers come first, so that they win even if -I names the vendor's folder.
  Arguments preprocess{"-E",
                       wrapped,
                       "-o",
                       preprocessed,
                       "-U_FORTIFY_SOURCE",
                       "-I",
                       folder_ / "include",
                       "-iquote",
                       fs::path(unit.path).parent_path() / "."};
  preprocess.insert(preprocess.end(), preprocessor_flags_.begin(), preprocessor_flags_.end());
  RETURN_IF_ERROR(Run(unit, preprocess));
  if (unit.rewrite) {
    ASSIGN_OR_RETURN(std::string text, plugin::ReadWholeFile(preprocessed));
    RETURN_IF_ERROR(WriteText(preprocessed, unit.rewrite(std::move(text))));
  }
  // Linking is a step of its own, so that it leaves out the sanitizers' runtimes. It drops the host
  // code that the entry does not reach. Any other missing symbol fails now.
  Arguments compile{"-c", preprocessed, "-o", object, "-ffunction-sections"};
  Arguments link{object, "-shared", "-o", library, "-Wl,--gc-sections,--as-needed,-z,defs"};
  // The library's hooks must win over those of a sanitizer in the process that loads it.
  link.emplace_back("-Wl,-Bsymbolic-functions");
  if (unit.is_kernel) {
    AddWords(KernelCompileFlags(), compile);
    AddWords(KernelLinkFlags(), link);
  }
  RETURN_IF_ERROR(Run(unit, compile));
  RETURN_IF_ERROR(Run(unit, link));
  return library;
}

}  // namespace opkiln::cli
