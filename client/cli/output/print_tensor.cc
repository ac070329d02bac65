#include "output/print_tensor.h"

#include <string>

#include "output/element_text.h"

namespace tensorslice::cli {
namespace {

constexpr size_t kLineWidth = 75;

class Printer {
 public:
  Printer(const Excerpt& excerpt, std::ostream& out)
      : excerpt_(excerpt),
        rank_(excerpt.spec().rank()),
        text_(StyleElements(excerpt.spec(), excerpt.bytes())),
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
      for (int64_t i = 0; i < Length(axis); ++i) {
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
      if (!line.empty() && line.size() + 1 + word.size() > room) {
        line.erase(line.find_last_not_of(' ') + 1);
        out_ << line << '\n' << std::string(rank_, ' ');
        line.clear();
      }
      if (!line.empty()) line += ' ';
      line += word;
    };
    for (int64_t i = 0; i < Length(rank_ - 1); ++i) {
      if (FollowsGap(rank_ - 1, i)) add("...");
      add(text_(next_element_++));
    }
    out_ << line;
  }

  int64_t Length(int axis) const { return excerpt_.spec().shape()[axis]; }

  bool FollowsGap(int axis, int64_t position) const {
    return position == Excerpt::kEdgeLength && excerpt_.HasGap(axis);
  }

  const Excerpt& excerpt_;
  int rank_;
  ElementText text_;
  std::ostream& out_;
  int64_t next_element_ = 0;
};

}  // namespace

void PrintTensor(const Excerpt& excerpt, std::ostream& out) {
  if (excerpt.spec().element_count() == 0) {
    out << "[]";
  } else {
    Printer(excerpt, out).PrintBlock(0);
  }
  out << '\n';
}

}  // namespace tensorslice::cli
