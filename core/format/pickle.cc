// The operations are those of protocols 0 to 5, which Python's pickletools module describes.
#include "pickle.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "tensorslice/error.h"

namespace tensorslice::format {

class Pickle::Machine {
 public:
  Machine(const HeaderSource& file, FieldReader& fields) : file_(file), fields_(fields) {}

  absl::StatusOr<Pickle> Run() && {
    for (; operations_ < kMaxOperations; ++operations_) {
      TS_ASSIGN_OR_RETURN(const int64_t code, fields_.TakeLittleEndian(1));
      if (code == '.') pickle_.root_ = Pop();
      if (code != '.') TS_RETURN_IF_ERROR(Execute(static_cast<unsigned char>(code)));
      if (has_underflowed_) return Damaged("an operation lacks its operands");
      if (code == '.') return std::move(pickle_);
      TS_RETURN_IF_ERROR(SettleMemory());
    }
    return Error(ErrorReason::kLimitExceeded, "the pickle has more than %d operations",
                 kMaxOperations);
  }

 private:
  using Kind = Value::Kind;

  // Does the operations that have an argument in the file.
  absl::Status Execute(unsigned char code) {
    switch (code) {
      case 0x80:
        return fields_.Skip(1);  // PROTO
      case 0x95:
        return fields_.Skip(8);  // FRAME
      case 'K':
        return PushInteger(1, /*is_signed=*/false);
      case 'M':
        return PushInteger(2, /*is_signed=*/false);
      case 'J':
        return PushInteger(4, /*is_signed=*/true);
      case 0x8a:
        return PushLong(1);
      case 0x8b:
        return PushLong(4);
      case 'G':
        return PushOpaque(8);  // BINFLOAT
      case 0x82:
        return PushOpaque(1);  // EXT1
      case 0x83:
        return PushOpaque(2);  // EXT2
      case 0x84:
        return PushOpaque(4);  // EXT4
      case 'U':
      case 'C':
      case 0x8c:
        return PushText(1);
      case 'T':
      case 'B':
      case 'X':
        return PushText(4);
      case 0x8d:
      case 0x8e:
      case 0x96:
        return PushText(8);
      case 'I':
      case 'L':
      case 'F':
      case 'S':
      case 'V':
      case 'P':
        return PushLine(code);
      case 'c':
      case 'i':
        return PushGlobal(/*is_called=*/code == 'i');
      case 'q':
        return Remember(fields_.TakeLittleEndian(1));
      case 'r':
        return Remember(fields_.TakeLittleEndian(4));
      case 'p':
        return Remember(TakeDecimal());
      case 0x94:
        return Remember(std::ssize(memo_));
      case 'h':
        return Recall(fields_.TakeLittleEndian(1));
      case 'j':
        return Recall(fields_.TakeLittleEndian(4));
      case 'g':
        return Recall(TakeDecimal());
      default:
        break;
    }
    if (MoveValues(code) || BuildContainer(code) || RecordCall(code)) return absl::OkStatus();
    return Damaged(absl::StrFormat("0x%02x is no operation", code));
  }

  // The next three functions work on the stack alone. Each returns whether it knew the code.
  bool MoveValues(unsigned char code) {
    switch (code) {
      case '(':
        marks_.push_back(stack_.size());
        break;
      case '0':
        Pop();
        break;
      case '1':
        PopToMark();
        break;
      case '2':
        Push(Top());
        break;
      case 'N':
      case 0x97:
        Push({});
        break;
      case 0x88:
      case 0x89:
        Push({Kind::kInteger, code == 0x88 ? 1 : 0});
        break;
      case 0x98:
        break;  // READONLY_BUFFER
      default:
        return false;
    }
    return true;
  }

  bool BuildContainer(unsigned char code) {
    switch (code) {
      case ')':
      case ']':
      case '}':
      case 0x8f:
        PushNode({});
        break;
      case 't':
      case 'l':
      case 0x91:
        PushNode({.items = PopToMark()});
        break;
      case 0x85:
      case 0x86:
      case 0x87:
        PushNode({.items = PopLast(code - 0x84)});
        break;
      case 'd':
        PushNode({.pairs = PopToMark()});
        break;
      case 'a':
        AppendTo(&Node::items, PopLast(1));
        break;
      case 'e':
      case 0x90:
        AppendTo(&Node::items, PopToMark());
        break;
      case 's':
        AppendTo(&Node::pairs, PopLast(2));
        break;
      case 'u':
        AppendTo(&Node::pairs, PopToMark());
        break;
      default:
        return false;
    }
    return true;
  }

