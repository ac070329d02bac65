#include "wire/payload.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <string>

#include "tensorslice/error.h"
#include "wire/convert.h"

namespace tensorslice::wire {
namespace {

using google::protobuf::io::CodedOutputStream;

static_assert(int{v1::StreamResponse::kManifestFieldNumber} ==
              int{v1::ExchangeResponse::kManifestFieldNumber});
static_assert(int{v1::StreamResponse::kChunkFieldNumber} ==
              int{v1::ExchangeResponse::kChunkFieldNumber});
static_assert(int{v1::ExchangeRequest::kDataFieldNumber} ==
              int{v1::UploadRequest::kDataFieldNumber});

enum WireType : uint8_t { kVarint, kFixed64, kBytes, kGroupStart, kGroupEnd, kFixed32 };

// The generated parser's limits, so that both accept the same messages.
constexpr unsigned kMaxVarintBytes = 10;
constexpr unsigned kMaxTagOrLengthBytes = 5;
constexpr int kMaxDepth = 100;

constexpr uint64_t Tag(int field, WireType type) {
  return static_cast<uint64_t>(field) << 3U | type;
}

// The size of a length-delimited field whose number is below 16.
int64_t FieldBytes(int64_t length) {
  return 1 + static_cast<int64_t>(CodedOutputStream::VarintSize64(length)) + length;
}

int64_t SizeOf(const google::protobuf::MessageLite& message) {
  return static_cast<int64_t>(message.ByteSizeLong());
}

class MessageWriter {
 public:
  // Starts a length-delimited field; the next `length` bytes appended are its value.
  void OpenField(int field, int64_t length) {
    AppendVarint(Tag(field, kBytes));
    AppendVarint(length);
  }

  void AppendFieldsOf(const google::protobuf::MessageLite& message) {
    pending_ += message.SerializeAsString();
  }

  // `bytes` lie within `buffer`. gRPC may hold on to them after the call has ended, so the slice
  // shares the buffer's ownership.
  void AppendData(const SharedBytes& buffer, std::span<std::byte> bytes) {
    constexpr size_t kCheaperToCopy = 4096;
    if (bytes.size() < kCheaperToCopy) {
      pending_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      return;
    }
    Flush();
    slices_.push_back(Lend({buffer.owner, bytes}));
  }

  grpc::ByteBuffer Finish() && {
    Flush();
    return {slices_.data(), slices_.size()};
  }

 private:
  void AppendVarint(uint64_t value) {
    std::array<uint8_t, kMaxVarintBytes> bytes{};
    pending_.append(bytes.data(), CodedOutputStream::WriteVarint64ToArray(value, bytes.data()));
  }

  void Flush() {
    if (!pending_.empty()) slices_.emplace_back(pending_);
    pending_.clear();
  }

