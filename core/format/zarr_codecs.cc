// Turns Zarr's lists of filters and codecs into a Chunking. A transposition needs no step of its
// own, since it only changes the strides within a chunk.
#include <algorithm>
#include <numeric>
#include <utility>

#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "zarr_parts.h"

namespace tensorslice::format::zarr {
namespace {

using CodecKind = Codec::Kind;

constexpr size_t kMaxCodecs = 16;
constexpr size_t kMaxShardings = 4;

constexpr auto kCodecNames = std::to_array<std::pair<std::string_view, CodecKind>>({
    {"blosc", CodecKind::kBlosc},
    {"gzip", CodecKind::kGzip},
    {"lz4", CodecKind::kLz4},
    {"zlib", CodecKind::kZlib},
    {"zstd", CodecKind::kZstd},
    {"vlen-bytes", CodecKind::kVariableText},
    {"vlen-utf8", CodecKind::kVariableText},
    {"adler32", CodecKind::kAdler32},
    {"crc32", CodecKind::kCrc32},
    {"crc32c", CodecKind::kCrc32c},
    {"fletcher32", CodecKind::kFletcher32},
    {"packbits", CodecKind::kPackBits},
    {"shuffle", CodecKind::kShuffle},
    {"astype", CodecKind::kCast},
    {"quantize", CodecKind::kCast},
    {"delta", CodecKind::kDelta},
    {"fixedscaleoffset", CodecKind::kScaleAndOffset},
});

std::optional<CodecKind> KindNamed(std::string_view name) {
  const auto* known =
      std::ranges::find(kCodecNames, name, [](const auto& row) { return row.first; });
  return known == kCodecNames.end() ? std::nullopt : std::optional(known->second);
}

absl::Status NotRead(std::string_view what) {
  return Error(ErrorReason::kUnsupportedFormat, "it has %s, which this server does not read", what);
}

absl::Status Misfit(std::string_view what) {
  return Error(ErrorReason::kDamagedFile, "its %s does not fit its chunks", what);
}

// Returns whether the setting `key` is `other` rather than `usual`, which is also its default.
absl::StatusOr<bool> IsSetTo(const Json& configuration, const char* key, const char* other,
                             const char* usual) {
  const Json value = configuration.value(key, Json());
  if (value.is_null() || value == usual || value == other) return value == other;
  return Error(ErrorReason::kDamagedFile, "its %s %s is neither '%s' nor '%s'", key,
               Quote(value.dump()), usual, other);
}

absl::StatusOr<std::endian> ByteOrderOf(const Json& configuration) {
  TS_ASSIGN_OR_RETURN(const bool is_big, IsSetTo(configuration, "endian", "big", "little"));
  return is_big ? std::endian::big : std::endian::little;
}

// The decoder converts no units, and has no arithmetic in complex numbers, booleans or small
// floats.
bool CanUndo(const Codec& filter) {
  const auto allows = [&](DataType type, DataType other) {
    const TypeTraits& traits = TraitsOf(type);
    if (IsTime(type)) {
      const TypeKind kind = TraitsOf(other).kind;
      return filter.kind != CodecKind::kScaleAndOffset &&
             (other == type || kind == TypeKind::kSigned ||
              (kind == TypeKind::kUnsigned && ByteWidth(other) < 8));
    }
    if (traits.kind == TypeKind::kComplex || NumberTypeOf(type) != type) return false;
    const bool is_small_float = traits.kind == TypeKind::kFloat && traits.bytes < 4;
    return filter.kind == CodecKind::kCast || (!is_small_float && traits.kind != TypeKind::kBool);
  };
  return allows(filter.decoded.type, filter.encoded.type) &&
         allows(filter.encoded.type, filter.decoded.type);
}

// Takes the steps in the order in which a writer applies them.
class ChainBuilder {
 public:
  ChainBuilder(StoredType element, Chunking& chunking)
      : chunking_(chunking), element_(element), current_(element), order_(chunking.shape.size()) {
    std::iota(order_.begin(), order_.end(), 0);
  }

