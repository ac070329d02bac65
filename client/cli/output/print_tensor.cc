#include "output/print_tensor.h"

#include <algorithm>
#include <string>

#include "output/element_text.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

constexpr size_t kLineWidth = 75;

class Printer {
 public:
  Printer(const TensorSpec& whole, const Tensor& shown, std::ostream& out)
      : whole_(whole.shape()),
        shown_(shown.spec().shape()),
        rank_(whole.rank()),
        text_(StyleElements(shown.spec(), shown.bytes())),
        out_(out) {}

  // Prints the next elements, as many as fill the axes from `axis` on.
  void PrintBlock(int axis) {
    if (axis == rank_) {
      out_ << text_(next_element_++);
      return;
    }
    out_ << '[';
    if (axis == rank_ - 1) {
      PrintRow();
    } else {
      const std::string between = std::string(rank_ - 1 - axis, '\n') + std::string(axis + 1, ' ');
      for (int64_t i = 0; i < shown_[axis]; ++i) {
        if (i > 0) out_ << between;
        if (FollowsGap(axis, i)) out_ << "..." << between;
        PrintBlock(axis + 1);
      }
    }
    out_ << ']';
  }

 private:
  // Every line leaves room for all the opening brackets on its left and the closing on its right.
  void PrintRow() {
    const size_t room = kLineWidth - 2 * rank_;
    std::string line;
    const auto add = [&](const std::string& word) {
      if (!line.empty() && CharacterCount(line) + 1 + CharacterCount(word) > room) {
        line.erase(line.find_last_not_of(' ') + 1);
        out_ << line << '\n' << std::string(rank_, ' ');
        line.clear();
      }
      if (!line.empty()) line += ' ';
      line += word;
    };
    for (int64_t i = 0; i < shown_.back(); ++i) {
      if (FollowsGap(rank_ - 1, i)) add("...");
      add(text_(next_element_++));
    }
    out_ << line;
  }

  bool FollowsGap(int axis, int64_t position) const {
    return position == kCornerLength && shown_[axis] < whole_[axis];
  }

  const Shape& whole_;
  const Shape& shown_;
  int rank_;
  ElementText text_;
  std::ostream& out_;
  int64_t next_element_ = 0;
};

}  // namespace

absl::StatusOr<Steps> StepsToShown(const TensorSpec& whole) {
  constexpr int64_t kMaxUnabridgedElements = 1000;
  constexpr int64_t kMaxShownElements = int64_t{1} << 22U;
  if (whole.element_count() <= kMaxUnabridgedElements) return Steps();
  IndexStep corners{.mode = IndexMode::kOuter};
  int64_t count = 1;
  for (const int64_t length : whole.shape()) {
    count *= std::min(length, 2 * kCornerLength);
    corners.terms.emplace_back(Slice());
    if (length <= 2 * kCornerLength) continue;
    IndexArray& ends = corners.terms.back().emplace<IndexArray>();
    ends.shape.push_back(2 * kCornerLength);
    ends.positions = {0, 1, 2, -3, -2, -1};
  }
  if (count <= kMaxShownElements) return Steps{std::move(corners)};
  return Error(ErrorReason::kLimitExceeded,
               "printing %s would show %d elements, above the limit of %d; save it with -o",
               whole.ToString(), count, kMaxShownElements);
}

void PrintTensor(const TensorSpec& whole, const Tensor& shown, std::ostream& out) {
  if (whole.element_count() == 0) {
    out << "[]";
  } else {
    Printer(whole, shown, out).PrintBlock(0);
  }
  out << '\n';
}

}  // namespace tensorslice::cli
