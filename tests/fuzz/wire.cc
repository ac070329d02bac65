// The hand-written codec against the generated one, on bytes that arrive in pieces.
#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <memory>

#include "fuzz.h"
#include "tensorslice/v1/store.pb.h"
#include "wire/convert.h"
#include "wire/payload.h"

namespace tensorslice::fuzz {
namespace {

using wire::ByteCursor;

// Each piece is an allocation of its own, so that a read past its end is caught.
class Pieces {
 public:
  explicit Pieces(std::string_view input) {
    for (size_t size = input.size() % 7; !input.empty(); size = (size * 5 + 3) % 16) {
      const auto bytes = BytesOf(input.substr(0, size));
      pieces_.emplace_back(storage_.emplace_back(bytes.begin(), bytes.end()));
      input.remove_prefix(bytes.size());
    }
  }

  ByteCursor cursor() const { return ByteCursor(pieces_); }

 private:
  std::vector<std::vector<std::byte>> storage_;
  std::vector<ByteCursor::Piece> pieces_;
};

std::string Gather(ByteCursor cursor) {
  std::string bytes(cursor.size(), '\0');
  cursor.CopyTo(reinterpret_cast<std::byte*>(bytes.data()));
  return bytes;
}

std::string Gather(const grpc::ByteBuffer& message) {
  return Gather(wire::ReceivedBytes(message).cursor());
}

SharedBytes Share(std::string_view bytes) {
  const auto owner = std::make_shared<std::string>(bytes);
  return {owner, std::as_writable_bytes(std::span(*owner))};
}

void CheckStreamReply(const std::string& input, ByteCursor bytes) {
  const absl::StatusOr<wire::StreamReply> ours = wire::DecodeStreamReply(bytes);
  v1::StreamResponse theirs;
  Require(ours.ok() == theirs.ParseFromString(input), "both parsers accept the same bytes");
  if (!ours.ok()) return RequireClearError(ours.status());
  const v1::Chunk& chunk = theirs.chunk();
  Require(ours->offset == chunk.offset() && Gather(ours->data) == chunk.data(), "chunks agree");
  Require(ours->manifest.has_value() == theirs.has_manifest(), "both or neither see a manifest");
  if (ours->manifest) {
    Require(ours->manifest->SerializeAsString() == theirs.manifest().SerializeAsString(),
            "manifests agree");
    Manifest manifest;
    const absl::Status appended = wire::AppendPart(*ours->manifest, manifest);
    if (!appended.ok()) RequireClearError(appended);
  }

  theirs.DiscardUnknownFields();
  if (chunk.data().empty()) theirs.clear_chunk();
  const grpc::ByteBuffer encoded =
      wire::EncodeStreamReply(theirs.has_manifest() ? &theirs.manifest() : nullptr,
                              theirs.chunk().offset(), Share(theirs.chunk().data()));
  Require(Gather(encoded) == theirs.SerializeAsString(), "both write the same reply");
}

void CheckDataRequest(const std::string& input, ByteCursor bytes) {
  v1::UploadRequest theirs;
  const bool is_data_alone = theirs.ParseFromString(input) && theirs.has_data() &&
                             v1::UploadRequest::GetReflection()->GetUnknownFields(theirs).empty();
  if (const std::optional<ByteCursor> ours = wire::DecodeDataRequest(bytes)) {
    Require(is_data_alone && Gather(*ours) == theirs.data(), "the short cut changes nothing");
  } else {
    Require(!is_data_alone || theirs.SerializeAsString() != input, "plain data is recognised");
  }
  if (!is_data_alone) return;
  Require(Gather(wire::EncodeDataRequest(Share(theirs.data()))) == theirs.SerializeAsString(),
          "both write the same request");
}

void CheckWire(std::string_view input) {
  const Pieces pieces(input);
  CheckStreamReply(std::string(input), pieces.cursor());
  CheckDataRequest(std::string(input), pieces.cursor());
}

std::vector<std::string> WireSeeds() {
  v1::StreamResponse reply;
  reply.mutable_manifest()->add_source_versions("version");
  *reply.mutable_manifest()->add_results() =
      wire::ToProto(*TensorSpec::Make(DataType::kFloat32, {2, 300}));
  reply.mutable_chunk()->set_offset(int64_t{5} << 32U);
  reply.mutable_chunk()->set_data("data");
  v1::UploadRequest request;
  request.set_data("data");
  std::vector seeds = {reply.SerializeAsString(), request.SerializeAsString()};

  // What a newer server could add.
  auto& unknown = *v1::Chunk::GetReflection()->MutableUnknownFields(reply.mutable_chunk());
  unknown.AddVarint(9, 1);
  unknown.AddFixed32(10, 2);
  unknown.AddFixed64(3000, 3);
  unknown.AddLengthDelimited(11, "text");
  unknown.AddGroup(12)->AddVarint(1, 4);
  seeds.push_back(reply.SerializeAsString());
  return seeds;
}

}  // namespace

Target WireTarget() { return {"wire", CheckWire, WireSeeds}; }

}  // namespace tensorslice::fuzz
