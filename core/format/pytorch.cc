// A checkpoint is a pickle, whose tensors are views of storages. Storages are members of a zip
// archive or, in the legacy layout, follow the pickle.
#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "format/readers.h"
#include "format/zip.h"
#include "pytorch_tensor.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

// Names each tensor by the keys and positions that lead to it, with '/' between them. A key
// that is neither text nor an integer stands as '#' and its position. The Python client follows the
// same rules, in pickled.py, to tell which of a pickle's tensors a name means.
class TensorNamer {
 public:
  TensorNamer(const Pickle& pickle, std::endian byte_order, StorageFinder find,
              Contents::Builder& builder)
      : pickle_(pickle),
        byte_order_(byte_order),
        find_(find),
        builder_(builder),
        is_passed_over_(pickle.nodes().size()) {}

  absl::Status NameAll() && { return Visit(pickle_.root(), "", 0); }

 private:
  static constexpr int kMaxNesting = 128;
  static constexpr int64_t kMaxTensors = int64_t{1} << 20U;

  // `path` is empty, or starts with '/'.
  absl::Status Visit(Pickle::Value value, const std::string& path, int depth) {
    if (value.kind != Pickle::Value::Kind::kNode || is_passed_over_[value.number])
      return absl::OkStatus();
    const Pickle::Node& node = pickle_.NodeOf(value);
    steps_ += std::ssize(node.items) + std::ssize(node.pairs);
    if (depth == kMaxNesting)
      return Error(ErrorReason::kLimitExceeded, "the pickle nests more than %d deep", kMaxNesting);
    if (tensors_ == kMaxTensors || steps_ > Pickle::kMaxOperations) {
      return Error(ErrorReason::kLimitExceeded,
                   "with what it repeats, the pickle holds more than %d tensors or %d values",
                   kMaxTensors, Pickle::kMaxOperations);
    }
    if (const auto tensor = ParseTorchTensor(pickle_, node, byte_order_, find_)) {
      ++tensors_;
      return builder_.AddTensor(std::string_view(path).substr(path.empty() ? 0 : 1), *tensor);
    }
    // The flag ends a circle now, and later spares the repeats of what has no tensor.
    is_passed_over_[value.number] = true;
    const int64_t tensors_before = tensors_;
    TS_RETURN_IF_ERROR(VisitParts(node, path, depth + 1));
    is_passed_over_[value.number] = tensors_ == tensors_before;
    return absl::OkStatus();
  }

  absl::Status VisitParts(const Pickle::Node& node, const std::string& path, int depth) {
    const auto visit = [&](Pickle::Value key, int64_t position, Pickle::Value value) {
      if (value.kind != Pickle::Value::Kind::kNode || is_passed_over_[value.number])
        return absl::OkStatus();
      const std::string_view text = pickle_.TextOf(key);
      // A whole module keeps its parts under these keys, which its state_dict does not name.
      if (text == "_modules" || text == "_parameters" || text == "_buffers")
        return Visit(value, path, depth);
      const std::string part = key.kind == Pickle::Value::Kind::kText ? std::string(text)
                               : key.kind == Pickle::Value::Kind::kInteger
                                   ? std::to_string(key.number)
                                   : "#" + std::to_string(position);
      return Visit(value, (path + '/' + part).substr(0, Pickle::kMaxTextBytes), depth);
    };
    for (int64_t i = 0; i < std::ssize(node.items); ++i)
      TS_RETURN_IF_ERROR(visit({Pickle::Value::Kind::kInteger, i}, i, node.items[i]));
    for (int64_t i = 0; i + 1 < std::ssize(node.pairs); i += 2)
      TS_RETURN_IF_ERROR(visit(node.pairs[i], i / 2, node.pairs[i + 1]));
    if (!node.pairs.empty()) return absl::OkStatus();
    // Python 2 passed an OrderedDict its items as a list of pairs.
    const auto& arguments = pickle_.NodeOf(node.arguments).items;
    if (pickle_.TextOf(node.callable) == "collections.OrderedDict" && arguments.size() == 1) {
      for (int64_t position = 0; const Pickle::Value item : pickle_.NodeOf(arguments[0]).items) {
        ++steps_;
        if (const auto& pair = pickle_.NodeOf(item).items; pair.size() == 2)
          TS_RETURN_IF_ERROR(visit(pair[0], position++, pair[1]));
      }
    } else if (!node.is_persistent_id) {  // A named tuple has its items here.
      TS_RETURN_IF_ERROR(Visit(node.arguments, path, depth));
    }
    return Visit(node.state, path, depth);
  }

  const Pickle& pickle_;
  const std::endian byte_order_;
  StorageFinder find_;
  Contents::Builder& builder_;
  std::vector<bool> is_passed_over_;  // A flag for each node.
  int64_t tensors_ = 0;
  int64_t steps_ = 0;
};

// Returns each storage that the pickle names, by its key.
absl::StatusOr<std::map<std::string_view, DataType>> StorageTypes(const HeaderSource& file,
                                                                  const Pickle& pickle) {
  constexpr int64_t kBytesOfAStorage = 192;  // For its type and its place.
  std::map<std::string_view, DataType> types;
  for (const Pickle::Node& node : pickle.nodes()) {
    if (!node.is_persistent_id) continue;
    const absl::StatusOr<TorchStorage> storage = ParseTorchStorage(pickle, node);
    if (storage.ok() && types.emplace(storage->key, storage->type).second)
      TS_RETURN_IF_ERROR(file.Reserve(kBytesOfAStorage));
  }
  return types;
}