  bool RecordCall(unsigned char code) {
    switch (code) {
      case 'R':
      case 0x81:
      case 0x92: {  // REDUCE, NEWOBJ, NEWOBJ_EX
        const std::vector<Value> operands = PopLast(code == 0x92 ? 3 : 2);
        PushNode({.callable = operands[0], .arguments = operands[1]});
        break;
      }
      case 0x93: {  // STACK_GLOBAL
        const std::vector<Value> parts = PopLast(2);
        Push(NewText(Kind::kGlobal,
                     absl::StrFormat("%s.%s", pickle_.TextOf(parts[0]), pickle_.TextOf(parts[1]))));
        break;
      }
      case 'o':
        PopToMark();
        PushNode({});
        break;
      case 'Q':
        PushNode({.is_persistent_id = true, .arguments = Pop()});
        break;
      case 'b': {  // BUILD
        const Value state = Pop();
        if (Top().kind == Kind::kNode) pickle_.nodes_[Top().number].state = state;
        break;
      }
      default:
        return false;
    }
    return true;
  }

  absl::Status PushInteger(int64_t bytes, bool is_signed) {
    TS_ASSIGN_OR_RETURN(const int64_t bits, fields_.TakeLittleEndian(bytes));
    const int64_t unused_bits = is_signed && bytes > 0 ? 64 - 8 * bytes : 0;
    Push({Kind::kInteger, bits << unused_bits >> unused_bits});
    return absl::OkStatus();
  }

  absl::Status PushLong(int64_t length_bytes) {
    TS_ASSIGN_OR_RETURN(const int64_t bytes, fields_.TakeLittleEndian(length_bytes));
    return bytes <= 8 ? PushInteger(bytes, /*is_signed=*/true) : PushOpaque(bytes);
  }

  absl::Status PushOpaque(int64_t bytes) {
    Push({});
    return fields_.Skip(bytes);
  }

  absl::Status PushText(int64_t length_bytes) {
    TS_ASSIGN_OR_RETURN(const int64_t bytes, fields_.TakeLittleEndian(length_bytes));
    const int64_t kept = std::clamp<int64_t>(bytes, 0, kMaxTextBytes);
    TS_ASSIGN_OR_RETURN(const std::string_view text, fields_.Take(kept));
    Push(NewText(Kind::kText, text));
    return fields_.Skip(bytes - kept);
  }

  absl::Status PushLine(unsigned char code) {
    TS_ASSIGN_OR_RETURN(std::string line, TakeLine());
    if (line.ends_with('L')) line.pop_back();
    int64_t number = 0;
    const bool is_integer = (code == 'I' || code == 'L') && absl::SimpleAtoi(line, &number);
    Push({is_integer ? Kind::kInteger : Kind::kOpaque, number});
    return absl::OkStatus();
  }

  absl::Status PushGlobal(bool is_called) {
    TS_ASSIGN_OR_RETURN(const std::string module, TakeLine());
    TS_ASSIGN_OR_RETURN(const std::string name, TakeLine());
    const Value global = NewText(Kind::kGlobal, module + '.' + name);
    if (is_called) PopToMark();
    is_called ? PushNode({.callable = global}) : Push(global);
    return absl::OkStatus();
  }

  // Picklers number what they remember in order, so a table will do.
  absl::Status Remember(const absl::StatusOr<int64_t>& slot) {
    TS_RETURN_IF_ERROR(slot.status());
    if (*slot < 0 || *slot > operations_ + UINT8_MAX) return Damaged("its memo has a wide gap");
    if (const int64_t more = *slot + 1 - std::ssize(memo_); more > 0) {
      unreserved_bytes_ += more * kBytesOfAValue;
      TS_RETURN_IF_ERROR(SettleMemory());
      memo_.resize(*slot + 1);
    }
    memo_[*slot] = Top();
    return absl::OkStatus();
  }

