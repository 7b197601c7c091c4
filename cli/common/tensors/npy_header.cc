#include "cli/common/tensors/npy_header.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "cli/common/tensors/scanner.h"

namespace opkiln::cli {
namespace {

// NumPy's code for a dtype, without the byte order.
std::string TypeCode(DType dtype) {
  if (dtype == DType::kBool) return "b1";
  // NumPy has no bfloat16, so ml_dtypes saves it as two opaque bytes.
  if (dtype == DType::kBfloat16) return "V2";
  const char* integer = IsSignedInt(dtype) ? "i" : "u";
  return absl::StrCat(IsFloat(dtype) ? "f" : integer, SizeOf(dtype));
}

absl::string_view DescribeUnsupported(absl::string_view code) {
  switch (code.empty() ? '\0' : code.front()) {
    case 'O':
      return "pickled Python objects";
    case 'c':
      return "complex numbers";
    case 'S':
    case 'U':
      return "strings";
    case 'M':
    case 'm':
      return "dates or time spans";
    case 'f':
      return "floats of an unsupported width";
    case 'V':
      return "opaque elements other than bfloat16's";
    default:
      return "elements of an unknown type";
  }
}

absl::Status Malformed(const absl::Status& status) {
  return WithContext("its header is malformed", status);
}

absl::StatusOr<absl::string_view> ReadString(Scanner& in) {
  in.Take("u");  // Python 2's mark of Unicode.
  for (const char* quote : {"'", "\""}) {
    if (!in.Take(quote)) continue;
    const absl::string_view text = in.TakeUntil(quote);
    if (in.Take(quote)) return text;
  }
  return Malformed(in.Expected("a string"));
}

absl::Status ReadDescr(Scanner& in, NpyHeader& header) {
  if (in.Take("[")) {
    return InvalidArgument("it holds a structured array; save each field as an array of its own");
  }
  ASSIGN_OR_RETURN(const absl::string_view descr, ReadString(in));
  const size_t order_marks = descr.find_first_of("<>|=") == 0 ? 1 : 0;
  const absl::string_view code = descr.substr(order_marks);
  for (DType dtype : kAllDTypes.List()) {
    if (TypeCode(dtype) != code) continue;
    header.desc.dtype = dtype;
    header.big_endian = descr.front() == '>';
    return absl::OkStatus();
  }
  return InvalidArgument("it holds ", DescribeUnsupported(code), " (", Quote(descr),
                         "); the dtypes are ", kAllDTypes.ToString());
}

absl::Status ReadOrder(Scanner& in, NpyHeader& header) {
  header.fortran_order = in.Take("True");
  if (header.fortran_order || in.Take("False")) return absl::OkStatus();
  return Malformed(in.Expected("True or False"));
}

absl::Status ReadShape(Scanner& in, NpyHeader& header) {
  if (!in.Take("(")) return Malformed(in.Expected("a tuple"));
  for (bool separated = true; !in.Take(")"); separated = in.Take(",")) {
    if (!separated) return Malformed(in.Expected("a comma or )"));
    const absl::string_view word = in.TakeUntil(",)L");
    in.Take("L");  // Python 2's mark of a long integer.
    if (!absl::SimpleAtoi(word, &header.desc.shape.emplace_back())) {
      return Malformed(InvalidArgument(Quote(word), " is not a size"));
    }
  }
  return absl::OkStatus();
}

struct Entry {
  absl::string_view key;
  absl::Status (*read)(Scanner&, NpyHeader&);
  bool seen = false;
};

}  // namespace

absl::StatusOr<NpyHeader> ParseNpyHeader(absl::string_view text) {
  auto entries = std::to_array<Entry>(
      {{"descr", ReadDescr}, {"fortran_order", ReadOrder}, {"shape", ReadShape}});
  NpyHeader header;
  Scanner in(text);
  if (!in.Take("{")) return Malformed(in.Expected("{"));
  for (bool separated = true; !in.Take("}"); separated = in.Take(",")) {
    if (!separated) return Malformed(in.Expected("a comma or }"));
    ASSIGN_OR_RETURN(const absl::string_view key, ReadString(in));
    auto* const entry = std::ranges::find(entries, key, &Entry::key);
    if (entry == entries.end()) return Malformed(InvalidArgument("unknown key ", Quote(key)));
    if (entry->seen) return Malformed(InvalidArgument(key, " comes twice"));
    entry->seen = true;
    if (!in.Take(":")) return Malformed(in.Expected("a colon"));
    RETURN_IF_ERROR(entry->read(in, header));
  }
  if (!in.done()) return Malformed(in.Expected("only padding"));
  for (const Entry& entry : entries) {
    if (!entry.seen) return Malformed(InvalidArgument(entry.key, " is missing"));
  }
  RETURN_IF_ERROR(Validate(header.desc));
  return header;
}

std::string FormatNpyHeader(const TensorDesc& desc) {
  return absl::StrCat("{'descr': '", SizeOf(desc.dtype) == 1 ? "|" : "<", TypeCode(desc.dtype),
                      "', 'fortran_order': False, 'shape': (", absl::StrJoin(desc.shape, ", "),
                      desc.shape.size() == 1 ? "," : "", "), }");
}

}  // namespace opkiln::cli