// What both layouts come down to.
absl::StatusOr<Contents> ContentsOf(const HeaderSource& file, const Pickle& pickle,
                                    const ZipMember& pickle_bytes,
                                    const std::map<std::string_view, DataType>& storage_types,
                                    StorageFinder find, std::endian byte_order) {
  Contents::Builder builder(file);
  TS_RETURN_IF_ERROR(TensorNamer(pickle, byte_order, find, builder).NameAll());
  TS_RETURN_IF_ERROR(builder.AddPart("pickle", pickle_bytes));
  for (const auto& [key, type] : storage_types) {
    // The tensors of a storage that cannot be found carry the error.
    if (const absl::StatusOr<ZipMember> bytes = find(key); bytes.ok())
      TS_RETURN_IF_ERROR(
          builder.AddPart(std::string("storage/").append(key), *bytes, type, byte_order));
  }
  return std::move(builder).Finish();
}

absl::Status MissingStorage(std::string_view key) {
  return Error(ErrorReason::kDamagedFile, "its storage %s is missing", Quote(key));
}

// All members lie in one folder, which may have any name.
absl::StatusOr<Contents> ReadZippedCheckpoint(const HeaderSource& file) {
  TS_ASSIGN_OR_RETURN(const ZipDirectory directory, ReadZipDirectory(file));
  const auto found = std::ranges::find_if(directory, [](const auto& member) {
    return member.first.ends_with("/data.pkl") && std::ranges::count(member.first, '/') == 1;
  });
  if (found == directory.end())
    return Error(ErrorReason::kUnsupportedFormat,
                 "this zip archive is no PyTorch checkpoint: it has no data.pkl");
  AnticipateMembers(file, directory);
  const std::string folder = found->first.substr(0, found->first.find('/') + 1);
  std::endian byte_order = std::endian::little;
  if (const auto mark = directory.find(folder + "byteorder"); mark != directory.end()) {
    TS_ASSIGN_OR_RETURN(const ZipMember member, LocateMember(file, mark->second));
    TS_ASSIGN_OR_RETURN(const std::string order, OpenMember(file, member).ReadStart());
    if (order == "big") byte_order = std::endian::big;
  }
  TS_ASSIGN_OR_RETURN(const ZipMember member, LocateMember(file, found->second));
  const HeaderSource pickled = OpenMember(file, member);
  FieldReader fields(pickled, 0);
  TS_ASSIGN_OR_RETURN(const Pickle pickle, Pickle::Read(pickled, fields));
  TS_ASSIGN_OR_RETURN(const auto types, StorageTypes(file, pickle));
  std::map<std::string_view, absl::StatusOr<ZipMember>> located;  // Locating one takes a read.
  const auto find = [&](std::string_view key) -> absl::StatusOr<ZipMember> {
    if (const auto known = located.find(key); known != located.end()) return known->second;
    const auto storage = directory.find((folder + "data/").append(key));
    if (storage == directory.end()) return MissingStorage(key);
    return located[key] = LocateMember(file, storage->second);
  };
  return ContentsOf(file, pickle, member, types, find, byte_order);
}

// Five pickles come first: a magic number, a version, facts about the writer, the object, and the
// keys of the storages. Each storage then follows as a count and its little-endian elements.
absl::StatusOr<Contents> ReadLegacyCheckpoint(const HeaderSource& file) {
  FieldReader fields(file, 0);
  for (int i = 0; i < 3; ++i) TS_RETURN_IF_ERROR(Pickle::Read(file, fields).status());
  const int64_t start = fields.position();
  TS_ASSIGN_OR_RETURN(const Pickle pickle, Pickle::Read(file, fields));
  const int64_t pickle_bytes = fields.position() - start;
  TS_ASSIGN_OR_RETURN(const Pickle keys, Pickle::Read(file, fields));
  TS_ASSIGN_OR_RETURN(const auto types, StorageTypes(file, pickle));

  std::map<std::string_view, ZipMember> located;
  int64_t offset = fields.position();
  for (const Pickle::Value key : keys.NodeOf(keys.root()).items) {
    const auto type = types.find(keys.TextOf(key));
    if (type == types.end()) break;  // Without its type, nothing after it can be found.
    TS_ASSIGN_OR_RETURN(const std::string count, file.Read(offset, 8));
    const int64_t bytes =
        CheckedMultiply(static_cast<int64_t>(DecodeLittleEndian(count)), ByteWidth(type->second))
            .value_or(INT64_MAX);
    TS_RETURN_IF_ERROR(file.Require(offset + 8, bytes));
    located[type->first] = {offset + 8, bytes, bytes};
    offset += 8 + bytes;
  }
  const auto find = [&](std::string_view key) -> absl::StatusOr<ZipMember> {
    const auto storage = located.find(key);
    if (storage == located.end()) return MissingStorage(key);
    return storage->second;
  };
  return ContentsOf(file, pickle, {start, pickle_bytes, pickle_bytes}, types, find,
                    std::endian::little);
}

}  // namespace

// Protocol 1 writes the magic number in decimal digits.
bool LooksLikeLegacyPytorch(std::string_view start) {
  return start.find("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") != std::string_view::npos ||
         start.starts_with("L119547037146038801333356L");
}

absl::StatusOr<Contents> ReadPytorch(const HeaderSource& file) {
  TS_ASSIGN_OR_RETURN(const std::string start, file.ReadStart());
  if (LooksLikeZip(start)) return ReadZippedCheckpoint(file);
  if (LooksLikeLegacyPytorch(start)) return ReadLegacyCheckpoint(file);
  return Error(ErrorReason::kUnsupportedFormat,
               "torch.save did not write this file: it starts with %s", Quote(start.substr(0, 8)));
}

}  // namespace tensorslice::format
