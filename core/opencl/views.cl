// The kernels for views: any view element by element, and a transposition through a tile. Both cast.
// This text follows kernels.cl. The host also defines TILE_SIDE, and the codes of the kinds of type.

// An element, in the low bytes. A real number takes only the first word.
typedef ulong2 Element;

// A type is its kind, its bytes, its exponent's bits and whether -0 is NaN, in a byte each.
uint KindOf(long type) { return type & 0xFF; }
uint BytesOf(long type) { return type >> 8 & 0xFF; }
int ExponentBitsOf(long type) { return type >> 16 & 0xFF; }
bool HasOneZero(long type) { return type >> 24; }
int BiasOf(long type) { return (1 << (ExponentBitsOf(type) - 1)) - !HasOneZero(type); }
bool IsPowerOfTwo(long type) { return ExponentBitsOf(type) == 8 * BytesOf(type); }

// A real number, exactly. Casts are made of integers, so that a device needs neither doubles nor
// subnormal floats to give the host's bits.
typedef struct {
  bool is_negative, is_infinite, is_nan;
  ulong digits;  // For a NaN, they are its payload, at the top.
  int exponent;
} Number;

ulong LowBits(int count) { return count >= 64 ? ULONG_MAX : ((ulong)1 << count) - 1; }

Number Decode(ulong code, long type) {
  const int bits = 8 * BytesOf(type);
  Number number = {false, false, false, KindOf(type) == KIND_BOOL ? code != 0 : code, 0};
  if (KindOf(type) == KIND_BOOL || KindOf(type) == KIND_UNSIGNED) return number;
  if (IsPowerOfTwo(type)) {
    const Number power = {false, false, code == 0xFF, 1, (int)code - BiasOf(type)};
    return power;
  }
  number.is_negative = code >> (bits - 1);
  if (HasOneZero(type) && code == 0x80) {
    number.is_nan = true;
    return number;
  }
  if (KindOf(type) == KIND_SIGNED) {
    number.digits = (number.is_negative ? -code : code) & LowBits(bits);
    return number;
  }
  const int exponent_bits = ExponentBitsOf(type), fraction_bits = bits - 1 - exponent_bits;
  const ulong fraction = code & LowBits(fraction_bits);
  const int biased = code >> fraction_bits & LowBits(exponent_bits);
  const bool has_infinity = exponent_bits != 4;
  if (biased == LowBits(exponent_bits) && !HasOneZero(type) &&
      (has_infinity || fraction == LowBits(fraction_bits))) {
    number.is_nan = fraction != 0;
    number.is_infinite = fraction == 0;
    number.digits = fraction << (64 - fraction_bits);
    return number;
  }
  number.digits = biased != 0 ? fraction | (ulong)1 << fraction_bits : fraction;
  number.exponent = max(biased, 1) - BiasOf(type) - fraction_bits;
  return number;
}

// Returns the code without its sign. `from` decides what becomes of a NaN's payload.
ulong EncodeFloat(Number number, long from, long to) {
  const int exponent_bits = ExponentBitsOf(to), fraction_bits = 8 * BytesOf(to) - 1 - exponent_bits;
  const ulong overflow =
      HasOneZero(to) ? 0x80 : exponent_bits == 4 ? 0x7F : LowBits(exponent_bits) << fraction_bits;
  if (number.is_nan && !HasOneZero(to)) {
    const bool to_half = fraction_bits == 10;
    const bool from_half = BytesOf(from) == 2 && ExponentBitsOf(from) == 5;
    const bool keeps_payload = to_half ? BytesOf(from) > 2 : BytesOf(from) > 1 && BytesOf(to) > 2;
    const bool stays_signalling =
        keeps_payload && (to_half || from_half || BytesOf(from) + BytesOf(to) == 6);
    const ulong payload = keeps_payload ? number.digits >> (64 - fraction_bits) : 0;
    const ulong quiet = (ulong)1 << (fraction_bits - 1);
    return overflow | (stays_signalling ? max(payload, (ulong)1) : payload | quiet);
  }
  if (number.is_nan || number.is_infinite) return overflow;
  if (number.digits == 0) return 0;
  const int biased = max(63 - (int)clz(number.digits) + number.exponent + BiasOf(to), 1);
  if (biased > (int)LowBits(exponent_bits)) return overflow;
  const int dropped = biased - BiasOf(to) - fraction_bits - number.exponent;
  if (dropped > 63) return 0;
  ulong kept = dropped <= 0 ? number.digits << -dropped : number.digits >> dropped;
  if (dropped > 0 && (number.digits & LowBits(dropped)) + (kept & 1) > (ulong)1 << (dropped - 1))
    ++kept;
  return min(((ulong)(biased - 1) << fraction_bits) + kept, overflow);
}

