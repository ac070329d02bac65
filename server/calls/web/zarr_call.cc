// GET /zarr/v2/NAME/FILE, where NAME is a tensor, a group or a folder. "v3" may stand for "v2", and
// "@VERSION" may follow either.
#include <set>
#include <utility>

#include "absl/strings/str_split.h"
#include "tensorslice/internal/text.h"
#include "web/view_call.h"
#include "web/zarr_metadata.h"
#include "wire/status.h"

namespace tensorslice::server {
namespace {

// Makes the files of metadata for one call, on a thread that may block.
class ZarrCatalog {
 public:
  ZarrCatalog(Store& store, const Workers& waiters, Ticket& ticket, ZarrVersion version,
              std::string pin)
      : store_(store),
        waiters_(waiters),
        ticket_(ticket),
        version_(version),
        pin_(std::move(pin)) {}

  // A name that is both a tensor and a folder is the tensor.
  absl::StatusOr<Json> Read(const std::string& name, const std::string& file) {
    const absl::StatusOr<TensorInfo> tensor =
        name.empty() ? absl::NotFoundError("")
                     : store_.Info({name, pin_}, Attributes::kAll, waiters_);
    if (!tensor.ok() && !IsAbsence(tensor.status())) return tensor.status();
    const std::string folder = name.empty() ? "" : name + '/';
    if (!tensor.ok() && !name.empty()) {
      TS_ASSIGN_OR_RETURN(const bool is_group, file == ".zarray" ? false : IsGroup(folder));
      if (!is_group)
        return MakeError(ErrorReason::kNotFound, std::string(tensor.status().message()));
    }
    if (!tensor.ok() && !pin_.empty())
      return Error(ErrorReason::kInvalidName, "%s is a group, and only a tensor has a version",
                   Quote(name));
    TS_ASSIGN_OR_RETURN(Json files, tensor.ok() ? FilesOfArray(*tensor) : FilesOfGroup(folder));
    Json members = Json::object();
    if (!tensor.ok() && file != ".zgroup" && file != ".zarray") {
      TS_ASSIGN_OR_RETURN(members, MembersOf(folder));
    }
    if (!left_out_.empty()) {
      Json& attributes =
          version_ == ZarrVersion::k2 ? files[".zattrs"] : files["zarr.json"]["attributes"];
      attributes["tensorslice_left_out"] = std::move(left_out_);
    }
    if (file == ".zmetadata" || (file == "zarr.json" && !tensor.ok()))
      return Consolidated(std::move(files), std::move(members));
    if (files.contains(file)) return std::move(files[file]);
    return Error(ErrorReason::kNotFound, "%s has no %s", Quote(name), file);
  }

 private:
  static constexpr int64_t kMaxMembers = 100'000;
  static constexpr int64_t kBytesOfAMember = 4 << 10;

  static bool IsAbsence(const absl::Status& error) {
    return absl::IsNotFound(error) || DetailsOf(error).reason == ErrorReason::kInvalidName;
  }

  absl::StatusOr<bool> IsGroup(const std::string& folder) const {
    absl::Status labels = store_.LabelsOfGroup({folder}, waiters_).status();
    if (labels.ok()) return true;
    if (!IsAbsence(labels)) return labels;
    ListQuery query{.prefix = folder, .page_size = 1, .shallow = true};
    do {
      const absl::StatusOr<Listing> page = store_.List(query, Skipped::kLeaveOut, waiters_);
      if (!page.ok()) return IsAbsence(page.status()) ? absl::StatusOr<bool>(false) : page.status();
      if (page->tensors.size() + page->folders.size() + page->problems.size() > 0) return true;
      query.page_token = page->next_page_token;
    } while (!query.page_token.empty());
    return false;
  }

  absl::StatusOr<Json> FilesOfArray(const TensorInfo& listed) const {
    TS_ASSIGN_OR_RETURN(
        const TensorInfo tensor,
        listed.attributes ? listed : store_.Info({listed.name}, Attributes::kAll, waiters_));
    TS_ASSIGN_OR_RETURN(const ZarrArray array, ZarrArray::Of(tensor));
    TS_ASSIGN_OR_RETURN(Json attributes,
                        ZarrAttributesOf(*tensor.attributes, tensor.attribute_types, ticket_));
    return array.FilesOf(version_, std::move(attributes));
  }

  absl::StatusOr<Json> FilesOfGroup(const std::string& folder) const {
    absl::StatusOr<format::Labels> labels = store_.LabelsOfGroup({folder}, waiters_);
    if (IsAbsence(labels.status())) labels = format::Labels();
    TS_RETURN_IF_ERROR(labels.status());
    TS_ASSIGN_OR_RETURN(Json attributes,
                        ZarrAttributesOf(*labels->attributes, labels->attribute_types, ticket_));
    return FilesOfZarrGroup(version_, std::move(attributes));
  }

  // Returns the files of all arrays and groups below `folder`, by their paths from there.
  absl::StatusOr<Json> MembersOf(const std::string& folder) {
    Json members = Json::object();
    ListQuery query{.prefix = folder};
    do {
      TS_ASSIGN_OR_RETURN(const Listing page, store_.List(query, Skipped::kLeaveOut, waiters_));
      for (const auto& [name, error] : page.problems) TS_RETURN_IF_ERROR(LeaveOut(name, error));
      for (const TensorInfo& tensor : page.tensors)
        TS_RETURN_IF_ERROR(AddMember(folder, tensor, members));
      if (std::ssize(members) + std::ssize(left_out_) > kMaxMembers) {
        return Error(ErrorReason::kLimitExceeded,
                     "%s has over %d arrays and groups; open one of them", Quote(folder),
                     kMaxMembers);
      }
      query.page_token = page.next_page_token;
    } while (!query.page_token.empty());
    return members;
  }

