#include "commands/name_pattern.h"

#include <fnmatch.h>

#include <vector>

#include "format/formats.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::cli {

NamePattern::NamePattern(std::string_view text) {
  while (text.starts_with("./")) text.remove_prefix(2);
  if (text != ".") text_ = text;
}

bool NamePattern::Matches(const std::string& name) const {
  if (name.starts_with(text_)) return true;
  const std::string glob = text_.ends_with('/') ? text_ + '*' : text_;
  return fnmatch(glob.c_str(), name.c_str(), FNM_LEADING_DIR | FNM_NOESCAPE) == 0;
}

std::string NamePattern::HintOnMiss() const {
  const format::FormatTable formats;
  const auto file = formats.Split("", text_.substr(text_.rfind('/') + 1));
  const bool has_extension =
      text_.ends_with(".zarr") || (file && file->format != &formats.unnamed());
  return has_extension ? "; a glob matches names as 'ls' shows them, without the file's extension"
                       : "";
}

absl::Status ForEachPage(const NamePattern& pattern, ListQuery query, const Context& context,
                         absl::FunctionRef<absl::Status(const Listing&)> take) {
  query.prefix = pattern.prefix();
  do {
    TS_ASSIGN_OR_RETURN(Listing page,
                        context.client.ListWithSkipped(query, context.MakeCallOptions()));
    if (pattern.is_glob()) {
      const auto differs = [&](const auto& item) { return !pattern.Matches(item.name); };
      std::erase_if(page.tensors, differs);
      std::erase_if(page.problems, differs);
      std::erase_if(page.names, [&](const std::string& name) { return !pattern.Matches(name); });
    }
    TS_RETURN_IF_ERROR(take(page));
    query.page_token = page.next_page_token;
  } while (!query.page_token.empty());
  return absl::OkStatus();
}

}  // namespace tensorslice::cli
