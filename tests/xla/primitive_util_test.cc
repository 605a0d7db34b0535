#include "xla/primitive_util.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>
#include <set>
#include <string>
#include <vector>

namespace xla::primitive_util {
namespace {

// These hold at compile time.
static_assert(BitWidth(PRED) == 1 && ByteWidth(PRED) == 1 && ByteWidth(TOKEN) == 0);
static_assert(BitWidth(F6E2M3FN) == 6 && ByteWidth(S4) == 1 && ByteWidth(C128) == 16);
static_assert(CastPreservesValues(S32, F64) && !CastPreservesValues(S32, F32));
static_assert(HigherPrecisionType(F16, BF16) == BF16);
static_assert(StringToPrimitiveType("f8e4m3fn") == F8E4M3FN);
static_assert(ComplexType(F64) == C128 && ComplexComponentType(C64) == F32);
static_assert(ComplexType(F16) == PRIMITIVE_TYPE_INVALID);
static_assert(ComplexType(S32) == PRIMITIVE_TYPE_INVALID);
static_assert(SignedIntegralTypeForBitWidth(2) == S2 && UnsignedIntegralTypeForBitWidth(64) == U64);
static_assert(SignedIntegralTypeForBitWidth(6) == PRIMITIVE_TYPE_INVALID);
static_assert(ArrayTypeSwitch([](auto type) { return sizeof(NativeTypeOf<type>); }, BF16) == 2);
static_assert(std::is_same_v<NativeTypeOf<U16>, uint16_t>);
static_assert(std::is_same_v<NativeTypeOf<C128>, std::complex<double>>);
static_assert(NativeToPrimitiveType<long long>() == S64 && NativeToPrimitiveType<bool>() == PRED);
static_assert(NativeToPrimitiveType<long double>() == PRIMITIVE_TYPE_INVALID);
static_assert(CanRepresent<int32_t>(S8) && CanRepresent<uint8_t>(PRED) && CanRepresent<float>(F32));
static_assert(!CanRepresent<uint16_t>(S16) && !CanRepresent<int8_t>(S16));
static_assert(!CanRepresent<double>(F32) && !CanRepresent<int64_t>(TUPLE));
static_assert(CanRepresent<BitsOf<S4>>(S2) && !CanRepresent<BitsOf<BF16>>(F16));

using Types = std::set<PrimitiveType>;

Types Where(bool (*predicate)(PrimitiveType)) {
  Types types;
  for (const TypeRow& row : kTypeTable) {
    if (predicate(row.type)) types.insert(row.type);
  }
  return types;
}

TEST(PrimitiveUtil, Predicates) {
  EXPECT_EQ(Where([](PrimitiveType type) { return !IsArrayType(type); }),
            (Types{TUPLE, TOKEN, OPAQUE_TYPE, BUFFER, PRIMITIVE_TYPE_INVALID}));
  EXPECT_EQ(Where(IsMXType), (Types{F4E2M1FN, F8E8M0FNU}));
  EXPECT_EQ(Where(IsSignedIntegralType), (Types{S1, S2, S4, S8, S16, S32, S64}));
  EXPECT_EQ(Where(IsUnsignedIntegralType), (Types{U1, U2, U4, U8, U16, U32, U64}));
  EXPECT_EQ(Where(IsIntegralType).size(), 14u);
  EXPECT_EQ(Where(Is8BitIntegralType), (Types{S8, U8}));
  EXPECT_EQ(Where(IsComplexType), (Types{C64, C128}));
  EXPECT_EQ(Where(IsF8Type), (Types{F8E5M2, F8E4M3, F8E4M3FN, F8E4M3B11FNUZ, F8E5M2FNUZ, F8E4M3FNUZ,
                                    F8E3M4, F8E8M0FNU, F8E5M3FNU}));
  EXPECT_EQ(Where(IsSubByteNonPredType),
            (Types{S1, S2, S4, U1, U2, U4, F4E2M1FN, F6E2M3FN, F6E3M2FN}));
  EXPECT_EQ(Where(HasInfinity), (Types{F8E5M2, F8E4M3, F8E3M4, F16, BF16, F32, F64}));
  EXPECT_EQ(Where([](PrimitiveType type) { return IsFloatingPointType(type) != HasNaN(type); }),
            (Types{F4E2M1FN, F6E2M3FN, F6E3M2FN}));
  EXPECT_EQ(Where([](PrimitiveType t) { return IsFloatingPointType(t) != HasNegativeZero(t); }),
            (Types{F8E4M3B11FNUZ, F8E5M2FNUZ, F8E4M3FNUZ, F8E8M0FNU, F8E5M3FNU}));
}

template <typename T>
void ExpectNumericLimits(PrimitiveType type) {
  using Limits = std::numeric_limits<T>;
  EXPECT_EQ(SignificandWidth(type), Limits::digits);
  EXPECT_EQ(ExponentWidth(type), int(8 * sizeof(T)) - Limits::digits);
  EXPECT_EQ(UnderflowExponent(type), Limits::min_exponent);
  EXPECT_EQ(OverflowExponent(type), Limits::max_exponent);
  EXPECT_EQ(ExponentBias(type), Limits::max_exponent - 1);
  EXPECT_EQ(FormatOf(type).max(), Limits::max());
  EXPECT_EQ(FormatOf(type).smallest_positive(), Limits::denorm_min());
}

TEST(PrimitiveUtil, FloatsAgreeWithNumericLimits) {
  ExpectNumericLimits<float>(F32);
  ExpectNumericLimits<double>(F64);
}

TEST(PrimitiveUtil, AQuestionWithNoAnswerThrows) {
  EXPECT_THROW(BitWidth(TUPLE), std::invalid_argument);
  EXPECT_THROW(BitWidth(PrimitiveType(34)), std::invalid_argument);
  EXPECT_THROW(ByteWidth(PrimitiveType(-1)), std::invalid_argument);
  EXPECT_THROW(SignificandWidth(S8), std::invalid_argument);
  EXPECT_THROW(ComplexComponentType(F32), std::invalid_argument);
  EXPECT_THROW(FitsInIntegralType(0, F32), std::invalid_argument);
  EXPECT_THROW(HigherPrecisionType(F32, TOKEN), std::invalid_argument);
}

TEST(PrimitiveUtil, NamesGoBothWays) {
  for (PrimitiveType type : Where([](PrimitiveType t) { return t != PRIMITIVE_TYPE_INVALID; })) {
    EXPECT_EQ(StringToPrimitiveType(LowercasePrimitiveTypeName(type)), type);
  }
  EXPECT_EQ(LowercasePrimitiveTypeName(OPAQUE_TYPE), "opaque");
  for (const char* name : {"", "F32", "float32", "primitive_type_invalid"}) {
    EXPECT_FALSE(IsPrimitiveTypeName(name)) << name;
  }
}

TEST(PrimitiveUtil, NativeTypesGoBothWays) {
  ArrayTypeForEach([](auto type) {
    static_assert(NativeToPrimitiveType<NativeTypeOf<type>>() == type);
    static_assert(sizeof(NativeTypeOf<type>) == ByteWidth(type));
  });
}

template <typename ForEach, typename Switch>
void ExpectToCover(const Types& types, ForEach for_each, Switch type_switch) {
  std::multiset<PrimitiveType> visited;
  for_each([&](PrimitiveType type) { visited.insert(type); });
  EXPECT_TRUE(std::equal(visited.begin(), visited.end(), types.begin(), types.end()));
  const auto identity = [](PrimitiveType type) { return type; };
  for (const TypeRow& row : kTypeTable) {
    if (types.count(row.type)) {
      EXPECT_EQ(type_switch(identity, row.type), row.type);
    } else {
      EXPECT_THROW(type_switch(identity, row.type), std::invalid_argument);
    }
  }
}

#define EXPECT_TO_COVER(Kind, types)               \
  ExpectToCover(                                   \
      types, [](auto f) { Kind##TypeForEach(f); }, \
      [](auto f, PrimitiveType type) { return Kind##TypeSwitch(f, type); })

TEST(PrimitiveUtil, SwitchAndForEach) {
  EXPECT_TO_COVER(Integral, Where(IsIntegralType));
  EXPECT_TO_COVER(FloatingPoint, Where(IsFloatingPointType));
  EXPECT_TO_COVER(Complex, Where(IsComplexType));
  EXPECT_TO_COVER(Array, Where(IsArrayType));
  EXPECT_TO_COVER(Primitive, Where([](PrimitiveType) { return true; }));
}

TEST(PrimitiveUtil, FitsInIntegralType) {
  constexpr int64_t kMin = std::numeric_limits<int64_t>::min();
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  const std::tuple<PrimitiveType, int64_t, int64_t> kRanges[] = {
      {S1, -1, 0}, {U1, 0, 1}, {S4, -8, 7}, {U8, 0, 255}, {U32, 0, 4294967295}};
  for (const auto& [type, min, max] : kRanges) {
    EXPECT_TRUE(FitsInIntegralType(min, type) && FitsInIntegralType(max, type));
    EXPECT_FALSE(FitsInIntegralType(min - 1, type) || FitsInIntegralType(max + 1, type));
  }
  EXPECT_TRUE(FitsInIntegralType(kMin, S64) && FitsInIntegralType(kMax, S64));
  EXPECT_TRUE(FitsInIntegralType(kMax, U64));
  EXPECT_FALSE(FitsInIntegralType(-1, U64));
}

TEST(PrimitiveUtil, HigherPrecisionTypeIsATotalOrder) {
  const std::vector<PrimitiveType> ascending = {
      PRED,     U1,         S1,        U2,       S2,
      U4,       S4,         U8,        S8,       U16,
      S16,      U32,        S32,       U64,      S64,
      F4E2M1FN, F6E2M3FN,   F8E3M4,    F6E3M2FN, F8E4M3B11FNUZ,
      F8E4M3,   F8E4M3FNUZ, F8E4M3FN,  F8E5M2,   F8E5M2FNUZ,
      F16,      F8E5M3FNU,  F8E8M0FNU, BF16,     F32,
      F64,      C64,        C128};
  ASSERT_EQ(Types(ascending.begin(), ascending.end()), Where(IsArrayType));
  for (size_t high = 0; high < ascending.size(); ++high) {
    for (size_t low = 0; low <= high; ++low) {
      EXPECT_EQ(HigherPrecisionType(ascending[low], ascending[high]), ascending[high]);
      EXPECT_EQ(HigherPrecisionType(ascending[high], ascending[low]), ascending[high]);
    }
  }
}

// //tests/dtypes:cast_test enumerates the values of every narrower source.
TEST(PrimitiveUtil, CastPreservesValuesOfWideTypes) {
  const std::pair<PrimitiveType, Types> kSupersets[] = {{S32, {S32, S64, F64, C128}},
                                                        {U32, {U32, S64, U64, F64, C128}},
                                                        {S64, {S64}},
                                                        {U64, {U64}},
                                                        {F32, {F32, F64, C64, C128}},
                                                        {F64, {F64, C128}},
                                                        {C64, {C64, C128}},
                                                        {C128, {C128}},
                                                        {TOKEN, {TOKEN}}};
  for (const auto& [from, supersets] : kSupersets) {
    for (const TypeRow& to : kTypeTable) {
      EXPECT_EQ(CastPreservesValues(from, to.type), supersets.count(to.type) == 1)
          << RowOf(from).name << " to " << to.name;
    }
  }
}

TEST(PrimitiveUtil, PacksTheFirstElementLowest) {
  using Bytes = std::vector<uint8_t>;
  const std::tuple<int, Bytes, Bytes> kCases[] = {
      {1, {1, 0, 0, 0, 0, 0, 1, 1, 1}, {0xC1, 0x01}},
      {2, {1, 2, 3, 0, 2}, {0x39, 0x02}},
      {4, {1, 2, 15}, {0x21, 0x0F}},
      {6, {0x01, 0x02, 0x03, 0x3F, 0x21, 0x3F}, {0x81, 0x30, 0xFC, 0xE1, 0x0F}},
      {4, {}, {}}};
  for (const auto& [bits, elements, expected] : kCases) {
    Bytes dirty = elements, packed(PackedBytes(bits, elements.size())), unpacked(elements.size());
    for (uint8_t& element : dirty) element |= 0xFF << bits;
    PackIntN(bits, dirty.data(), dirty.size(), packed.data(), packed.size());
    EXPECT_EQ(packed, expected);
    UnpackIntN(bits, packed.data(), packed.size(), unpacked.data(), unpacked.size());
    EXPECT_EQ(unpacked, elements);
  }
}

TEST(PrimitiveUtil, PacksRangesOfChar) {
  const std::string elements = {1, 2, 15};
  std::string packed(2, 0), unpacked(3, 0);
  PackIntN(S4, std::string_view(elements), packed);
  EXPECT_EQ(packed, "\x21\x0F");
  UnpackIntN(U4, packed, unpacked);
  EXPECT_EQ(unpacked, elements);
  EXPECT_THROW(PackIntN(S16, elements, packed), std::invalid_argument);
}

TEST(PrimitiveUtil, ASwitchConvertsToTheResultTypeThatItIsGiven) {
  const auto is_f32 = [](auto type) { return std::bool_constant<type == F32>(); };
  EXPECT_TRUE(PrimitiveTypeSwitch<bool>(is_f32, F32));
  EXPECT_FALSE(PrimitiveTypeSwitch<bool>(is_f32, BUFFER));
  ArrayTypeSwitch<void>(is_f32, S8);
  static_assert(PrimitiveType_ARRAYSIZE == F8E5M3FNU + 1);
}

template <PrimitiveType kType>
std::vector<double> LimitsOf() {
  using Limits = std::numeric_limits<NativeTypeOf<kType>>;
  return {static_cast<double>(Limits::lowest()), static_cast<double>(Limits::denorm_min()),
          static_cast<double>(Limits::min()), static_cast<double>(Limits::epsilon()),
          static_cast<double>(Limits::max())};
}

TEST(PrimitiveUtil, NumericLimits) {
  using Numbers = std::vector<double>;
  EXPECT_EQ(LimitsOf<F16>(), (Numbers{-65504, 0x1p-24, 0x1p-14, 0x1p-10, 65504}));
  EXPECT_EQ(LimitsOf<F8E4M3FN>(), (Numbers{-448, 0x1p-9, 0x1p-6, 0.125, 448}));
  EXPECT_EQ(LimitsOf<F4E2M1FN>(), (Numbers{-6, 0.5, 1, 0.5, 6}));
  EXPECT_EQ(LimitsOf<F8E8M0FNU>(), (Numbers{0x1p-127, 0x1p-127, 0x1p-127, 1, 0x1p127}));
  EXPECT_EQ(LimitsOf<S4>(), (Numbers{-8, 0, -8, 0, 7}));
  EXPECT_EQ(LimitsOf<U2>(), (Numbers{0, 0, 0, 0, 3}));
  using Half = std::numeric_limits<NativeTypeOf<F16>>;
  static_assert(Half::digits10 == 3 && Half::max_digits10 == 5);
  static_assert(Half::min_exponent10 == -4 && Half::max_exponent10 == 4);
  FloatingPointTypeForEach([](auto type) {
    using Limits = std::numeric_limits<NativeTypeOf<type>>;
    EXPECT_EQ(Limits::digits, SignificandWidth(type));
    EXPECT_EQ(Limits::max_exponent, OverflowExponent(type));
    EXPECT_EQ(std::isnan(static_cast<double>(Limits::quiet_NaN())), HasNaN(type));
    EXPECT_EQ(std::isinf(static_cast<double>(Limits::infinity())), HasInfinity(type));
  });
}

TEST(PrimitiveUtil, PackingRefusesAShortBuffer) {
  uint8_t elements[3] = {}, packed[2] = {};
  EXPECT_THROW(PackIntN(4, elements, 3, packed, 1), std::invalid_argument);
  EXPECT_THROW(UnpackIntN(6, packed, 2, elements, 3), std::invalid_argument);
  EXPECT_THROW(PackIntN(0, elements, 3, packed, 2), std::invalid_argument);
}

}  // namespace
}  // namespace xla::primitive_util
