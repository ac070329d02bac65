#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "summary/kernels.h"
#include "tensorslice/summary.h"

namespace tensorslice::cpu {

// The totals of further elements of some results, each of which has `count` of them.
struct Strands {
  // Returns which of the totals is that strand of that result, both counted from 0.
  int64_t IndexOf(int64_t result, int64_t strand) const {
    return are_adjacent ? result * count + strand : strand * results + result;
  }

  int64_t first_result = 0;
  int64_t results = 0;
  int64_t count = 1;
  bool are_adjacent = false;  // Whether the strands of one result follow each other.
  int64_t elements = 0;       // Of each strand.
};

// What is known of some results of a summary, from the elements that have been added so far. Use it
// from one thread at a time.
class Totals {
 public:
  // `summary` must outlive the totals.
  static std::unique_ptr<Totals> For(const Summary& summary);

  // Returns false if the results follow from the shape alone.
  static bool NeedsElements(const Summary& summary);

  virtual ~Totals() = default;

  // Returns the type that elements must be cast to before they are added.
  virtual DataType element_type() const = 0;

  // Starts anew, with `count` results.
  virtual void Reset(int64_t count) = 0;

  // These do what an Adder's functions do, to the results from `first` on.
  virtual void AddColumns(const Matrix& matrix, int64_t first) = 0;
  virtual void AddRows(const Matrix& matrix, int64_t first) = 0;

  // Takes in `later`, which holds `strands`. Each result has had `elements` added here.
  virtual void Merge(const Totals& later, const Strands& strands, int64_t elements) = 0;

  // Writes the results, each of `elements`, to the aligned `out`. Only Reset may follow.
  virtual void Finish(int64_t elements, std::byte* out) = 0;
};

// Returns totals that take an element at a time: for a mode, complex numbers, a count of times,
// and integers whose sum float64 might not hold.
std::unique_ptr<Totals> ScalarTotalsFor(const Summary& summary);

}  // namespace tensorslice::cpu
