// Any bytes give a whole tensor or an error.
#include <array>

#include "absl/strings/str_cat.h"
#include "cli/common/tensors/npy.h"
#include "cli/common/tensors/npy_header.h"
#include "tests/fuzz/bytes.h"

namespace opkiln::test {
namespace {

// A file whose header is nearly right, which mutation alone would seldom reach.
std::string PlausibleFile(Bytes& input) {
  constexpr std::array kOrders{"<", ">", "|", "="};
  constexpr std::array kTypes{"f2", "f4", "f8", "i1", "u2", "i4", "u8", "b1", "V2", "c8"};
  constexpr std::array<int64_t, 8> kSizes{1, 2, 3, 5, 33, 0, -1, INT64_MAX};
  std::string header = absl::StrCat("{'descr': '", input.OneOf(kOrders));
  absl::StrAppend(&header, input.OneOf(kTypes), "', 'fortran_order': ");
  absl::StrAppend(&header, input.Coin() ? "True" : "False", ", 'shape': (");
  for (size_t rank = input.Below(10); rank > 0; --rank) {
    absl::StrAppend(&header, input.OneOf(kSizes), ",");
  }
  header += ")}\n";
  const absl::StatusOr<cli::NpyHeader> parsed = cli::ParseNpyHeader(header);
  const int64_t bytes = parsed.ok() ? std::min<int64_t>(parsed->desc.bytes(), 1 << 16) : 0;
  const std::string version_and_length{1, 0, static_cast<char>(header.size()), 0};
  return absl::StrCat("\x93NUMPY", version_and_length, header, std::string(bytes, '\1'));
}

void Read(Bytes input) {
  const size_t form = input.Below(3);
  if (form == 0) {
    const absl::StatusOr<cli::NpyHeader> header = cli::ParseNpyHeader(input.Rest());
    if (!header.ok()) return;
    const auto again = cli::ParseNpyHeader(cli::FormatNpyHeader(header->desc));
    Require(again.ok() && again->desc == header->desc);
    return;
  }
  const absl::StatusOr<Tensor> tensor =
      cli::ParseNpy(Buffer::FromString(form == 1 ? input.Rest() : PlausibleFile(input)));
  Require(tensor.ok() ? tensor->data.size() == tensor->desc.bytes()
                      : !tensor.status().message().empty());
}

}  // namespace
}  // namespace opkiln::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  opkiln::test::Read({data, size});
  return 0;
}
