#include "cli/plugin/build.h"

#include <filesystem>

#include "absl/strings/match.h"
#include "cli/common/io/files.h"
#include "cli/plugin/compiler.h"
#include "cli/plugin/host_code.h"
#include "cli/plugin/preprocessed.h"
#include "cli/plugin/source.h"
#include "kernels/tensor/status.h"
#include "kernels/tensor/text_file.h"
#include "service/host/json_reader.h"
#include "service/plugin/package.h"

namespace opkiln::cli {
namespace {

using json_reader::Json;

// Keys may have any letter case.
Json& Member(Json& object, const std::string& key) {
  for (auto member = object.begin(); member != object.end(); ++member) {
    if (absl::EqualsIgnoreCase(member.key(), key)) return member.value();
  }
  return object[key];
}

// The spec as the plugin holds it, with what the flags say.
absl::StatusOr<std::string> WithOptions(const std::string& text, const BuildOptions& options,
                                        const SourceFile& kernel) {
  ASSIGN_OR_RETURN(Json spec, json_reader::ParseJson(text));
  if (!spec.is_object()) return text;
  if (!options.host_path.empty() && Member(spec, "entry").is_null()) {
    Member(spec, "entry") = GuessEntry(kernel.text, json_reader::TextOf(Member(spec, "name")));
  }
  if (!options.host_path.empty()) Member(spec, "host_code") = true;
  if (options.lacks_auto_sync) Member(spec, "auto_sync") = false;
  for (const std::string& kind : options.allowed) {
    Json& allowed = Member(spec, "allow");
    if (!allowed.is_null() && !allowed.is_array()) allowed = Json::array({allowed});
    allowed.push_back(kind);
  }
  return spec.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

absl::StatusOr<std::string> BuildPlugin(const BuildOptions& options) {
  SourceFile kernel{options.kernel_path};
  ASSIGN_OR_RETURN(kernel.text, ReadTextFile(kernel.path));
  ASSIGN_OR_RETURN(const auto compiler, Compiler::Create(options.preprocessor_flags));
  BuiltHostCode host;
  if (!options.host_path.empty()) {
    ASSIGN_OR_RETURN(host, BuildHostCode(*compiler, options.host_path));
  }
  const std::string& spec_path = options.spec_path.empty() ? options.host_path : options.spec_path;
  if (options.spec_path.empty() && host.spec.empty()) {
    return InvalidArgument(Quote(spec_path), " registers no OpDef with OP_ADD, so give --spec too");
  }
  ASSIGN_OR_RETURN(const std::string given,
                   options.spec_path.empty() ? host.spec : ReadTextFile(spec_path));
  const absl::StatusOr<std::string> text = WithOptions(given, options, kernel);
  const absl::StatusOr<plugin::Spec> spec = text.ok() ? plugin::Spec::Parse(*text) : text.status();
  if (!spec.ok()) return WithContext(Quote(spec_path), spec.status());
  if (spec->has_host_code && options.host_path.empty())
    return InvalidArgument(Quote(spec_path), " needs --host");

  plugin::Package package{*text};
  const auto rewrite = [&](std::string preprocessed) {
    return ForHostCompiler(std::move(preprocessed), spec->entry);
  };
  for (size_t variant = 0; variant < spec->variants(); ++variant) {
    const std::string wrapped =
        WrapKernel(kernel, *spec, spec_path, host.tiling_declarations, variant);
    ASSIGN_OR_RETURN(const std::string library,
                     compiler->Compile({kernel.path, wrapped, true, rewrite}));
    ASSIGN_OR_RETURN(package.libraries.emplace_back(), plugin::ReadWholeFile(library));
  }
  if (spec->has_host_code) package.libraries.push_back(std::move(host.library));
  RETURN_IF_ERROR(MakeFolder(options.folder));
  std::string path = std::filesystem::path(options.folder) / (spec->name + plugin::kExtension);
  RETURN_IF_ERROR(WriteText(path, package.Serialize()));
  return path;
}

}  // namespace opkiln::cli
