#include "service/onnx/model_reader.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/wire_format_lite.h"
#include "kernels/tensor/status.h"
#include "service/device/rejection.h"
#include "service/models/graph_messages.h"
#include "service/request/field_limits.h"

namespace opkiln::onnx {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;
using MessageType = google::protobuf::Descriptor;

// The elements of a tensor stay in the file if they take more than this.
constexpr int64_t kLargestCopiedPayload = 512;
constexpr int64_t kLargestCopy = 256 * kMiB;
constexpr int64_t kMostFields = int64_t{64} * kMostNodes;
// Protobuf's own limit.
constexpr int kDeepestMessage = 100;
constexpr int64_t kLongestVarint = 10;

absl::Status Corrupt() {
  return InvalidArgument("the model is corrupt, cut short or no ONNX model");
}

absl::Status TooMany(int64_t limit, absl::string_view what) {
  return Reject(Rejection::kTooLarge, absl::StrCat("the model has over ", limit, " ", what));
}

// Reads ahead in the model's file. It reads further each time, until it jumps over more bytes than
// a round trip is worth.
class ReadAhead {
 public:
  explicit ReadAhead(ModelFiles& files) : files_(files) {}

  // The bytes from `offset` on: at least `size`, or all up to the end. Offsets never decrease.
  absl::StatusOr<absl::string_view> At(int64_t offset, int64_t size) {
    const int64_t end = start_ + std::ssize(bytes_);
    if (std::min(offset + size, files_.size()) > end) {
      step_ = offset - end > kShortestJump ? kFirstStep : std::min(2 * step_, kLongestStep);
      bytes_.erase(0, offset - start_);
      start_ = offset;
      const int64_t kept = std::ssize(bytes_);
      bytes_.resize(std::min(std::max(size, step_), files_.size() - offset));
      RETURN_IF_ERROR(files_.Read({{.offset = offset + kept,
                                    .size = std::ssize(bytes_) - kept,
                                    .to = reinterpret_cast<std::byte*>(&bytes_[kept])}}));
    }
    return absl::string_view(bytes_).substr(offset - start_);
  }

 private:
  static constexpr int64_t kFirstStep = 16 * kKiB;
  static constexpr int64_t kLongestStep = 2 * kMiB;
  static constexpr int64_t kShortestJump = 128 * kKiB;

  ModelFiles& files_;
  int64_t start_ = 0;
  std::string bytes_;
  int64_t step_ = kFirstStep;
};

bool HoldsElements(const FieldDescriptor& field) {
  return field.containing_type() == TensorProto::descriptor() &&
         (field.is_packed() || field.number() == TensorProto::kRawDataFieldNumber);
}

class Skimmer {
 public:
  explicit Skimmer(ReadAhead& file) : file_(file) {}

  // Copies the fields up to `end`.
  absl::Status Skim(const MessageType& type, int64_t end, int depth) {
    if (depth >= kDeepestMessage) return TooMany(kDeepestBody, "graphs or types inside each other");
    if (&type == NodeProto::descriptor() && ++nodes_ > kMostNodes) {
      return TooMany(kMostNodes, "nodes");
    }
    while (at_ < end) RETURN_IF_ERROR(SkimField(type, end, depth));
    return at_ == end ? absl::OkStatus() : Corrupt();
  }

  const std::string& copy() const { return copy_; }

 private:
  absl::Status SkimField(const MessageType& type, int64_t end, int depth) {
    if (++fields_ > kMostFields) return TooMany(kMostFields, "fields");
    ASSIGN_OR_RETURN(const uint64_t tag, ReadVarint());
    if (tag > UINT32_MAX || WireFormatLite::GetTagFieldNumber(tag) == 0) return Corrupt();
    const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    const WireFormatLite::WireType form = WireFormatLite::GetTagWireType(tag);
    ASSIGN_OR_RETURN(const uint64_t number, ReadValueOrSize(form));
    const bool is_varint = form == WireFormatLite::WIRETYPE_VARINT;
    if (at_ > end || (!is_varint && std::cmp_greater(number, end - at_))) return Corrupt();
    const int64_t size = is_varint ? 0 : static_cast<int64_t>(number);
    if (field == nullptr || field->message_type() == Payload::descriptor()) {
      at_ += size;
      return absl::OkStatus();
    }
    const bool is_delimited = form == WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
    if (size > kLargestCopiedPayload && HoldsElements(*field)) return NotePayload(*field, size);
    WriteVarint(tag);
    if (is_delimited && field->message_type() != nullptr) {
      return SkimNested(*field->message_type(), size, depth + 1);
    }
    if (is_varint || is_delimited) WriteVarint(number);
    return Copy(size);
  }