  absl::Status Recall(const absl::StatusOr<int64_t>& slot) {
    TS_RETURN_IF_ERROR(slot.status());
    if (*slot < 0 || *slot >= std::ssize(memo_)) return Damaged("it recalls what it never stored");
    Push(memo_[*slot]);
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> TakeLine() {
    std::string line;
    while (std::ssize(line) < kMaxTextBytes) {
      TS_ASSIGN_OR_RETURN(const std::string_view character, fields_.Take(1));
      if (character == "\n") return line;
      line += character;
    }
    return Damaged("a line has no end");
  }

  absl::StatusOr<int64_t> TakeDecimal() {
    TS_ASSIGN_OR_RETURN(const std::string line, TakeLine());
    int64_t number = 0;
    return absl::SimpleAtoi(line, &number) ? number : -1;
  }

  Value NewText(Kind kind, std::string_view text) {
    text = text.substr(0, kMaxTextBytes);
    unreserved_bytes_ += sizeof(std::string) + kBytesOfAnAllocation + text.size();
    pickle_.texts_.emplace_back(text);
    return {kind, std::ssize(pickle_.texts_) - 1};
  }

  void Push(Value value) { stack_.push_back(value); }

  void PushNode(Node node) {
    unreserved_bytes_ += sizeof(Node) + 2 * kBytesOfAnAllocation;
    pickle_.nodes_.push_back(std::move(node));
    Push({Kind::kNode, std::ssize(pickle_.nodes_) - 1});
  }

  void AppendTo(std::vector<Value> Node::* part, const std::vector<Value>& values) {
    if (Top().kind != Kind::kNode) return;
    std::vector<Value>& known = pickle_.nodes_[Top().number].*part;
    known.insert(known.end(), values.begin(), values.end());
  }

  // A value that the stack lacks comes out opaque, and the operation then fails.
  Value Top() {
    has_underflowed_ |= stack_.empty();
    return stack_.empty() ? Value() : stack_.back();
  }

  Value Pop() { return PopLast(1).front(); }

  std::vector<Value> PopLast(size_t count) {
    has_underflowed_ |= stack_.size() < count;
    stack_.resize(std::max(stack_.size(), count));
    std::vector<Value> values(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  std::vector<Value> PopToMark() {
    has_underflowed_ |= marks_.empty() || marks_.back() > stack_.size();
    if (has_underflowed_) return {};
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return PopLast(count);
  }

  // An operation adds at most one value, which is on the stack and later in a node.
  absl::Status SettleMemory() {
    constexpr int64_t kBatchBytes = 16 << 10;
    unreserved_bytes_ += kBytesOfAValue;
    return unreserved_bytes_ < kBatchBytes ? absl::OkStatus()
                                           : file_.Reserve(std::exchange(unreserved_bytes_, 0));
  }

  absl::Status Damaged(std::string_view problem) const {
    return Error(ErrorReason::kDamagedFile, "the pickle is damaged at byte %d: %s",
                 fields_.position(), problem);
  }

  static constexpr int64_t kBytesOfAValue = 3 * sizeof(Value);  // Vectors are copied as they grow.
  static constexpr int64_t kBytesOfAnAllocation = 16;

  const HeaderSource& file_;
  FieldReader& fields_;
  Pickle pickle_;
  std::vector<Value> stack_;
  std::vector<size_t> marks_;
  std::vector<Value> memo_;
  int64_t operations_ = 0;
  int64_t unreserved_bytes_ = 0;
  bool has_underflowed_ = false;
};

absl::StatusOr<Pickle> Pickle::Read(const HeaderSource& file, FieldReader& fields) {
  return Machine(file, fields).Run();
}

std::string_view Pickle::TextOf(Value value) const {
  const bool has_text = value.kind == Value::Kind::kText || value.kind == Value::Kind::kGlobal;
  return has_text ? std::string_view(texts_[value.number]) : "";
}

const Pickle::Node& Pickle::NodeOf(Value value) const {
  static const Node kEmpty;
  return value.kind == Value::Kind::kNode ? nodes_[value.number] : kEmpty;
}

}  // namespace tensorslice::format
