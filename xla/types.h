// XLA's primitive types, and the one table that describes them.

#ifndef JAXACT_XLA_TYPES_H_
#define JAXACT_XLA_TYPES_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace xla {

// The names and numbers are those of xla_data.proto.
enum PrimitiveType : int {
  PRIMITIVE_TYPE_INVALID = 0,
  PRED = 1,
  S8 = 2,
  S16 = 3,
  S32 = 4,
  S64 = 5,
  U8 = 6,
  U16 = 7,
  U32 = 8,
  U64 = 9,
  F16 = 10,
  F32 = 11,
  F64 = 12,
  TUPLE = 13,
  OPAQUE_TYPE = 14,
  C64 = 15,
  BF16 = 16,
  TOKEN = 17,
  C128 = 18,
  F8E5M2 = 19,
  F8E4M3FN = 20,
  S4 = 21,
  U4 = 22,
  F8E4M3B11FNUZ = 23,
  F8E5M2FNUZ = 24,
  F8E4M3FNUZ = 25,
  S2 = 26,
  U2 = 27,
  F8E4M3 = 28,
  F8E3M4 = 29,
  S1 = 30,
  U1 = 31,
  F4E2M1FN = 32,
  F8E8M0FNU = 33,
  BUFFER = 34,
  F6E3M2FN = 35,
  F6E2M3FN = 36,
  F8E5M3FNU = 37,
};

enum class TypeKind { kNotArray, kPred, kSigned, kUnsigned, kFloat, kComplex };

enum class NanEncoding {
  kNone,          // Every pattern is a number.
  kIeee,          // The top exponent holds infinity and the NaNs.
  kAllOnes,       // Exponent and mantissa all ones. No infinity.
  kNegativeZero,  // The pattern of -0. No infinity.
};

constexpr double PowerOfTwo(int exponent) {
  double power = 1;
  for (; exponent > 0; --exponent) power *= 2;
  for (; exponent < 0; ++exponent) power /= 2;
  return power;
}

// A binary floating-point format. A "code" is a bit pattern without its sign.
struct FloatFormat {
  int exponent_bits = 0;
  int mantissa_bits = 0;
  int bias = 0;
  NanEncoding nan = NanEncoding::kNone;
  bool has_sign = true;

  // With no mantissa there are no subnormals, so the lowest exponent is a power of two, not zero.
  constexpr bool has_zero() const { return mantissa_bits > 0; }
  constexpr int code_bits() const { return exponent_bits + mantissa_bits; }
  constexpr uint64_t code_mask() const { return (uint64_t{1} << code_bits()) - 1; }

  // The code of the largest finite number.
  constexpr uint64_t max_code() const {
    if (nan == NanEncoding::kIeee) return code_mask() - (uint64_t{1} << mantissa_bits);
    return code_mask() - (nan == NanEncoding::kAllOnes);
  }

  // The pattern that a positive NaN becomes. ml_dtypes makes it -0 in a format that has no NaN.
  constexpr uint64_t nan_code() const {
    if (nan != NanEncoding::kIeee) return max_code() + 1;
    return max_code() + 1 + (uint64_t{1} << (mantissa_bits - 1));
  }

  // The exponents of the smallest and the largest normal numbers.
  constexpr int min_exponent() const { return has_zero() - bias; }
  constexpr int max_exponent() const {
    return static_cast<int>(max_code() >> mantissa_bits) - bias;
  }

  // The magnitude of a finite code.
  constexpr double Magnitude(uint64_t code) const {
    const int exponent = std::max(static_cast<int>(code >> mantissa_bits) - bias, min_exponent());
    const uint64_t binades = exponent + bias - 1;
    return (code - (binades << mantissa_bits)) * PowerOfTwo(exponent - mantissa_bits);
  }
  constexpr double max() const { return Magnitude(max_code()); }
  constexpr double smallest_positive() const { return Magnitude(has_zero()); }
};

struct TypeRow {
  PrimitiveType type;
  std::string_view name;
  std::string_view numpy_name;
  TypeKind kind;
  int bits = 0;
  FloatFormat format = {};
};