// The digit after the first decides which way it rounds.
ulong EncodePower(Number number, long to) {
  if (number.is_nan || number.is_infinite || number.is_negative || number.digits == 0) return 0xFF;
  const int zeros = clz(number.digits);
  const int rounding = number.digits << zeros >> 62 & 1;
  return clamp(63 - zeros + number.exponent + BiasOf(to) + rounding, 0, 0xFF);
}

ulong CastReal(ulong code, long from, long to) {
  if (from == to) return code;
  const Number number = Decode(code, from);
  const int bits = 8 * BytesOf(to);
  if (KindOf(to) == KIND_BOOL) return number.digits != 0 || number.is_infinite || number.is_nan;
  if (IsPowerOfTwo(to)) return EncodePower(number, to);
  if (KindOf(to) == KIND_FLOAT) {
    const ulong rest = EncodeFloat(number, from, to);
    return rest == 0 && HasOneZero(to) ? 0 : (ulong)number.is_negative << (bits - 1) | rest;
  }
  ulong magnitude = number.digits;
  if (KindOf(from) == KIND_FLOAT) {
    const bool is_huge = number.is_infinite || number.exponent > (int)clz(magnitude);
    if (number.exponent < 0) magnitude = number.exponent < -63 ? 0 : magnitude >> -number.exponent;
    if (number.exponent > 0) magnitude <<= number.exponent;
    const ulong most = KindOf(to) == KIND_SIGNED ? LowBits(bits - 1) + number.is_negative
                       : number.is_negative      ? 0
                                                 : LowBits(bits);
    magnitude = number.is_nan ? 0 : is_huge ? most : min(magnitude, most);
  }
  return (number.is_negative ? -magnitude : magnitude) & LowBits(bits);
}

long PartOf(long type) {
  if (KindOf(type) != KIND_COMPLEX) return type;
  return KIND_FLOAT | BytesOf(type) / 2 << 8 | ExponentBitsOf(type) << 16;
}

// The parts of a complex number are in a word each here, and are packed only in memory.
Element Cast(Element element, global const long* types, ulong type_count) {
  for (ulong i = 1; i < type_count; ++i) {
    const long from = PartOf(types[i - 1]), to = PartOf(types[i]);
    element.x = CastReal(element.x, from, to);
    if (KindOf(types[i - 1]) == KIND_COMPLEX) element.y = CastReal(element.y, from, to);
  }
  return element;
}

ulong LoadWord(global const uchar* at, uint bytes, bool swaps) {
  const ulong word = bytes == 1 ? *at
                     : bytes == 2 ? *(global const ushort*)at
                     : bytes == 4 ? *(global const uint*)at
                                  : *(global const ulong*)at;
  return swaps ? as_ulong(as_uchar8(word).s76543210) >> (64 - 8 * bytes) : word;
}

void StoreWord(ulong word, global uchar* at, uint bytes) {
  switch (bytes) {
    case 1: *at = word; break;
    case 2: *(global ushort*)at = word; break;
    case 4: *(global uint*)at = word; break;
    default: *(global ulong*)at = word; break;
  }
}

Element Load(global const uchar* at, long type, bool swaps) {
  const uint bytes = BytesOf(PartOf(type));
  return (Element)(LoadWord(at, bytes, swaps),
                   KindOf(type) == KIND_COMPLEX ? LoadWord(at + bytes, bytes, swaps) : 0);
}

