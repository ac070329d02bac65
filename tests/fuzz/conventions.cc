// The attributes of the CF conventions: packing, missing values and units of time.
#include "format/conventions.h"

#include <array>

#include "../../server/joins/time_units.h"
#include "format/attributes.h"
#include "fuzz.h"

namespace tensorslice::fuzz {
namespace {

// The first byte picks a type, and the rest are attributes.
void CheckConventions(std::string_view input) {
  if (input.empty() || !format::CheckAttributes(input.substr(1)).ok()) return;
  const DataType type = kDataTypes[static_cast<uint8_t>(input.front()) % kDataTypes.size()].type;
  const format::Labels labels{{}, std::string(input.substr(1)), R"({"scale_factor":"float32"})"};
  const format::StoredTensor tensor{
      {*TensorSpec::Make(type, {})}, 0, std::make_shared<format::Labels>(labels)};
  const auto found = format::DecodingOf(tensor);
  const auto meaning = format::MeaningOf(tensor);
  if (!found.ok() || !meaning.ok())
    return RequireClearError(found.ok() ? meaning.status() : found.status());

  const auto decoded = format::LabelsOnceDecoded(labels);
  const format::StoredTensor plain{tensor.layout, 0, std::make_shared<format::Labels>(*decoded)};
  Require(!format::DecodingOf(plain).value().has_value(), "what is decoded needs no decoding");

  Decoding decoding = found->value_or(Decoding{DataType::kInt64, DataType::kFloat64});
  const format::Meaning first{"days since 2000-01-01", meaning->calendar};
  const auto there = server::RecountInto(first, *meaning);
  const auto back = server::RecountInto(*meaning, first);
  Require(there.ok() == back.ok(), "units can be restated in both directions or in neither");
  if (there.ok() && *there) {
    Require(**back == Recount{(*there)->divisor, -(*there)->shift, (*there)->multiplier},
            "one restating undoes the other");
    decoding.recount = *there;
  }
  std::array<std::byte, sizeof(uint64_t)> out{};
  for (const uint64_t& bits : decoding.missing)
    Decode(decoding, std::as_bytes(std::span(&bits, 1)).first(ByteWidth(decoding.stored)),
           out.data());
}

std::vector<std::string> SeedsOfConventions() {
  return {
      "\2"
      R"({"scale_factor":0.5,"add_offset":[260],"_FillValue":-32767,"_Unsigned":"true"})",
      "\13"
      R"({"missing_value":[1e20,"-9999",NaN],"_FillValue":"AAAAAAA4j8A=","coordinates":"a b"})",
      "\4"
      R"({"units":"seconds since 1970-01-01T06:30:00.25 -06:00","calendar":"julian"})",
      "\14"
      R"({"units":"Months since -20-2-30 0:0 UTC","calendar":"360_day","bounds":"b"})"};
}

}  // namespace

Target ConventionsTarget() { return {"conventions", CheckConventions, SeedsOfConventions}; }

}  // namespace tensorslice::fuzz
