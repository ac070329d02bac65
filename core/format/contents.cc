#include "format/contents.h"

#include <algorithm>
#include <cassert>
#include <filesystem>
#include <utility>

#include "format/zip.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::format {
namespace {

constexpr size_t kMaxKeyBlockBytes = size_t{64} << 10U;

// These include what the containers and the allocator add.
constexpr int64_t kBytesOfAnEntry = sizeof(Contents::Entry) + 2;
constexpr int64_t kBytesOfAValue = 640;

template <typename T>
void AppendBytes(const T& value, std::string& text) {
  text.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

}  // namespace

Contents Contents::Of(const StoredTensor& tensor) {
  Contents contents;
  contents.entries_.emplace_back().byte_offset_ = tensor.byte_offset;
  contents.values_.emplace_back(tensor);
  return contents;
}

Contents::Entries Contents::From(std::string_view first) const {
  return {std::ranges::lower_bound(entries_, first, {}, &Entry::key), entries_.end()};
}

const Contents::Entry* Contents::Find(std::string_view key) const {
  const Entries rest = From(key);
  if (!rest.empty() && rest.front().key() == key) return &rest.front();
  const auto part = std::ranges::lower_bound(parts_, key, {}, &Entry::key);
  return part != parts_.end() && part->key() == key ? &*part : nullptr;
}

const std::string* Contents::ShardOf(const Entry& entry) const {
  const auto* shard = std::get_if<const std::string*>(&values_[entry.value_]);
  return shard != nullptr ? *shard : nullptr;
}

absl::StatusOr<StoredTensor> Contents::TensorOf(const Entry& entry) const {
  assert(ShardOf(entry) == nullptr);
  if (const auto* error = std::get_if<absl::Status>(&values_[entry.value_])) return *error;
  StoredTensor tensor = std::get<StoredTensor>(values_[entry.value_]);
  tensor.byte_offset = entry.byte_offset_;
  if (tensor.labels == nullptr) tensor.labels = labels_;
  return tensor;
}

const Labels* Contents::LabelsOfGroup(std::string_view key) const {
  if (const auto found = groups_.find(key); found != groups_.end()) return &found->second;
  return key.empty() ? labels_.get() : nullptr;
}

const Contents::Links::value_type* Contents::LinkOnTheWayTo(std::string_view key) const {
  for (size_t end = 0; !links_.empty() && end < key.size();) {
    end = key.find('/', end + 1);
    if (const auto found = links_.find(key.substr(0, end)); found != links_.end()) return &*found;
  }
  return nullptr;
}

absl::Status Contents::Builder::AddLink(std::string_view key, Link link) {
  TS_RETURN_IF_ERROR(file_.Reserve(kBytesOfAValue + std::ssize(key) + std::ssize(link.file) +
                                   std::ssize(link.key)));
  contents_.links_.emplace(key, std::move(link));
  return absl::OkStatus();
}

// Each field may have its own copy of the labels, and of the chunks' description.
absl::Status Contents::Builder::AddFields(std::string_view key, const StoredTensor& structures) {
  const int64_t label_bytes = structures.labels ? structures.labels->MemoryBytes() : 0;
  const Chunking* chunking = structures.chunking.get();
  const int64_t chunking_bytes =
      chunking != nullptr ? std::ssize(chunking->fill) + chunking->codecs.size() * sizeof(Codec)
                          : 0;
  for (const Field& field : structures.structure->fields) {
    TS_RETURN_IF_ERROR(file_.Reserve(chunking_bytes + (field.shape.empty() ? 0 : label_bytes)));
    TS_RETURN_IF_ERROR(AddTensor(JoinKey(key, field.path), structures.FieldOf(field)));
  }
  return AddGroupOfFields(key, structures);
}

absl::Status Contents::Builder::AddGroupOfFields(std::string_view key,
                                                 const StoredTensor& structures) {
  if (structures.structure->fields.front().path.empty()) return absl::OkStatus();  // A bare array.
  Labels group = structures.LabelsOfStructure();
  TS_RETURN_IF_ERROR(file_.Reserve(group.MemoryBytes()));
  return AddGroup(key, std::move(group));
}

absl::Status Contents::Builder::AddGroup(std::string_view key, Labels labels) {
  TS_RETURN_IF_ERROR(file_.Reserve(kBytesOfAValue + std::ssize(key)));
  contents_.groups_.emplace(key, std::move(labels));
  return absl::OkStatus();
}

absl::Status Contents::Builder::AddTensor(std::string_view key,
                                          const absl::StatusOr<StoredTensor>& tensor) {
  if (!tensor.ok()) {
    return Add(key, 0, "error " + std::string(tensor.status().message()),
               [&] { return tensor.status(); });
  }
  if (tensor->structure != nullptr) return AddFields(key, *tensor);
  const Layout& layout = tensor->layout;
  std::string identity = "layout ";
  AppendBytes(layout.spec.type(), identity);
  AppendBytes(layout.spec.text_length(), identity);
  AppendBytes(layout.axis_order, identity);
  AppendBytes(layout.byte_order, identity);
  for (const int64_t length : layout.spec.shape()) AppendBytes(length, identity);
  if (tensor->labels || tensor->packing || tensor->chunking || tensor->virtual_layout) {
    TS_RETURN_IF_ERROR(file_.Reserve(kBytesOfAValue));
    identity = "unshared " + std::to_string(contents_.values_.size());
  }
  return Add(key, tensor->byte_offset, identity, [&] { return *tensor; });
}

absl::Status Contents::Builder::AddPart(std::string_view name, const ZipMember& member,
                                        DataType type, std::endian byte_order) {
  TS_ASSIGN_OR_RETURN(TensorSpec spec, TensorSpec::Make(type, {member.bytes / ByteWidth(type)}));
  return AddPart(
      name, WithinUncheckedMember({{std::move(spec), AxisOrder::kRowMajor, byte_order}}, member));
}

absl::Status Contents::Builder::AddPart(std::string_view name,
                                        const absl::StatusOr<StoredTensor>& tensor) {
  TS_RETURN_IF_ERROR(file_.Reserve(2 * kBytesOfAnEntry));  // A vector is copied as it doubles.
  TS_RETURN_IF_ERROR(AddTensor(std::string(kPartPrefix).append(name), tensor));
  contents_.parts_.push_back(contents_.entries_.back());
  contents_.entries_.pop_back();
  return absl::OkStatus();
}

// A shard has no offset, so that field keeps the order in which keys were added.
absl::Status Contents::Builder::AddShard(std::string_view key, std::string_view path) {
  return Add(key, std::ssize(contents_.entries_), std::string("shard ").append(path), [&] {
    return &*contents_.shards_.insert(std::filesystem::path(path).lexically_normal()).first;
  });
}

absl::Status Contents::Builder::Add(std::string_view key, int64_t byte_offset,
                                    const std::string& identity,
                                    const std::function<Value()>& make_value) {
  auto known = value_by_identity_.find(identity);
  if (known == value_by_identity_.end()) {
    TS_RETURN_IF_ERROR(file_.Reserve(kBytesOfAValue + 2 * std::ssize(identity)));
    known = value_by_identity_.emplace(identity, contents_.values_.size()).first;
    contents_.values_.push_back(make_value());
  }
  // A block never grows, so that entries can point into it.
  auto& blocks = contents_.key_blocks_;
  if (blocks.empty() || blocks.back().capacity() - blocks.back().size() < key.size()) {
    const size_t last = blocks.empty() ? 32 : blocks.back().capacity();
    const size_t bytes = std::max(key.size(), std::min(2 * last, kMaxKeyBlockBytes));
    TS_RETURN_IF_ERROR(file_.Reserve(static_cast<int64_t>(bytes)));
    blocks.emplace_back().reserve(bytes);
  }
  TS_RETURN_IF_ERROR(file_.Reserve(kBytesOfAnEntry));
  Entry& entry = contents_.entries_.emplace_back();
  entry.key_data_ = blocks.back().data() + blocks.back().size();
  entry.key_size_ = key.size();
  entry.value_ = known->second;
  entry.byte_offset_ = byte_offset;
  blocks.back().insert(blocks.back().end(), key.begin(), key.end());
  return absl::OkStatus();
}

Contents Contents::Builder::Finish() && {
  std::deque<Entry>& entries = contents_.entries_;
  const auto order = [](const Entry& entry) { return std::pair(entry.key(), -entry.byte_offset_); };
  if (!std::ranges::is_sorted(entries, {}, order)) std::ranges::sort(entries, {}, order);

  const auto repeated = static_cast<uint32_t>(contents_.values_.size());
  contents_.values_.emplace_back(Error(ErrorReason::kDamagedFile, "the header has its key twice"));
  for (size_t i = 1; i < entries.size(); ++i) {
    Entry& earlier = entries[i - 1];
    if (earlier.key() == entries[i].key() && contents_.ShardOf(earlier) == nullptr) {
      earlier.value_ = repeated;
    }
  }
  entries.erase(std::ranges::unique(entries, {}, &Entry::key).begin(), entries.end());
  std::ranges::sort(contents_.parts_, {}, &Entry::key);
  return std::move(contents_);
}

}  // namespace tensorslice::format