  std::string pending_;
  std::vector<grpc::Slice> slices_;
};

std::optional<uint64_t> TakeVarint(ByteCursor& cursor, unsigned max_bytes) {
  uint64_t value = 0;
  for (unsigned shift = 0; shift < 7 * max_bytes && !cursor.empty(); shift += 7) {
    const auto byte = static_cast<uint64_t>(cursor.TakePiece(1).front());
    value |= (byte & 0x7FU) << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

struct Field {
  uint64_t tag = 0;
  uint64_t varint = 0;
  ByteCursor bytes;
};

bool SkipGroup(ByteCursor& cursor, uint64_t start_tag, int depth);

// No value if the bytes are malformed. A group's end counts as a field only within a group.
std::optional<Field> TakeField(ByteCursor& cursor, int depth, bool in_group = false) {
  const std::optional<uint64_t> wide_tag = TakeVarint(cursor, kMaxTagOrLengthBytes);
  const auto tag = static_cast<uint32_t>(wide_tag.value_or(0));
  if (tag < Tag(1, kVarint)) return std::nullopt;
  std::optional<uint64_t> length;
  switch (tag & 7U) {
    case kVarint:
      if (const auto value = TakeVarint(cursor, kMaxVarintBytes)) return Field{tag, *value};
      break;
    case kBytes:
      length = TakeVarint(cursor, kMaxTagOrLengthBytes);
      break;
    case kFixed64:
      length = 8;
      break;
    case kFixed32:
      length = 4;
      break;
    case kGroupStart:
      if (SkipGroup(cursor, tag, depth + 1)) return Field{tag};
      break;
    case kGroupEnd:
      if (in_group) return Field{tag};
      break;
    default:
      break;
  }
  if (!length || *length > static_cast<uint64_t>(cursor.size())) return std::nullopt;
  return Field{.tag = tag, .bytes = cursor.Take(static_cast<int64_t>(*length))};
}

// No field of ours is a group, but an unknown one may be.
bool SkipGroup(ByteCursor& cursor, uint64_t start_tag, int depth) {
  if (depth > kMaxDepth) return false;
  while (const std::optional<Field> field = TakeField(cursor, depth, /*in_group=*/true)) {
    if ((field->tag & 7U) == kGroupEnd) return field->tag >> 3U == start_tag >> 3U;
  }
  return false;
}

template <typename Message>
bool MergeMessage(ByteCursor bytes, std::optional<Message>& message) {
  std::vector<uint8_t> flat(bytes.size());
  bytes.CopyTo(reinterpret_cast<std::byte*>(flat.data()));
  google::protobuf::io::CodedInputStream input(flat.data(), static_cast<int>(flat.size()));
  input.SetRecursionLimit(kMaxDepth - 1);
  if (!message) message.emplace();
  return message->MergeFromCodedStream(&input) && input.ConsumedEntireMessage();
}

bool MergeChunk(ByteCursor bytes, StreamReply& reply) {
  while (!bytes.empty()) {
    const std::optional<Field> field = TakeField(bytes, /*depth=*/1);
    if (!field) return false;
    if (field->tag == Tag(v1::Chunk::kOffsetFieldNumber, kVarint)) {
      reply.offset = static_cast<int64_t>(field->varint);
    } else if (field->tag == Tag(v1::Chunk::kDataFieldNumber, kBytes)) {
      reply.data = field->bytes;
    }
  }
  return true;
}

bool MergeStreamReply(ByteCursor bytes, StreamReply& reply) {
  while (!bytes.empty()) {
    const std::optional<Field> field = TakeField(bytes, /*depth=*/0);
    if (!field) return false;
    if (field->tag == Tag(v1::StreamResponse::kManifestFieldNumber, kBytes)) {
      if (!MergeMessage(field->bytes, reply.manifest)) return false;
    } else if (field->tag == Tag(v1::StreamResponse::kProgressFieldNumber, kBytes)) {
      if (!MergeMessage(field->bytes, reply.progress)) return false;
    } else if (field->tag == Tag(v1::StreamResponse::kChunkFieldNumber, kBytes)) {
      if (!MergeChunk(field->bytes, reply)) return false;
    }
  }
  return true;
}

// For each byte of a field's value.
int64_t GrowthOf(const google::protobuf::FieldDescriptor* field) {
  constexpr int64_t kCopies = 4;  // The batch has one, and the message grows by doubling.
  if (field == nullptr || field->type() == google::protobuf::FieldDescriptor::TYPE_BYTES) {
    return 2;  // A string grows by doubling.
  }
  return field->is_repeated() ? kCopies * 8 : kCopies;  // In a list, a byte can be a number.
}

// Returns what two copies of a Tensor's elements take as positions, or as flags.
int64_t WidenedBytes(ByteCursor tensor) {
  const int64_t bytes = tensor.size();
  int64_t growth = 1;
  while (const std::optional<Field> field = TakeField(tensor, /*depth=*/0)) {
    const uint64_t type = field->varint - 1;
    if (field->tag != Tag(v1::Tensor::kDataTypeFieldNumber, kVarint) || type >= kDataTypes.size())
      continue;
    growth = kDataTypes[type].kind == TypeKind::kBool ? 1 : std::max(8 / kDataTypes[type].bytes, 1);
  }
  return 2 * growth * bytes;
}

// A view can have only so many terms, and two bytes of text can be one, or a number.
int64_t ParsedTextBytes(int64_t text_bytes) {
  const int64_t terms =
      std::min<int64_t>(text_bytes / 2 + 1, int64_t{kMaxSteps} * (2 * kMaxRank + 1));
  return terms * 2 * static_cast<int64_t>(sizeof(ViewTerm)) + text_bytes * 16;
}

// The generated parser takes a known field for unknown if it has the wrong wire type. Our only
// numbers of fixed width are doubles.
bool IsKnown(const google::protobuf::FieldDescriptor* field, uint64_t tag) {
  if (field == nullptr) return false;
  if ((tag & 7U) == kBytes)
    return field->is_repeated() || field->cpp_type() >= field->CPPTYPE_STRING;
  if (field->type() == field->TYPE_DOUBLE) return (tag & 7U) == kFixed64;
  return (tag & 7U) == kVarint && field->cpp_type() < field->CPPTYPE_STRING;
}

// Adds the position to an error about `entry`, if that is in one of a batch's lists. `after` is
// what follows the entry in `message`.
absl::Status BlameEntry(const absl::Status& error, const google::protobuf::FieldDescriptor& entry,
                        ByteCursor message, ByteCursor after) {
  const auto count_in = [&entry](ByteCursor bytes) {
    int64_t count = 0;
    while (const std::optional<Field> field = TakeField(bytes, /*depth=*/0))
      count += field->tag == Tag(entry.number(), kBytes) ? 1 : 0;
    return count;
  };
  if (entry.containing_type() != v1::Batch::descriptor()) return error;
  const auto blame =
      entry.message_type() == v1::Source::descriptor() ? BlameSource : BlameOperation;
  return blame(error, count_in(message) - count_in(after) - 1, count_in(message));
}

struct Findings {
  int64_t decoded_bytes = 0;
  absl::Status first_unknown_field;
};

// Returns false if the bytes are malformed.
bool Survey(const ByteCursor& message, const google::protobuf::Descriptor& type, Findings& survey,
            int depth = 0) {
  constexpr int kMaxNesting = 64;  // Joins may hold joins.
  if (depth > kMaxNesting) return false;
  // Looking a descriptor up takes as long as reading a few fields does.
  static const auto* const kSource = v1::Source::descriptor();
  static const auto* const kTensor = v1::Tensor::descriptor();
  static const auto* const kIndexText =
      v1::Operation::descriptor()->FindFieldByNumber(v1::Operation::kIndexTextFieldNumber);
  survey.decoded_bytes += &type == kSource ? 1024 : 256;  // A source is also opened.
  for (ByteCursor bytes = message; !bytes.empty();) {
    const std::optional<Field> field = TakeField(bytes, /*depth=*/0);
    if (!field || (field->tag & 7U) == kGroupStart) return false;
    const auto* known = type.FindFieldByNumber(static_cast<int>(field->tag >> 3U));
    const bool were_all_known = survey.first_unknown_field.ok();
    if (!IsKnown(known, field->tag)) {
      if (were_all_known)
        survey.first_unknown_field =
            Error(ErrorReason::kMalformedMessage,
                  "unknown field %d in %s; is the server older than the client?", field->tag >> 3U,
                  std::string(type.full_name()));
      known = nullptr;
    }
    if (const auto* inner = known != nullptr ? known->message_type() : nullptr) {
      if (!Survey(field->bytes, *inner, survey, depth + 1)) return false;
      if (were_all_known && !survey.first_unknown_field.ok())
        survey.first_unknown_field = BlameEntry(survey.first_unknown_field, *known, message, bytes);
      if (inner == kTensor && &type != kSource) survey.decoded_bytes += WidenedBytes(field->bytes);
    } else {
      const int64_t size = field->bytes.size();
      survey.decoded_bytes +=
          known == kIndexText ? ParsedTextBytes(size) : 32 + size * GrowthOf(known);
    }
  }
  return true;
}

v1::RunResponse VersionsOf(const Manifest& manifest) {
  v1::RunResponse reply;
  for (const std::string& version : manifest.source_versions) reply.add_source_versions(version);
  return reply;
}

// A Tensor is a TensorSpec and the data.
static_assert(int{v1::Tensor::kDataTypeFieldNumber} == int{v1::TensorSpec::kDataTypeFieldNumber});
static_assert(int{v1::Tensor::kShapeFieldNumber} == int{v1::TensorSpec::kShapeFieldNumber});
static_assert(int{v1::Tensor::kTextLengthFieldNumber} ==
              int{v1::TensorSpec::kTextLengthFieldNumber});

}  // namespace

ByteCursor::ByteCursor(std::span<const Piece> pieces) : rest_(pieces) {
  for (const Piece piece : pieces) size_ += std::ssize(piece);
}

ByteCursor::Piece ByteCursor::TakePiece(int64_t max_bytes) {
  while (front_.empty()) {
    front_ = rest_.front();
    rest_ = rest_.subspan(1);
  }
  const Piece piece = front_.first(std::min({max_bytes, size_, int64_t{std::ssize(front_)}}));
  front_ = front_.subspan(piece.size());
  size_ -= std::ssize(piece);
  return piece;
}

ByteCursor ByteCursor::Take(int64_t bytes) {
  ByteCursor taken = *this;
  taken.size_ = bytes;
  while (bytes > 0) bytes -= std::ssize(TakePiece(bytes));
  return taken;
}

void ByteCursor::CopyTo(std::byte* out) {
  while (!empty()) {
    const Piece piece = TakePiece(size_);
    std::memcpy(out, piece.data(), piece.size());
    out += piece.size();
  }
}

ReceivedBytes::ReceivedBytes(const grpc::ByteBuffer& buffer) {
  if (!buffer.Dump(&slices_).ok()) return;  // A buffer that was never filled is an empty message.
  pieces_.reserve(slices_.size());
  for (const grpc::Slice& slice : slices_) {
    pieces_.push_back(std::as_bytes(std::span(slice.begin(), slice.size())));
  }
}

absl::StatusOr<int64_t> SurveyRequest(ByteCursor message,
                                      const google::protobuf::Descriptor& type) {
  if (Findings survey; Survey(message, type, survey)) {
    if (!survey.first_unknown_field.ok()) return survey.first_unknown_field;
    return survey.decoded_bytes;
  }
  return Error(ErrorReason::kMalformedMessage, "the %d bytes received do not parse as a %s",
               message.size(), std::string(type.full_name()));
}

grpc::Slice Lend(const SharedBytes& data) {
  using Owner = std::shared_ptr<void>;
  return {data.bytes.data(), data.bytes.size(),
          [](void* owner) { delete static_cast<Owner*>(owner); }, new Owner(data.owner)};
}

grpc::ByteBuffer EncodeStreamReply(const v1::Manifest* manifest, int64_t offset,
                                   const SharedBytes& data) {
  MessageWriter writer;
  if (manifest != nullptr) {
    writer.OpenField(v1::StreamResponse::kManifestFieldNumber, SizeOf(*manifest));
    writer.AppendFieldsOf(*manifest);
  }
  if (const int64_t size = std::ssize(data.bytes); size > 0) {
    v1::Chunk head;
    head.set_offset(offset);
    writer.OpenField(v1::StreamResponse::kChunkFieldNumber, SizeOf(head) + FieldBytes(size));
    writer.AppendFieldsOf(head);
    writer.OpenField(v1::Chunk::kDataFieldNumber, size);
    writer.AppendData(data, data.bytes);
  }
  return std::move(writer).Finish();
}

absl::StatusOr<StreamReply> DecodeStreamReply(ByteCursor message) {
  StreamReply reply;
  if (MergeStreamReply(message, reply)) return reply;
  return Error(ErrorReason::kMalformedMessage, "the %d bytes received do not parse as a reply",
               message.size());
}

grpc::ByteBuffer EncodeRunReply(const Manifest& manifest, std::span<const SharedBytes> parts) {
  MessageWriter writer;
  writer.AppendFieldsOf(VersionsOf(manifest));
  auto part = parts.begin();
  int64_t used = 0;  // Of *part.
  for (const TensorSpec& result : manifest.results) {
    const v1::TensorSpec head = ToProto(result);
    int64_t left = result.byte_count();
    writer.OpenField(v1::RunResponse::kResultsFieldNumber, SizeOf(head) + FieldBytes(left));
    writer.AppendFieldsOf(head);
    writer.OpenField(v1::Tensor::kDataFieldNumber, left);
    while (left > 0) {
      if (used == std::ssize(part->bytes)) {
        ++part;
        used = 0;
      }
      const int64_t size = std::min<int64_t>(left, std::ssize(part->bytes) - used);
      writer.AppendData(*part, part->bytes.subspan(used, size));
      used += size;
      left -= size;
    }
  }
  return std::move(writer).Finish();
}

int64_t RunReplyBytes(const Manifest& manifest) {
  int64_t total = SizeOf(VersionsOf(manifest));
  for (const TensorSpec& result : manifest.results) {
    const int64_t data_bytes = std::min(result.byte_count(), kMaxReplyBytes);
    total += FieldBytes(SizeOf(ToProto(result)) + FieldBytes(data_bytes));
  }
  return total;
}

grpc::ByteBuffer EncodeDataRequest(const SharedBytes& data) {
  MessageWriter writer;
  writer.OpenField(v1::UploadRequest::kDataFieldNumber, std::ssize(data.bytes));
  writer.AppendData(data, data.bytes);
  return std::move(writer).Finish();
}

// A field may be repeated, and then the last one counts.
std::optional<ByteCursor> DecodeDataRequest(ByteCursor message) {
  while (const std::optional<Field> field = TakeField(message, /*depth=*/0)) {
    if (field->tag != Tag(v1::UploadRequest::kDataFieldNumber, kBytes)) break;
    if (message.empty()) return field->bytes;
  }
  return std::nullopt;
}

}  // namespace tensorslice::wire
