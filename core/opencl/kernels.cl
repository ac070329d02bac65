// OpenCL C 1.2. The host defines GROUP_SIZE, FILL_TILE_ELEMENTS, the codes of the types FLOAT16,
// BFLOAT16 and FLOAT32, and HAS_DOUBLES.
//
// A work-group writes one tile of the output at a time, and its work-items take the tile's units in
// turns. On a GPU neighbours thus touch neighbouring memory. On a CPU a group is one work-item, and
// the same code is a plain loop.

// A fused multiply-add would change the bits of a range.
#pragma OPENCL FP_CONTRACT OFF

#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void

#define FOR_EACH_TILE(tile, count) \
  for (ulong tile = get_group_id(0); tile < (count); tile += get_num_groups(0))

#define FOR_EACH_IN_TILE(i, count) for (uint i = get_local_id(0); i < (count); i += GROUP_SIZE)

// Unrolling keeps several loads in flight. On a CPU they must stay plain loads, which beat its
// gather instructions.
#pragma clang diagnostic ignored "-Wpass-failed"  // A driver may decline to unroll.
#if GROUP_SIZE == 1
#define UNROLLED _Pragma("unroll 8")
#define SCALAR volatile
#else
#define UNROLLED _Pragma("unroll 4")
#define SCALAR
#endif

// Moves a tile. If its rows are listed, `i / row_units` tells the row of unit i.
#define DEFINE_MOVE(name, Unit)                                                                 \
  void name(global const SCALAR Unit* restrict source, long from, global Unit* restrict out,    \
            ulong to, uint units, global const int* restrict pattern, bool rows_are_listed,     \
            global const long* restrict row_offsets, uint row_reciprocal) {                     \
    source += from;                                                                             \
    out += to;                                                                                  \
    if (rows_are_listed) {                                                                      \
      UNROLLED FOR_EACH_IN_TILE(i, units) {                                                     \
        out[i] = source[row_offsets[mul_hi(2 * i, row_reciprocal)] + pattern[i]];               \
      }                                                                                         \
    } else {                                                                                    \
      UNROLLED FOR_EACH_IN_TILE(i, units) out[i] = source[pattern[i]];                          \
    }                                                                                           \
  }

DEFINE_MOVE(Move1, uchar)
DEFINE_MOVE(Move2, ushort)
DEFINE_MOVE(Move4, uint)
DEFINE_MOVE(Move8, ulong)
DEFINE_MOVE(Move16, uint4)

// tiling.h explains the arguments. `axes` has three numbers for each of `rank` axes, the rows first
// and then the planes from the inside out: a count, a stride, and for a list, where in `axes` the
// offsets of its positions are.
KERNEL Gather(global uchar* restrict out, global const uchar* restrict source,
              global const int* restrict pattern, global const long* restrict axes,
              ulong tile_count, ulong unit_bytes, long origin, long rank,
              ulong tile_rows, ulong row_units, ulong row_reciprocal) {
  FOR_EACH_TILE(tile, tile_count) {
    const ulong row_count = axes[0];
    const ulong tiles_per_plane = (row_count + tile_rows - 1) / tile_rows;
    ulong plane = tile / tiles_per_plane;
    const ulong first_row = (tile - plane * tiles_per_plane) * tile_rows;
    const ulong to = (plane * row_count + first_row) * row_units;
    const uint units = min(tile_rows, row_count - first_row) * row_units;

    const bool rows_are_listed = axes[2] != 0;
    long from = origin + (rows_are_listed ? 0 : (long)first_row * axes[1]);
    for (int axis = 1; axis < rank; ++axis) {
      const ulong count = axes[3 * axis];
      const ulong outer = plane / count;
      const long position = plane - outer * count;
      const long list = axes[3 * axis + 2];
      from += list != 0 ? axes[list + position] : position * axes[3 * axis + 1];
      plane = outer;
    }

#define MOVE(name, Unit)                                                                         \
  name((global const Unit*)source, from, (global Unit*)out, to, units, pattern, rows_are_listed, \
       axes + (rows_are_listed ? axes[2] + first_row : 0), row_reciprocal)

    switch (unit_bytes) {
      case 1: MOVE(Move1, uchar); break;
      case 2: MOVE(Move2, ushort); break;
      case 4: MOVE(Move4, uint); break;
      case 8: MOVE(Move8, ulong); break;
      default: MOVE(Move16, uint4); break;
    }
  }
}

