// What the parser of any format finds in a file.
#pragma once

#include <bit>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "format/header_source.h"
#include "format/stored_tensor.h"

namespace tensorslice::format {

// A file's keys in byte order. Each stands for a tensor, for an error that leaves the other keys
// usable, or for the same key in another file, its shard. A format without keys has one, which is
// empty. A key takes 24 bytes beside its text, since a checkpoint can have millions.
//
// A checkpoint also has *parts*: stretches of the file itself, such as its header, from which a
// client rebuilds what was saved. Their keys start with ".file/", and are found but never listed.
//
// Contents are move-only, and thread-safe once built.
class Contents {
 public:
  class Builder;

  // An entry is valid for as long as its Contents, even if those are moved.
  class Entry {
   public:
    std::string_view key() const { return {key_data_, key_size_}; }

   private:
    friend Contents;
    const char* key_data_ = nullptr;
    uint32_t key_size_ = 0;
    uint32_t value_ = 0;  // An index into values_.
    int64_t byte_offset_ = 0;
  };
  using Entries = std::ranges::subrange<std::deque<Entry>::const_iterator>;

  static constexpr std::string_view kPartPrefix = ".file/";

  using Links = std::map<std::string, Link, std::less<>>;

  // Returns the contents of a format without keys. A structure stays whole.
  static Contents Of(const StoredTensor& tensor);

  // NOLINTNEXTLINE(performance-noexcept-move-constructor): a deque's allocates.
  Contents(Contents&&) = default;
  Contents& operator=(Contents&&) = default;

  // Says that an upload has made the file, and gave it these labels, which may be null.
  void MarkAsUpload(std::string id, std::shared_ptr<const Labels> labels) {
    upload_id_ = std::move(id);
    labels_ = std::move(labels);
  }

  // Returns the entries whose keys do not come before `first`, without the parts.
  Entries From(std::string_view first = "") const;

  // Returns null if there is no such key.
  const Entry* Find(std::string_view key) const;

  // Returns the shard's path from this file's directory, or null if `entry` names no shard. The
  // path is in normal form, and otherwise unchecked.
  const std::string* ShardOf(const Entry& entry) const;

  // `entry` must name no shard.
  absl::StatusOr<StoredTensor> TensorOf(const Entry& entry) const;

  // Returns the link that has `key`, or the key of a group above it, or else null.
  const Links::value_type* LinkOnTheWayTo(std::string_view key) const;

  const Links& links() const { return links_; }
  const std::set<std::string, std::less<>>& shards() const { return shards_; }
  const std::string& upload_id() const { return upload_id_; }

  // Returns the labels of the file as a whole, or null. Tensors without labels get these.
  const std::shared_ptr<const Labels>& labels() const { return labels_; }

  // Returns the labels of the group that has this key, which for the whole file is empty, or null.
  const Labels* LabelsOfGroup(std::string_view key) const;

  // Returns the keys and labels of the groups whose keys do not come before `first`.
  auto GroupsFrom(std::string_view first = "") const {
    return std::ranges::subrange(groups_.lower_bound(first), groups_.end());
  }

 private:
  // Keys share their values, of which there are usually few. A shard points into shards_.
  using Value = std::variant<StoredTensor, absl::Status, const std::string*>;

  Contents() = default;

  std::deque<Entry> entries_;
  std::vector<Entry> parts_;
  std::vector<std::vector<char>> key_blocks_;
  std::vector<Value> values_;
  std::set<std::string, std::less<>> shards_;
  std::string upload_id_;
  std::shared_ptr<const Labels> labels_;
  std::map<std::string, Labels, std::less<>> groups_;
  Links links_;
};

// Takes keys in any order, and reserves their memory from `file`, which must outlive the builder.
class Contents::Builder {
 public:
  explicit Builder(const HeaderSource& file) : file_(file) {}

  // An array of structures becomes a group of its fields.
  absl::Status AddTensor(std::string_view key, const absl::StatusOr<StoredTensor>& tensor);
  absl::Status AddShard(std::string_view key, std::string_view path);
  // The part is a vector of the elements that `member` holds. Each name may be added once.
  absl::Status AddPart(std::string_view name, const ZipMember& member,
                       DataType type = DataType::kUint8,
                       std::endian byte_order = std::endian::little);
  absl::Status AddPart(std::string_view name, const absl::StatusOr<StoredTensor>& tensor);
  absl::Status AddGroup(std::string_view key, Labels labels);
  absl::Status AddGroupOfFields(std::string_view key, const StoredTensor& structures);
  absl::Status AddLink(std::string_view key, Link link);
  void SetLabels(Labels labels) {
    contents_.labels_ = std::make_shared<const Labels>(std::move(labels));
  }

  // Of a key that was added twice the last shard counts, and a tensor becomes an error.
  Contents Finish() &&;

 private:
  absl::Status AddFields(std::string_view key, const StoredTensor& structures);

  // `identity` tells the value from all others, and `make_value` is called only for a new one.
  absl::Status Add(std::string_view key, int64_t byte_offset, const std::string& identity,
                   const std::function<Value()>& make_value);

  const HeaderSource& file_;
  Contents contents_;
  std::unordered_map<std::string, uint32_t> value_by_identity_;
};

}  // namespace tensorslice::format
