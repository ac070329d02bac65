// GET /browse/NAME describes a tensor, and GET /browse/FOLDER/ gives a page of what a folder holds.
#include "absl/strings/escaping.h"
#include "web/web_call.h"
#include "wire/status.h"

namespace tensorslice::server {
namespace {

Json OutlineOf(const TensorInfo& tensor) {
  return {{"name", tensor.name}, {"dtype", tensor.spec.TypeName()}, {"shape", tensor.spec.shape()}};
}

class BrowseCall final : public WebCall {
 public:
  explicit BrowseCall(const IncomingCall& incoming) : WebCall(incoming) {}

 private:
  absl::Status OnRequest() override {
    TS_RETURN_IF_ERROR(CheckParameters({"page"}));
    const bool is_folder = rest_of_path().empty() || rest_of_path().ends_with('/');
    const Store& store = resources().store;
    const Work work =
        is_folder ? store.WorkToList(rest_of_path()) : store.WorkToOpen({rest_of_path()});
    return Then({work}, [this, is_folder, work]() -> absl::Status {
      const Workers& waiters = engine().scheduler.WaitersFor(work);
      TS_ASSIGN_OR_RETURN(const Json answer,
                          is_folder ? PageOfFolder(waiters) : DescriptionOfTensor(waiters));
      return FinishWithJson(answer);
    });
  }

  absl::StatusOr<Json> DescriptionOfTensor(const Workers& waiters) const {
    TS_ASSIGN_OR_RETURN(const TensorInfo tensor,
                        resources().store.Info({rest_of_path()}, Attributes::kAll, waiters));
    Json answer = OutlineOf(tensor);
    answer["version"] = tensor.version;
    answer["dims"] = tensor.dimension_names;
    answer["chunks"] = tensor.chunk_shape;
    answer["element_bytes"] = tensor.spec.element_bytes();
    if (tensor.decoded_type) answer["decoded_dtype"] = NameOf(*tensor.decoded_type);
    TS_ASSIGN_OR_RETURN(answer["attrs"], ReadAttributes(*tensor.attributes, *call().ticket));
    return answer;
  }

  absl::StatusOr<Json> PageOfFolder(const Workers& waiters) const {
    constexpr int32_t kPageSize = 200;
    ListQuery query{.prefix = rest_of_path(), .page_size = kPageSize, .shallow = true};
    if (!absl::WebSafeBase64Unescape(Parameter("page"), &query.page_token))
      return Error(ErrorReason::kMalformedMessage,
                   "the page is not one that this server has named");
    TS_ASSIGN_OR_RETURN(const Listing page,
                        resources().store.List(query, Skipped::kLeaveOut, waiters));
    Json answer = {{"folders", page.folders},
                   {"tensors", Json::array()},
                   {"problems", Json::array()},
                   {"next_page", absl::WebSafeBase64Escape(page.next_page_token)}};
    for (const TensorInfo& tensor : page.tensors) answer["tensors"].push_back(OutlineOf(tensor));
    for (const auto& [name, error] : page.problems)
      answer["problems"].push_back({{"name", name}, {"message", wire::TextOf(error)}});
    const auto group = resources().store.LabelsOfGroup({rest_of_path()}, waiters);
    TS_ASSIGN_OR_RETURN(answer["attrs"],
                        ReadAttributes(group.ok() ? *group->attributes : "", *call().ticket));
    return answer;
  }
};

}  // namespace

Call* NewBrowseCall(const IncomingCall& incoming) { return new BrowseCall(incoming); }

}  // namespace tensorslice::server
