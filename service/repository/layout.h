// Which files of a folder are which models.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace opkiln {

// For each version, its file or why it has none: NOT_FOUND if its folder has no model.
using VersionFiles = std::map<int64_t, absl::StatusOr<std::filesystem::path>>;

// Finds these, each also with .kiln:
//
//   NAME.onnx                            version 1
//   NAME/model.onnx                      version 1
//   NAME/VERSION/model.onnx              Triton's layout
//   NAME/VERSION/model.onnx/model.onnx   Triton's, for a model of several files
//
// A version's folder may give its model another name if it has only one. A saved graph stands for
// the ONNX model beside it, which it was likely saved from. A model whose folder cannot be listed
// has a failure in place of its versions. Names are printable ASCII, with escapes if need be.
absl::StatusOr<std::map<std::string, absl::StatusOr<VersionFiles>>> FindModels(
    const std::filesystem::path& folder);

// For messages.
inline constexpr const char* kLayouts = "NAME.onnx, NAME.kiln or NAME/VERSION/model.onnx";

bool IsOnnxFile(const std::filesystem::path& path);

}  // namespace opkiln