  absl::Status SkimNested(const MessageType& type, int64_t size, int depth) {
    // The copy's size is known only afterward, so its varint has a fixed width.
    constexpr size_t kWidth = 5;
    const size_t place = copy_.size();
    copy_.append(kWidth, '\0');
    RETURN_IF_ERROR(Skim(type, at_ + size, depth));
    const size_t copied = copy_.size() - place - kWidth;
    for (size_t i = 0; i < kWidth; ++i) {
      copy_[place + i] =
          static_cast<char>((copied >> (7 * i) & 0x7f) | (i + 1 < kWidth ? 0x80 : 0));
    }
    return absl::OkStatus();
  }

  absl::Status NotePayload(const FieldDescriptor& field, int64_t size) {
    TensorProto note;
    Payload& payload = *note.add_skipped();
    payload.set_field(field.number());
    payload.set_offset(std::exchange(at_, at_ + size));
    payload.set_size(size);
    copy_ += note.SerializeAsString();
    return Copy(0);
  }

  absl::Status Copy(int64_t size) {
    if (size > kLargestCopy - std::ssize(copy_)) {
      return TooMany(kLargestCopy, "bytes beside its weights");
    }
    if (size == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const absl::string_view bytes, file_.At(at_, size));
    copy_.append(bytes.data(), size);
    at_ += size;
    return absl::OkStatus();
  }

  absl::StatusOr<uint64_t> ReadValueOrSize(WireFormatLite::WireType form) {
    switch (form) {
      case WireFormatLite::WIRETYPE_VARINT:
      case WireFormatLite::WIRETYPE_LENGTH_DELIMITED:
        return ReadVarint();
      case WireFormatLite::WIRETYPE_FIXED32:
        return sizeof(uint32_t);
      case WireFormatLite::WIRETYPE_FIXED64:
        return sizeof(uint64_t);
      default:
        return Corrupt();
    }
  }

  absl::StatusOr<uint64_t> ReadVarint() {
    ASSIGN_OR_RETURN(const absl::string_view bytes, file_.At(at_, kLongestVarint));
    google::protobuf::io::CodedInputStream stream(
        reinterpret_cast<const uint8_t*>(bytes.data()),
        static_cast<int>(std::min(std::ssize(bytes), kLongestVarint)));
    uint64_t value = 0;
    if (!stream.ReadVarint64(&value)) return Corrupt();
    at_ += stream.CurrentPosition();
    return value;
  }

  void WriteVarint(uint64_t value) {
    uint8_t bytes[kLongestVarint];
    copy_.append(bytes,
                 google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(value, bytes));
  }

  ReadAhead& file_;
  int64_t at_ = 0;
  std::string copy_;
  int64_t fields_ = 0;
  int64_t nodes_ = 0;
};

}  // namespace

absl::StatusOr<ModelProto> ReadModel(ModelFiles& files) {
  if (files.size() == 0) return InvalidArgument("the model is empty");
  ReadAhead file(files);
  ASSIGN_OR_RETURN(const absl::string_view start, file.At(0, kLargestLfsPointer));
  if (files.size() <= kLargestLfsPointer && StartsLikeLfsPointer(start)) {
    return InvalidArgument("the model ", kIsLfsPointer);
  }
  Skimmer skimmer(file);
  RETURN_IF_ERROR(skimmer.Skim(*ModelProto::descriptor(), files.size(), 0));
  const std::string& copy = skimmer.copy();
  google::protobuf::io::ArrayInputStream stream(copy.data(), static_cast<int>(copy.size()));
  const absl::Status fits = CheckFields(stream, std::ssize(copy), *ModelProto::descriptor(),
                                        {.bytes = 2 * kFieldsOfGraph.bytes, .growth = 1});
  if (RejectionOf(fits)) return WithContext("the model", fits);
  ModelProto model;
  if (!fits.ok() || !model.ParseFromString(copy)) return Corrupt();
  if (!model.has_graph()) return InvalidArgument("the model is no ONNX model: it has no graph");
  if (model.opset_import().empty()) {
    return InvalidArgument("the model declares no opset, so it is cut short or no ONNX model");
  }
  return model;
}

bool StartsLikeLfsPointer(absl::string_view bytes) {
  return absl::StrContains(absl::AsciiStrToLower(bytes.substr(0, 32)), "version https://git-lfs");
}

}  // namespace opkiln::onnx