void Store(Element element, global uchar* at, long type) {
  const uint bytes = BytesOf(PartOf(type));
  StoreWord(element.x, at, bytes);
  if (KindOf(type) == KIND_COMPLEX) StoreWord(element.y, at + bytes, bytes);
}

// `table` starts with the types, and view_launch.cc lays out the rest. A loop is its count, where its
// segments are, and how many. A segment is its first position, offset and step, where its list is or
// else 0, and its fill.
KERNEL MoveElements(global uchar* restrict out, global const uchar* restrict source,
                    global const long* restrict table, ulong type_count, ulong swaps, long origin,
                    ulong count, ulong loop_count, long base_fill, ulong fills_at) {
  const long out_type = table[type_count - 1];
  FOR_EACH_TILE(tile, (count + FILL_TILE_ELEMENTS - 1) / FILL_TILE_ELEMENTS) {
    const ulong done = tile * FILL_TILE_ELEMENTS;
    FOR_EACH_IN_TILE(j, min(count - done, (ulong)FILL_TILE_ELEMENTS)) {
      long from = origin, fill = base_fill;
      ulong outer = done + j;
      for (ulong level = loop_count; level-- > 0;) {
        global const long* loop = table + type_count + 3 * level;
        const ulong within = outer;
        outer = (within | loop[0]) >> 32 == 0 ? (uint)within / (uint)loop[0] : within / loop[0];
        const long position = within - outer * loop[0];
        global const long* segment = table + loop[1];
        for (long left = loop[2]; left > 1; left -= left / 2) {
          if (segment[5 * (left / 2)] <= position) segment += 5 * (left / 2);
        }
        const long at = position - segment[0];
        from += segment[1] + segment[2] * (segment[3] != 0 ? table[segment[3] + at] : at);
        fill = max(fill, segment[4]);
      }
      const Element element = fill != 0 ? Load((global const uchar*)(table + fills_at + 2 * (fill - 1)), out_type, false)
                                        : Cast(Load(source + from, table[0], swaps), table, type_count);
      Store(element, out + (done + j) * BytesOf(out_type), out_type);
    }
  }
}

// A group reads a square along the source's finest axis, and writes it along the output's, so that
// neighbours touch neighbouring memory both times. After the types, `table` has a count, a stride and
// an output stride for each axis: those two first, and then the others. Elements have up to 8 bytes.
KERNEL Transpose(global uchar* restrict out, global const uchar* restrict source,
                 global const long* restrict table, ulong type_count, ulong swaps, long origin,
                 ulong tile_count, ulong rank) {
  local ulong square[TILE_SIDE][TILE_SIDE + 1];  // The spare column spreads a column over the banks.
  global const long* across = table + type_count;
  global const long* down = across + 3;
  const long in_type = table[0], out_type = table[type_count - 1];
  FOR_EACH_TILE(tile, tile_count) {
    long from = origin, to = 0, first[2];
    ulong outer = tile;
    for (ulong axis = 0; axis < rank; ++axis) {
      global const long* fields = across + 3 * axis;
      const ulong side = axis < 2 ? TILE_SIDE : 1, places = (fields[0] + side - 1) / side;
      const long position = outer % places * side;
      outer /= places;
      if (axis < 2) first[axis] = position;
      from += position * fields[1];
      to += position * fields[2];
    }
    const uint width = min(across[0] - first[0], (long)TILE_SIDE), height = min(down[0] - first[1], (long)TILE_SIDE);
    FOR_EACH_IN_TILE(i, TILE_SIDE * height) {
      const uint x = i % TILE_SIDE, y = i / TILE_SIDE;
      if (x < width) square[y][x] = LoadWord(source + from + x * across[1] + y * down[1], BytesOf(in_type), swaps);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH_IN_TILE(i, TILE_SIDE * width) {
      const uint x = i / TILE_SIDE, y = i % TILE_SIDE;
      if (y < height) Store(Cast((Element)(square[y][x], 0), table, type_count), out + to + x * across[2] + y * down[2], out_type);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
