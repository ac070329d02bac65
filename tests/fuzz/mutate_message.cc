// The server refuses unknown fields, so few mutations of a request's bytes get past its parser.
// These keep the message well-formed, and favour the numbers at which arithmetic goes wrong.
#include <google/protobuf/message.h>

#include <bit>
#include <limits>

#include "core/plan/slice_model.h"
#include "fuzz.h"

namespace tensorslice::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;
using test::Random;

// Small, or next to a power of two, with either sign.
int64_t TellingInteger(Random& random) {
  if (!random.OneIn(4)) return random.Between(-3, random.OneOf({4, 20, 300}));
  const uint64_t near_power = (uint64_t{1} << random.Between(0, 63)) + random.Between(-1, 1);
  return static_cast<int64_t>(random.OneIn(2) ? near_power : -near_power);
}

double TellingDouble(Random& random) {
  using Limits = std::numeric_limits<double>;
  if (random.OneIn(8)) return std::bit_cast<double>(random.Bits());
  if (random.OneIn(8)) {
    return random.OneOf({Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN(), -0.0,
                         Limits::max(), Limits::lowest(), Limits::denorm_min()});
  }
  return static_cast<double>(TellingInteger(random)) * random.OneOf({1.0, 1.0, 0.5, 0.1, 1e-9});
}

void MutateList(Message& message, const FieldDescriptor* field, Random& random);

void MutateField(Message& message, const FieldDescriptor* field, Random& random);

// Prefers the fields that are set, which lead to the depths of the message.
void MutateAnyField(Message& message, Random& random) {
  const auto* type = message.GetDescriptor();
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  if (fields.empty() || random.OneIn(5)) {
    for (int i = 0; i < type->field_count(); ++i) fields.push_back(type->field(i));
  }
  if (fields.empty()) return;
  const FieldDescriptor* field = fields[random.Bits() % fields.size()];
  if (random.OneIn(30)) return message.GetReflection()->ClearField(&message, field);
  field->is_repeated() ? MutateList(message, field, random) : MutateField(message, field, random);
}

// The lists of a request hold messages or 64-bit integers.
void MutateList(Message& message, const FieldDescriptor* field, Random& random) {
  const Reflection& access = *message.GetReflection();
  const int size = access.FieldSize(message, field);
  const int entry = size == 0 ? 0 : static_cast<int>(random.Between(0, size - 1));
  const bool grow = size == 0 || random.OneIn(6);
  if (!grow && random.OneIn(8)) {
    access.SwapElements(&message, field, entry, size - 1);
    if (random.OneIn(2)) access.RemoveLast(&message, field);
  } else if (field->message_type() == nullptr) {
    if (grow) access.AddInt64(&message, field, 0);
    access.SetRepeatedInt64(&message, field, grow ? size : entry, TellingInteger(random));
  } else if (grow) {
    Message& added = *access.AddMessage(&message, field);
    if (size > 0) added.CopyFrom(access.GetRepeatedMessage(message, field, entry));
    MutateAnyField(added, random);
  } else {
    MutateAnyField(*access.MutableRepeatedMessage(&message, field, entry), random);
  }
}

void MutateField(Message& message, const FieldDescriptor* field, Random& random) {
  const Reflection& access = *message.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return MutateAnyField(*access.MutableMessage(&message, field), random);
    case FieldDescriptor::CPPTYPE_INT64:
      return access.SetInt64(&message, field, TellingInteger(random));
    case FieldDescriptor::CPPTYPE_UINT64:
      return access.SetUInt64(&message, field, TellingInteger(random));
    case FieldDescriptor::CPPTYPE_UINT32:
      return access.SetUInt32(&message, field, TellingInteger(random));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return access.SetDouble(&message, field, TellingDouble(random));
    case FieldDescriptor::CPPTYPE_ENUM:
      return access.SetEnumValue(
          &message, field, static_cast<int>(random.Between(0, field->enum_type()->value_count())));
    default:
      return;  // Text and bytes are left to libFuzzer.
  }
}

}  // namespace

void MutateMessage(Message& message, uint64_t seed) {
  Random random(seed);
  MutateAnyField(message, random);
}

}  // namespace tensorslice::fuzz