  const std::vector<Sharding>& shardings() const { return shardings_; }
  StoredType element() const { return element_; }
  void ReverseAxes() { std::ranges::reverse(order_); }

  // The shape and the order of a chunk must be known by now.
  absl::Status LayOutChunk() {
    const absl::StatusOr<TensorSpec> chunk =
        TensorSpec::Make(element_.type, chunking_.shape, element_.text_length);
    if (!chunk.ok() || chunk->byte_count() > kMaxChunkBytes) {
      return Error(ErrorReason::kLimitExceeded, "its chunks of %s pass the limit of %s",
                   FormatShape(chunking_.shape), FormatBytes(kMaxChunkBytes));
    }
    chunking_.byte_strides = StridesOf(chunking_.shape, element_.bytes());
    bytes_ = chunking_.widest_bytes = chunking_.bytes = chunk->byte_count();
    return absl::OkStatus();
  }

  absl::Status AddVersion3(const Json& codecs) {
    if (!codecs.is_array()) return Misfit("list of codecs");
    auto next = codecs.begin();
    for (; next != codecs.end() && Extension(*next).name == "transpose"; ++next)
      TS_RETURN_IF_ERROR(Transpose(Extension(*next).configuration.at("order")));
    if (next != codecs.end() && Extension(*next).name == "sharding_indexed") {
      if (next + 1 != codecs.end()) return NotRead("codecs that work on a whole shard");
      return AddSharding(Extension(*next).configuration);
    }
    TS_RETURN_IF_ERROR(LayOutChunk());
    for (; next != codecs.end(); ++next) {
      const auto [name, configuration] = Extension(*next);
      if (name == "transpose" || name == "sharding_indexed")
        return NotRead("a filter before its " + name);
      if (name != "bytes" && name != "endian") {
        TS_RETURN_IF_ERROR(AddOfVersion3(name, configuration));
        continue;
      }
      // Filters hand on numbers, and only this step gives them a byte order.
      for (Codec& filter : chunking_.codecs)
        filter.decoded.byte_order = filter.encoded.byte_order = std::endian::little;
      StoredType& stored = chunking_.codecs.empty() ? element_ : chunking_.codecs.back().encoded;
      TS_ASSIGN_OR_RETURN(stored.byte_order, ByteOrderOf(configuration));
      if (!chunking_.codecs.empty() && !std::ranges::is_sorted(order_))
        return NotRead("both a transposition and a filter");
    }
    return absl::OkStatus();
  }

  // `name` is that of numcodecs.
  absl::Status Add(const std::string& name, const Json& configuration) {
    if (name == "bitround") return absl::OkStatus();  // Rounding cannot be undone.
    const std::optional<CodecKind> kind = KindNamed(name);
    if (!kind) return NotRead("the codec " + Quote(name));
    if (chunking_.codecs.size() == kMaxCodecs)
      return NotRead(absl::StrFormat("over %d codecs", kMaxCodecs));
    Codec codec{.kind = *kind, .decoded_bytes = bytes_};
    if (codec.kind == CodecKind::kVariableText) {
      const DataType type = name == "vlen-utf8" ? DataType::kUnicode : DataType::kBytes;
      if (!chunking_.codecs.empty() || element_.type != type || element_.text_length != 1)
        return Misfit("codec " + name);
      codec.decoded = element_;
    }
    if (codec.compresses()) {
      bytes_.reset();
    } else if (codec.is_checksum()) {
      const Json place = configuration.value("location", Json());
      codec.checksum_is_first =
          place.is_null() ? codec.kind <= CodecKind::kCrc32 : place == "start";
      if (bytes_) *bytes_ += 4;
    } else if (codec.kind == CodecKind::kShuffle) {
      // The default is numcodecs'. netCDF-C writes 0, and shuffles by the element's width.
      const Json width = NumberOf(configuration.value("elementsize", Json(4)));
      TS_ASSIGN_OR_RETURN(const Shape widths,
                          ParseLengths(Json::array({width}), 0, "shuffle's element size"));
      codec.shuffled_bytes = widths[0] > 0 ? widths[0] : element_.bytes();
    } else if (!bytes_) {
      return NotRead("a filter after its compressor");
    } else if (codec.kind == CodecKind::kPackBits) {
      bytes_ = (*bytes_ + 7) / 8 + 1;
    } else {
      TS_RETURN_IF_ERROR(ConfigureFilter(name, configuration, codec));
    }
    chunking_.widest_bytes = std::max(chunking_.widest_bytes, bytes_.value_or(0));
    chunking_.codecs.push_back(codec);
    if (chunking_.widest_bytes <= kMaxChunkBytes + 4 * static_cast<int64_t>(kMaxCodecs))
      return absl::OkStatus();
    return Error(ErrorReason::kLimitExceeded, "its filters widen a chunk beyond %s",
                 FormatBytes(kMaxChunkBytes));
  }