// clang-format off
inline constexpr TypeRow kTypeTable[] = {
    {PRED, "pred", "bool",   TypeKind::kPred,     1},
    {S1,   "s1",   "int1",   TypeKind::kSigned,   1},
    {S2,   "s2",   "int2",   TypeKind::kSigned,   2},
    {S4,   "s4",   "int4",   TypeKind::kSigned,   4},
    {S8,   "s8",   "int8",   TypeKind::kSigned,   8},
    {S16,  "s16",  "int16",  TypeKind::kSigned,   16},
    {S32,  "s32",  "int32",  TypeKind::kSigned,   32},
    {S64,  "s64",  "int64",  TypeKind::kSigned,   64},
    {U1,   "u1",   "uint1",  TypeKind::kUnsigned, 1},
    {U2,   "u2",   "uint2",  TypeKind::kUnsigned, 2},
    {U4,   "u4",   "uint4",  TypeKind::kUnsigned, 4},
    {U8,   "u8",   "uint8",  TypeKind::kUnsigned, 8},
    {U16,  "u16",  "uint16", TypeKind::kUnsigned, 16},
    {U32,  "u32",  "uint32", TypeKind::kUnsigned, 32},
    {U64,  "u64",  "uint64", TypeKind::kUnsigned, 64},
    {F4E2M1FN,      "f4e2m1fn",      "float4_e2m1fn",      TypeKind::kFloat, 4,  {2,  1,  1,    NanEncoding::kNone}},
    {F6E2M3FN,      "f6e2m3fn",      "float6_e2m3fn",      TypeKind::kFloat, 6,  {2,  3,  1,    NanEncoding::kNone}},
    {F6E3M2FN,      "f6e3m2fn",      "float6_e3m2fn",      TypeKind::kFloat, 6,  {3,  2,  3,    NanEncoding::kNone}},
    {F8E3M4,        "f8e3m4",        "float8_e3m4",        TypeKind::kFloat, 8,  {3,  4,  3,    NanEncoding::kIeee}},
    {F8E4M3,        "f8e4m3",        "float8_e4m3",        TypeKind::kFloat, 8,  {4,  3,  7,    NanEncoding::kIeee}},
    {F8E4M3FN,      "f8e4m3fn",      "float8_e4m3fn",      TypeKind::kFloat, 8,  {4,  3,  7,    NanEncoding::kAllOnes}},
    {F8E4M3FNUZ,    "f8e4m3fnuz",    "float8_e4m3fnuz",    TypeKind::kFloat, 8,  {4,  3,  8,    NanEncoding::kNegativeZero}},
    {F8E4M3B11FNUZ, "f8e4m3b11fnuz", "float8_e4m3b11fnuz", TypeKind::kFloat, 8,  {4,  3,  11,   NanEncoding::kNegativeZero}},
    {F8E5M2,        "f8e5m2",        "float8_e5m2",        TypeKind::kFloat, 8,  {5,  2,  15,   NanEncoding::kIeee}},
    {F8E5M2FNUZ,    "f8e5m2fnuz",    "float8_e5m2fnuz",    TypeKind::kFloat, 8,  {5,  2,  16,   NanEncoding::kNegativeZero}},
    {F8E5M3FNU,     "f8e5m3fnu",     "float8_e5m3fnu",     TypeKind::kFloat, 8,  {5,  3,  15,   NanEncoding::kAllOnes, false}},
    {F8E8M0FNU,     "f8e8m0fnu",     "float8_e8m0fnu",     TypeKind::kFloat, 8,  {8,  0,  127,  NanEncoding::kAllOnes, false}},
    {F16,           "f16",           "float16",            TypeKind::kFloat, 16, {5,  10, 15,   NanEncoding::kIeee}},
    {BF16,          "bf16",          "bfloat16",           TypeKind::kFloat, 16, {8,  7,  127,  NanEncoding::kIeee}},
    {F32,           "f32",           "float32",            TypeKind::kFloat, 32, {8,  23, 127,  NanEncoding::kIeee}},
    {F64,           "f64",           "float64",            TypeKind::kFloat, 64, {11, 52, 1023, NanEncoding::kIeee}},
    {C64,  "c64",  "complex64",  TypeKind::kComplex, 64},
    {C128, "c128", "complex128", TypeKind::kComplex, 128},
    {TUPLE,                  "tuple",                  "", TypeKind::kNotArray},
    {TOKEN,                  "token",                  "", TypeKind::kNotArray},
    {OPAQUE_TYPE,            "opaque",                 "", TypeKind::kNotArray},
    {BUFFER,                 "buffer",                 "", TypeKind::kNotArray},
    {PRIMITIVE_TYPE_INVALID, "primitive_type_invalid", "", TypeKind::kNotArray},
};
// clang-format on

inline constexpr int kTypeCount = std::size(kTypeTable);

// One more than the largest enum number.
inline constexpr int kTypeNumberLimit = [] {
  int limit = 0;
  for (const TypeRow& row : kTypeTable) limit = std::max(limit, row.type + 1);
  return limit;
}();

inline constexpr int PrimitiveType_ARRAYSIZE = kTypeNumberLimit;
inline constexpr PrimitiveType PrimitiveType_MIN = PRIMITIVE_TYPE_INVALID;
inline constexpr PrimitiveType PrimitiveType_MAX = static_cast<PrimitiveType>(kTypeNumberLimit - 1);

inline constexpr auto kRowOfNumber = [] {
  std::array<uint8_t, kTypeNumberLimit> rows{};
  for (uint8_t& row : rows) row = kTypeCount - 1;
  for (int row = 0; row < kTypeCount; ++row) rows[kTypeTable[row].type] = row;
  return rows;
}();

// A number that names no type has the row of the invalid type.
constexpr const TypeRow& RowOf(PrimitiveType type) {
  return kTypeTable[kRowOfNumber[type >= 0 && type < kTypeNumberLimit ? type : 0]];
}

}  // namespace xla

#endif  // JAXACT_XLA_TYPES_H_