  // An array has no members, so what lies below one is served only under its own name.
  absl::Status AddMember(const std::string& folder, const TensorInfo& tensor, Json& members) {
    const std::string path = tensor.name.substr(folder.size());
    if (path.find_first_of("#?%") != std::string::npos) {
      return LeaveOut(tensor.name, Error(ErrorReason::kInvalidName,
                                         "clients do not escape the '#', '?' or '%%' of a member; "
                                         "open it by its own URL, with those escaped"));
    }
    for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
      const std::string parent = path.substr(0, end);
      if (arrays_.contains(parent)) return absl::OkStatus();
      if (members.contains(parent)) continue;
      TS_RETURN_IF_ERROR(ticket_.Reserve({.memory_bytes = kBytesOfAMember}));
      absl::StatusOr<Json> files = FilesOfGroup(folder + parent + '/');
      if (!files.ok()) TS_RETURN_IF_ERROR(LeaveOut(folder + parent, files.status()));
      members[parent] = std::move(files).value_or(FilesOfZarrGroup(version_, Json::object()));
    }
    absl::StatusOr<Json> files = FilesOfArray(tensor);
    if (!files.ok()) return LeaveOut(tensor.name, files.status());
    arrays_.insert(path);
    members[path] = *std::move(files);
    return ticket_.Reserve({.memory_bytes = kBytesOfAMember});
  }

  absl::Status LeaveOut(const std::string& name, const absl::Status& error) {
    if (!IsLasting(error)) return error;
    left_out_[name] = wire::TextOf(error);
    return ticket_.Reserve({.memory_bytes = kBytesOfAMember});
  }

  Json Consolidated(Json files, Json members) const {
    if (version_ == ZarrVersion::k2) {
      for (const auto& [path, own] : members.items()) {
        for (const auto& [name, file] : own.items())
          files[format::JoinKey(path, name)] = std::move(file);
      }
      return {{"zarr_consolidated_format", 1}, {"metadata", std::move(files)}};
    }
    for (Json& own : members) own = Json(std::move(own["zarr.json"]));
    Json& group = files["zarr.json"];
    group["consolidated_metadata"] = {
        {"kind", "inline"}, {"must_understand", false}, {"metadata", std::move(members)}};
    return std::move(group);
  }

  Store& store_;
  const Workers& waiters_;
  Ticket& ticket_;
  const ZarrVersion version_;
  const std::string pin_;  // If not empty, the version that the tensor must have.
  std::set<std::string> arrays_;
  Json left_out_ = Json::object();
};

class ZarrCall final : public ViewCall {
 public:
  explicit ZarrCall(const IncomingCall& incoming) : ViewCall(incoming) {}

 private:
  absl::Status OnRequest() override {
    using Halves = std::pair<std::string, std::string>;
    const Halves halves = absl::StrSplit(rest_of_path(), absl::MaxSplits('/', 1));
    const Halves root = absl::StrSplit(halves.first, absl::MaxSplits('@', 1));
    if (root.first != "v2" && root.first != "v3")
      return Error(ErrorReason::kNotFound, "the stores are below /zarr/v2/ and /zarr/v3/");
    const ZarrVersion version = root.first == "v2" ? ZarrVersion::k2 : ZarrVersion::k3;
    const size_t start_of_file = halves.second.rfind('/') + 1;
    const Stored named{halves.second.substr(0, std::max<size_t>(start_of_file, 1) - 1),
                       root.second};
    const std::string file = halves.second.substr(start_of_file);
    if (const std::optional<Shape> position = ParseChunkName(version, file))
      return ServeChunk(named, *position);
    const bool is_metadata =
        version == ZarrVersion::k3
            ? file == "zarr.json"
            : file == ".zarray" || file == ".zattrs" || file == ".zgroup" || file == ".zmetadata";
    if (is_metadata) return ServeMetadata(named, version, file);
    return Error(ErrorReason::kNotFound,
                 "%s is no file of a store; give the URL to a reader of Zarr %d", Quote(file),
                 static_cast<int>(version));
  }

  absl::Status ServeChunk(const Stored& named, const Shape& position) {
    web().DenyAbsence();
    return Describe(named,
                    [this, position,
                     is_pinned = !named.version.empty()](const TensorInfo& tensor) -> absl::Status {
                      TS_ASSIGN_OR_RETURN(const ZarrArray array, ZarrArray::Of(tensor));
                      TS_ASSIGN_OR_RETURN(Steps steps, array.StepsOfChunk(position));
                      return ServeView(tensor, std::move(steps),
                                       {.headers = {{"Content-Type", "application/octet-stream"}}},
                                       is_pinned, FormatShape(array.chunk_shape()));
                    });
  }

  absl::Status ServeMetadata(const Stored& named, ZarrVersion version, const std::string& file) {
    Store& store = resources().store;
    const Work work = std::max(store.WorkToOpen(named), store.WorkToList(named.name));
    return Then({work}, [=, this, &store]() -> absl::Status {
      ZarrCatalog catalog(store, engine().scheduler.WaitersFor(work), *call().ticket, version,
                          named.version);
      TS_ASSIGN_OR_RETURN(const Json document, catalog.Read(named.name, file));
      return FinishWithJson(document);
    });
  }
};

}  // namespace

Call* NewZarrCall(const IncomingCall& incoming) { return new ZarrCall(incoming); }

}  // namespace tensorslice::server