 private:
  // A filter without the prefix is another than numcodecs' of that name: packbits has its bits in
  // the other order. A compressor or a checksum would fail on what it has not written.
  absl::Status AddOfVersion3(std::string name, Json configuration) {
    constexpr std::string_view kPrefix = "numcodecs.";
    if (name.starts_with(kPrefix)) {
      name.erase(0, kPrefix.size());
    } else if (KindNamed(name) >= CodecKind::kPackBits) {
      return NotRead("version 3's own codec " + Quote(name));
    }
    if (name == "shuffle") {  // As in zarr-python, where 0 shuffles nothing.
      Json& width = configuration["elementsize"];
      if (width == 0) return absl::OkStatus();
      if (width.is_null()) width = element_.bytes();
    }
    return Add(name, configuration);
  }

  // Returns the strides of a box whose axes are stored in the present order.
  PerAxis<int64_t> StridesOf(const Shape& box, int64_t stride) const {
    PerAxis<int64_t> strides(box.size());
    for (size_t i = box.size(); i-- > 0; stride *= box[order_[i]]) strides[order_[i]] = stride;
    return strides;
  }

  absl::Status Transpose(const Json& order) {
    if (order == "F") ReverseAxes();
    if (order == "F" || order == "C") return absl::OkStatus();
    TS_ASSIGN_OR_RETURN(Shape axes, ParseLengths(order, 0, "order of axes"));
    if (!std::ranges::is_permutation(axes, order_)) return Misfit("order of axes");
    for (int64_t& axis : axes) axis = order_[axis];
    order_ = axes;
    return absl::OkStatus();
  }

  absl::Status AddSharding(const Json& configuration) {
    constexpr int64_t kEntryBytes = 16;
    if (shardings_.size() == kMaxShardings)
      return NotRead(absl::StrFormat("shards nested over %d deep", kMaxShardings));
    TS_ASSIGN_OR_RETURN(const Shape inner,
                        ParseLengths(configuration.at("chunk_shape"), 1, "inner chunk shape"));
    if (inner.size() != order_.size()) return Misfit("inner chunk shape");
    Sharding sharding{.counts = Shape(inner.size()), .index_bytes = kEntryBytes};
    TS_ASSIGN_OR_RETURN(sharding.index_is_first,
                        IsSetTo(configuration, "index_location", "start", "end"));
    for (size_t i = 0; i < inner.size(); ++i) {
      int64_t& length = chunking_.shape[order_[i]];
      if (length % inner[i] != 0) return Misfit("inner chunk shape");
      sharding.counts[order_[i]] = std::exchange(length, inner[i]) / inner[i];
      sharding.index_bytes =
          CheckedMultiply(sharding.index_bytes, sharding.counts[order_[i]]).value_or(INT64_MAX);
    }
    if (sharding.index_bytes > kMaxShardIndexBytes)
      return Error(ErrorReason::kLimitExceeded, "a shard's index may take %s",
                   FormatBytes(kMaxShardIndexBytes));
    sharding.index_strides = StridesOf(sharding.counts, 1);
    for (const Json& codec : configuration.at("index_codecs")) {
      const auto [name, settings] = Extension(codec);
      if (name == "bytes") {
        TS_ASSIGN_OR_RETURN(sharding.index_byte_order, ByteOrderOf(settings));
      } else if (name != "crc32c" || std::exchange(sharding.index_has_crc32c, true)) {
        return NotRead(absl::StrFormat("the codec %s for its shards' indexes", Quote(name)));
      }
    }
    if (sharding.index_has_crc32c) sharding.index_bytes += 4;
    shardings_.push_back(std::move(sharding));
    return AddVersion3(configuration.at("codecs"));
  }

