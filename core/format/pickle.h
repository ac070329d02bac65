// Python's pickles, read as data. Nothing is looked up or called: where Python would call
// something, a node records what and with which arguments.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "field_reader.h"

namespace tensorslice::format {

class Pickle {
 public:
  static constexpr int64_t kMaxOperations = int64_t{1} << 25U;
  static constexpr int64_t kMaxTextBytes = 2048;  // A longer text is cut, as no name can hold it.

  struct Value {
    // A global is the text "module.name". None, floats and huge integers are opaque.
    enum class Kind : uint8_t { kOpaque, kInteger, kText, kGlobal, kNode };

    bool is_count() const { return kind == Kind::kInteger && number >= 0; }

    Kind kind = Kind::kOpaque;
    int64_t number = 0;  // The integer, or the position of the text or the node.
  };

  // A container, or what a call has returned. Nodes may refer to each other in circles.
  struct Node {
    bool is_persistent_id = false;  // If so, `arguments` is the id.
    Value callable;
    Value arguments;
    Value state;
    std::vector<Value> items;  // Of a tuple, a list or a set.
    std::vector<Value> pairs;  // A dictionary's keys and values, in turns.
  };

  // Reads one pickle from `fields`, which read `file`.
  static absl::StatusOr<Pickle> Read(const HeaderSource& file, FieldReader& fields);

  Value root() const { return root_; }
  const std::deque<Node>& nodes() const { return nodes_; }

  // Both give an empty text or node for a value of another kind.
  std::string_view TextOf(Value value) const;
  const Node& NodeOf(Value value) const;

 private:
  class Machine;

  Value root_;
  std::deque<std::string> texts_;
  std::deque<Node> nodes_;
};

}  // namespace tensorslice::format