// Sets each of the `count` elements of `out` to `value`, an expression of its position `i`.
#define FILL(Element, value)                                                            \
  FOR_EACH_TILE(tile, (count + FILL_TILE_ELEMENTS - 1) / FILL_TILE_ELEMENTS) {          \
    const ulong done = tile * FILL_TILE_ELEMENTS;                                       \
    const uint elements = min(count - done, (ulong)FILL_TILE_ELEMENTS);                 \
    FOR_EACH_IN_TILE(j, elements) {                                                     \
      const ulong i = first + done + j;                                                 \
      ((global Element*)out)[done + j] = (value);                                       \
    }                                                                                   \
  }

KERNEL FillIntegers(global uchar* out, ulong count, ulong first, ulong start, ulong delta,
                    ulong width) {
  switch (width) {
    case 1: FILL(uchar, start + i * delta) break;
    case 2: FILL(ushort, start + i * delta) break;
    case 4: FILL(uint, start + i * delta) break;
    default: FILL(ulong, start + i * delta) break;
  }
}

// The bits of the nearest value of a 16-bit type; ties go to even. `value` is not NaN.
ushort Encode16(float value, uint type) {
  if (type == BFLOAT16) return (as_uint(value) + 0x7FFF + (as_uint(value) >> 16 & 1)) >> 16;
  ushort bits;
  vstore_half_rte(value, 0, (private half*)&bits);
  return bits;
}

float Round16(float value, uint type) {
  const ushort bits = Encode16(value, type);
  return type == BFLOAT16 ? as_float((uint)bits << 16) : vload_half(0, (private const half*)&bits);
}

// Rounding to a float first could make a tie of what is none, so any bit that a float would drop
// sets the last bit that it keeps.
float RoundPosition16(ulong i, uint type) {
  const uint dropped = max(40 - (int)clz(i), 0);
  const ulong kept = i >> dropped;
  return Round16((float)((kept | (kept << dropped != i)) << dropped), type);
}

// A float has so many more digits that rounding its result equals computing in a 16-bit type.
float Term(ulong i, float start, float delta, uint arithmetic) {
  if (arithmetic == FLOAT32) return start + (float)i * delta;
  return Round16(start + Round16(RoundPosition16(i, arithmetic) * delta, arithmetic), arithmetic);
}

// The first `given` elements of the whole range are not computed, but are `given_0` and `given_1`.
#define GIVEN_OR(decode, term) (i >= given ? (term) : decode(i == 0 ? given_0 : given_1))

float FloatOf(ulong bits) { return as_float((uint)bits); }

KERNEL FillFloats(global uchar* out, ulong count, ulong first, ulong start, ulong delta,
                  ulong given, ulong given_0, ulong given_1, ulong type, ulong arithmetic) {
  if (type == FLOAT32) {
    FILL(float, GIVEN_OR(FloatOf, Term(i, FloatOf(start), FloatOf(delta), FLOAT32)))
  } else {
    FILL(ushort,
         Encode16(GIVEN_OR(FloatOf, Term(i, FloatOf(start), FloatOf(delta), arithmetic)), type))
  }
}

#if HAS_DOUBLES
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

KERNEL FillDoubles(global uchar* out, ulong count, ulong first, ulong start, ulong delta,
                   ulong given, ulong given_0, ulong given_1, ulong type) {
  if (type == FLOAT32) {
    FILL(float, (float)GIVEN_OR(as_double, as_double(start) + (double)i * as_double(delta)))
  } else {
    FILL(double, GIVEN_OR(as_double, as_double(start) + (double)i * as_double(delta)))
  }
}
#endif