  absl::Status ConfigureFilter(const std::string& name, const Json& configuration, Codec& codec) {
    const auto type_at = [&](const char* key, StoredType otherwise) -> absl::StatusOr<StoredType> {
      const Json type = configuration.value(key, Json());
      return type.is_null() ? otherwise : ParseFilterType(type);
    };
    TS_ASSIGN_OR_RETURN(codec.decoded,
                        type_at(name == "astype" ? "decode_dtype" : "dtype", current_));
    TS_ASSIGN_OR_RETURN(codec.encoded,
                        type_at(name == "astype" ? "encode_dtype" : "astype", codec.decoded));
    current_ = codec.encoded;
    if (!CanUndo(codec)) {
      return NotRead(absl::StrFormat("the filter %s from %s to %s", name,
                                     NameOf(codec.decoded.type), NameOf(codec.encoded.type)));
    }
    if (codec.kind == CodecKind::kScaleAndOffset) {
      codec.scale = NumberOf(configuration.at("scale"));
      codec.offset = NumberOf(configuration.at("offset"));
    }
    if (*bytes_ % ByteWidth(codec.decoded.type) != 0) return Misfit("filter " + name);
    bytes_ = *bytes_ / ByteWidth(codec.decoded.type) * ByteWidth(codec.encoded.type);
    return absl::OkStatus();
  }

  // A filter's settings are as its user typed them, so "f4" will do for "<f4".
  static absl::StatusOr<StoredType> ParseFilterType(const Json& type) {
    absl::StatusOr<StoredType> named = ParsePlainType(type);
    return named.ok() || !type.is_string() ? named : ParsePlainType("<" + type.get<std::string>());
  }

  Chunking& chunking_;
  StoredType element_;
  StoredType current_;  // The filters so far have led to this type.
  Shape order_;         // The array's axes are stored in this order.
  std::vector<Sharding> shardings_;
  std::optional<int64_t> bytes_;  // The steps so far have led to this size.
};

}  // namespace

absl::Status ParseCodecsOfVersion2(const Json& metadata, StoredType element, Chunking& chunking) {
  ChainBuilder chain(element, chunking);
  const Json order = metadata.value("order", Json("C"));
  if (order != "C" && order != "F") return Misfit("order of axes");
  if (order == "F") chain.ReverseAxes();
  TS_RETURN_IF_ERROR(chain.LayOutChunk());
  Json codecs = metadata.value("filters", Json());
  if (const Json compressor = metadata.value("compressor", Json()); !compressor.is_null())
    codecs.push_back(compressor);
  for (const Json& codec : codecs) TS_RETURN_IF_ERROR(chain.Add(codec.at("id"), codec));
  return absl::OkStatus();
}

absl::Status ParseCodecsOfVersion3(const Json& codecs, StoredType& element, Chunking& chunking,
                                   std::vector<Sharding>& shardings) {
  ChainBuilder chain(element, chunking);
  TS_RETURN_IF_ERROR(chain.AddVersion3(codecs));
  element = chain.element();
  shardings = chain.shardings();
  return absl::OkStatus();
}

}  // namespace tensorslice::format::zarr
