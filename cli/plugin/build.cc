#include "cli/plugin/build.h"

#include <cstdlib>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_split.h"
#include "cli/common/io/files.h"
#include "cli/plugin/headers.h"
#include "cli/plugin/source.h"
#include "kernels/tensor/status.h"
#include "kernels/tensor/text_file.h"
#include "service/plugin/child.h"
#include "service/plugin/package.h"

namespace opkiln::cli {
namespace {

namespace fs = std::filesystem;
using Arguments = std::vector<std::string>;

absl::Status MakeFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error) return absl::OkStatus();
  return absl::ErrnoToStatus(error.value(), "cannot create " + Quote(folder.string()));
}

absl::StatusOr<fs::path> MakeScratchFolder() {
  std::error_code error;
  std::string path = fs::temp_directory_path(error) / "opkiln-XXXXXX";
  if (!error && mkdtemp(path.data()) != nullptr) return path;
  return absl::ErrnoToStatus(error ? error.value() : errno, "cannot create a temporary folder");
}

absl::Status WriteHeaders(const fs::path& folder) {
  for (const Header& header : AscendCHeaders()) {
    const fs::path path = folder / std::string(header.path);
    RETURN_IF_ERROR(MakeFolder(path.parent_path()));
    RETURN_IF_ERROR(WriteText(path, std::string(header.text)));
  }
  return absl::OkStatus();
}

absl::Status RunCompiler(const BuildOptions& options, const Arguments& arguments) {
  const char* const chosen = std::getenv("CXX");
  Arguments command = absl::StrSplit(chosen != nullptr ? chosen : "", ' ', absl::SkipWhitespace());
  if (command.empty()) command = {"c++"};
  // Kernels pun types and narrow in braces, and a fused multiply-add would vary by host.
  command.insert(command.end(), {"-std=gnu++17", "-O1", "-fPIC", "-fvisibility=hidden", "-fwrapv",
                                 "-fno-strict-aliasing", "-ffp-contract=off", "-Wno-narrowing"});
  command.insert(command.end(), arguments.begin(), arguments.end());
  const absl::StatusOr<plugin::Ending> ending =
      plugin::RunChild({command.front(), command}, [] { return false; });
  if (!ending.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat(ending.status().message(), "; install g++, or name a C++ compiler in CXX"));
  }
  if (ending->succeeded()) return absl::OkStatus();
  return InvalidArgument(Quote(options.kernel_path), " does not compile; see the messages above");
}

absl::StatusOr<std::string> Compile(const BuildOptions& options, const fs::path& scratch,
                                    const std::string& source) {
  // These files have names that no kernel would include by accident.
  const std::string wrapped = scratch / "opkiln-wrapped.cpp";
  const std::string preprocessed = scratch / "opkiln-wrapped.ii";
  const std::string library = scratch / "opkiln-wrapped.so";
  RETURN_IF_ERROR(WriteText(wrapped, source));
  // The bundled headers come first, so that they win even if -I names the vendor's folder.
  Arguments preprocess{"-E",      wrapped,
                       "-o",      preprocessed,
                       "-I",      scratch / "include",
                       "-iquote", fs::path(options.kernel_path).parent_path() / "."};
  preprocess.insert(preprocess.end(), options.preprocessor_flags.begin(),
                    options.preprocessor_flags.end());
  RETURN_IF_ERROR(RunCompiler(options, preprocess));
  ASSIGN_OR_RETURN(std::string text, plugin::ReadWholeFile(preprocessed));
  RETURN_IF_ERROR(WriteText(preprocessed, WithoutLaunches(std::move(text))));
  // Host code that the entry does not reach is dropped. Any other missing symbol fails now.
  RETURN_IF_ERROR(
      RunCompiler(options, {preprocessed, "-shared", "-o", library, "-ffunction-sections",
                            "-Wl,--gc-sections,--as-needed,-z,defs"}));
  return plugin::ReadWholeFile(library);
}

}  // namespace

absl::StatusOr<std::string> BuildPlugin(const BuildOptions& options) {
  SourceFile kernel{options.kernel_path};
  plugin::Package package;
  ASSIGN_OR_RETURN(kernel.text, ReadTextFile(kernel.path));
  ASSIGN_OR_RETURN(package.spec, ReadTextFile(options.spec_path));
  const absl::StatusOr<plugin::Spec> spec = plugin::Spec::Parse(package.spec);
  if (!spec.ok()) return WithContext(Quote(options.spec_path), spec.status());

  ASSIGN_OR_RETURN(const fs::path scratch, MakeScratchFolder());
  const absl::Cleanup remove_scratch = [&scratch] {
    std::error_code ignored;
    fs::remove_all(scratch, ignored);
  };
  RETURN_IF_ERROR(WriteHeaders(scratch / "include"));
  for (size_t variant = 0; variant < spec->variants(); ++variant) {
    ASSIGN_OR_RETURN(
        package.libraries.emplace_back(),
        Compile(options, scratch, WrapKernel(kernel, *spec, options.spec_path, variant)));
  }
  RETURN_IF_ERROR(MakeFolder(options.folder));
  std::string path = fs::path(options.folder) / (spec->name + plugin::kExtension);
  RETURN_IF_ERROR(WriteText(path, package.Serialize()));
  return path;
}

}  // namespace opkiln::cli
