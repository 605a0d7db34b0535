// Questions about primitive types, answered from the table in types.h.
//
// Everything is constexpr. A question that has no answer for a type, such as the exponent width of
// an integer, throws std::invalid_argument, and so does not compile in a constant expression.

#ifndef JAXACT_XLA_PRIMITIVE_UTIL_H_
#define JAXACT_XLA_PRIMITIVE_UTIL_H_

#include <complex>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "xla/native_limits.h"
#include "xla/types.h"

namespace xla::primitive_util {

// Names

constexpr std::string_view LowercasePrimitiveTypeName(PrimitiveType type) {
  return RowOf(type).name;
}

constexpr std::optional<PrimitiveType> StringToPrimitiveType(std::string_view lowercase_name) {
  for (const TypeRow& row : kTypeTable) {
    if (row.name == lowercase_name && row.type != PRIMITIVE_TYPE_INVALID) return row.type;
  }
  return std::nullopt;
}

constexpr bool IsPrimitiveTypeName(std::string_view name) {
  return StringToPrimitiveType(name).has_value();
}

[[noreturn]] inline void ThrowWrongType(PrimitiveType type, const char* expected) {
  throw std::invalid_argument(std::string(LowercasePrimitiveTypeName(type)) + " is not " +
                              expected + ".");
}

// Kinds of type

constexpr bool IsArrayType(PrimitiveType type) { return RowOf(type).kind != TypeKind::kNotArray; }
constexpr bool IsComplexType(PrimitiveType type) { return RowOf(type).kind == TypeKind::kComplex; }
constexpr bool IsFloatingPointType(PrimitiveType type) {
  return RowOf(type).kind == TypeKind::kFloat;
}
constexpr bool IsSignedIntegralType(PrimitiveType type) {
  return RowOf(type).kind == TypeKind::kSigned;
}
constexpr bool IsUnsignedIntegralType(PrimitiveType type) {
  return RowOf(type).kind == TypeKind::kUnsigned;
}
constexpr bool IsIntegralType(PrimitiveType type) {
  return IsSignedIntegralType(type) || IsUnsignedIntegralType(type);
}
constexpr bool IsF8Type(PrimitiveType type) {
  return IsFloatingPointType(type) && RowOf(type).bits == 8;
}
constexpr bool IsMXType(PrimitiveType type) { return type == F4E2M1FN || type == F8E8M0FNU; }
constexpr bool Is8BitIntegralType(PrimitiveType type) {
  return IsIntegralType(type) && RowOf(type).bits == 8;
}
constexpr bool IsSubByteNonPredType(PrimitiveType type) {
  return IsArrayType(type) && type != PRED && RowOf(type).bits < 8;
}

// Sizes

// The bits that hold a value: 1 for PRED, though it is stored in a byte.
constexpr int BitWidth(PrimitiveType type) {
  if (!IsArrayType(type)) ThrowWrongType(type, "an array type");
  return RowOf(type).bits;
}

// The bytes of one element that is not packed. A token takes none.
constexpr int ByteWidth(PrimitiveType type) { return type == TOKEN ? 0 : (BitWidth(type) + 7) / 8; }

// The invalid type if there is none of that width.
constexpr PrimitiveType TypeForBitWidth(TypeKind kind, int64_t bits) {
  for (const TypeRow& row : kTypeTable) {
    if (row.kind == kind && row.bits == bits) return row.type;
  }
  return PRIMITIVE_TYPE_INVALID;
}
constexpr PrimitiveType SignedIntegralTypeForBitWidth(int64_t bits) {
  return TypeForBitWidth(TypeKind::kSigned, bits);
}
constexpr PrimitiveType UnsignedIntegralTypeForBitWidth(int64_t bits) {
  return TypeForBitWidth(TypeKind::kUnsigned, bits);
}

// Floating-point types

constexpr const FloatFormat& FormatOf(PrimitiveType type) {
  if (!IsFloatingPointType(type)) ThrowWrongType(type, "a floating-point type");
  return RowOf(type).format;
}

// Counts the implicit leading bit.
constexpr int SignificandWidth(PrimitiveType type) { return FormatOf(type).mantissa_bits + 1; }
constexpr int ExponentWidth(PrimitiveType type) { return FormatOf(type).exponent_bits; }
constexpr int ExponentBias(PrimitiveType type) { return FormatOf(type).bias; }

// As std::numeric_limits counts them: the smallest normal number is 2^(UnderflowExponent - 1), and
// 2^OverflowExponent is the first power of two that is too large.
constexpr int UnderflowExponent(PrimitiveType type) { return FormatOf(type).min_exponent() + 1; }
constexpr int OverflowExponent(PrimitiveType type) { return FormatOf(type).max_exponent() + 1; }

// These are false for a type that is not floating-point.
constexpr bool HasInfinity(PrimitiveType type) {
  return RowOf(type).format.nan == NanEncoding::kIeee;
}
constexpr bool HasNaN(PrimitiveType type) { return RowOf(type).format.nan != NanEncoding::kNone; }
constexpr bool HasNegativeZero(PrimitiveType type) {
  const FloatFormat& format = RowOf(type).format;
  return format.has_zero() && format.has_sign && format.nan != NanEncoding::kNegativeZero;
}

// Complex types

constexpr PrimitiveType ComplexComponentType(PrimitiveType type) {
  if (!IsComplexType(type)) ThrowWrongType(type, "a complex type");
  return TypeForBitWidth(TypeKind::kFloat, BitWidth(type) / 2);
}

// The invalid type if no complex type has this component.
constexpr PrimitiveType ComplexType(PrimitiveType component) {
  if (!IsFloatingPointType(component)) return PRIMITIVE_TYPE_INVALID;
  return TypeForBitWidth(TypeKind::kComplex, 2 * BitWidth(component));
}

constexpr PrimitiveType RealPartType(PrimitiveType type) {
  return IsComplexType(type) ? ComplexComponentType(type) : type;
}

// Integral types. PRED counts as an unsigned type of one bit.

constexpr int MagnitudeBits(PrimitiveType type) {
  if (!IsIntegralType(type) && type != PRED) ThrowWrongType(type, "an integral type");
  return BitWidth(type) - IsSignedIntegralType(type);
}
constexpr uint64_t IntegralMax(PrimitiveType type) {
  return MagnitudeBits(type) == 0 ? 0 : ~uint64_t{0} >> (64 - MagnitudeBits(type));
}
constexpr int64_t IntegralMin(PrimitiveType type) {
  const uint64_t max = IntegralMax(type);
  return IsSignedIntegralType(type) ? -static_cast<int64_t>(max) - 1 : 0;
}
constexpr bool FitsInIntegralType(int64_t value, PrimitiveType type) {
  return value < 0 ? value >= IntegralMin(type) : static_cast<uint64_t>(value) <= IntegralMax(type);
}

// Comparing types

// Prefers, in this order: complex, floating-point with more range, a longer significand, more
// bits, a sign, smaller normal numbers, and an integer to PRED.
constexpr PrimitiveType HigherPrecisionType(PrimitiveType a, PrimitiveType b) {
  const auto rank = [](PrimitiveType type) {
    const PrimitiveType real = RealPartType(type);
    const bool is_float = IsFloatingPointType(real);
    return std::tuple(IsComplexType(type), is_float ? OverflowExponent(real) : 0,
                      is_float ? SignificandWidth(real) : 0, BitWidth(real),
                      IsSignedIntegralType(real), is_float ? -UnderflowExponent(real) : 0,
                      real != PRED);
  };
  return rank(a) < rank(b) ? b : a;
}

// Whether `to` has every value of `from`, counting infinity, NaN and the sign of zero.
constexpr bool CastPreservesValues(PrimitiveType from, PrimitiveType to) {
  if (from == to) return true;
  if (!IsArrayType(from) || !IsArrayType(to)) return false;
  if (IsComplexType(to)) return CastPreservesValues(RealPartType(from), RealPartType(to));
  if (IsComplexType(from)) return false;
  if (!IsFloatingPointType(to)) {
    return !IsFloatingPointType(from) && IntegralMin(to) <= IntegralMin(from) &&
           IntegralMax(from) <= IntegralMax(to);
  }
  const FloatFormat& target = FormatOf(to);
  if (!IsFloatingPointType(from)) {
    return target.has_zero() && MagnitudeBits(from) <= SignificandWidth(to) &&
           IntegralMax(from) <= target.max() &&
           IntegralMin(from) >= (target.has_sign ? -target.max() : 0);
  }
  const FloatFormat& source = FormatOf(from);
  return source.mantissa_bits <= target.mantissa_bits && source.max() <= target.max() &&
         source.smallest_positive() >= target.smallest_positive() &&
         source.has_sign <= target.has_sign && HasInfinity(from) <= HasInfinity(to) &&
         HasNaN(from) <= HasNaN(to) && HasNegativeZero(from) <= HasNegativeZero(to);
}

// From a type known at run time to one known at compile time

template <PrimitiveType kType>
using PrimitiveTypeConstant = std::integral_constant<PrimitiveType, kType>;

namespace internal {

using Predicate = bool (*)(PrimitiveType);

constexpr bool IsAnyType(PrimitiveType) { return true; }

template <Predicate kAccepts, int kRow = 0, typename F>
constexpr void ForEach(F& f) {
  if constexpr (kRow < kTypeCount) {
    constexpr PrimitiveType kType = kTypeTable[kRow].type;
    if constexpr (kAccepts(kType)) f(PrimitiveTypeConstant<kType>());
    ForEach<kAccepts, kRow + 1>(f);
  }
}

// The first row from `row` on that `accepts` takes, or kTypeCount.
constexpr int NextRow(Predicate accepts, int row) {
  while (row < kTypeCount && !accepts(kTypeTable[row].type)) ++row;
  return row;
}

struct Deduced;

template <typename R, Predicate kAccepts, int kRow = NextRow(kAccepts, 0), typename F>
constexpr decltype(auto) Switch(F& f, PrimitiveType type, const char* expected) {
  constexpr PrimitiveType kType = kTypeTable[kRow].type;
  if constexpr (constexpr int kNext = NextRow(kAccepts, kRow + 1); kNext < kTypeCount) {
    if (type != kType) return Switch<R, kAccepts, kNext>(f, type, expected);
  }
  if (type != kType) ThrowWrongType(type, expected);
  if constexpr (std::is_same_v<R, Deduced>) {
    return f(PrimitiveTypeConstant<kType>());
  } else {
    return static_cast<R>(f(PrimitiveTypeConstant<kType>()));
  }
}

}  // namespace internal

// ...TypeSwitch returns f(PrimitiveTypeConstant<type>()) as an R. If no R is given, f must have one
// result type for all types.
template <typename R = internal::Deduced, typename F>
constexpr decltype(auto) IntegralTypeSwitch(F&& f, PrimitiveType type) {
  return internal::Switch<R, IsIntegralType>(f, type, "an integral type");
}
template <typename R = internal::Deduced, typename F>
constexpr decltype(auto) FloatingPointTypeSwitch(F&& f, PrimitiveType type) {
  return internal::Switch<R, IsFloatingPointType>(f, type, "a floating-point type");
}
template <typename R = internal::Deduced, typename F>
constexpr decltype(auto) ComplexTypeSwitch(F&& f, PrimitiveType type) {
  return internal::Switch<R, IsComplexType>(f, type, "a complex type");
}
template <typename R = internal::Deduced, typename F>
constexpr decltype(auto) ArrayTypeSwitch(F&& f, PrimitiveType type) {
  return internal::Switch<R, IsArrayType>(f, type, "an array type");
}
template <typename R = internal::Deduced, typename F>
constexpr decltype(auto) PrimitiveTypeSwitch(F&& f, PrimitiveType type) {
  return internal::Switch<R, internal::IsAnyType>(f, type, "a primitive type");
}

// ...TypeForEach calls f(PrimitiveTypeConstant<type>()) for each type, in the order of the table.
template <typename F>
constexpr void IntegralTypeForEach(F&& f) {
  internal::ForEach<IsIntegralType>(f);
}
template <typename F>
constexpr void FloatingPointTypeForEach(F&& f) {
  internal::ForEach<IsFloatingPointType>(f);
}
template <typename F>
constexpr void ComplexTypeForEach(F&& f) {
  internal::ForEach<IsComplexType>(f);
}
template <typename F>
constexpr void ArrayTypeForEach(F&& f) {
  internal::ForEach<IsArrayType>(f);
}
template <typename F>
constexpr void PrimitiveTypeForEach(F&& f) {
  internal::ForEach<internal::IsAnyType>(f);
}

// Native types

namespace internal {

template <PrimitiveType kType>
constexpr auto NativeValue() {
  static_assert(IsArrayType(kType), "Only an array type has a native type.");
  if constexpr (kType == PRED) {
    return bool();
  } else if constexpr (IsComplexType(kType)) {
    return std::complex(NativeValue<ComplexComponentType(kType)>());
  } else if constexpr (kType == F32 || kType == F64) {
    return std::conditional_t<kType == F32, float, double>();
  } else if constexpr (IsIntegralType(kType) && BitWidth(kType) >= 8) {
    using Signed = std::tuple_element_t<__builtin_ctz(ByteWidth(kType)),
                                        std::tuple<int8_t, int16_t, int32_t, int64_t>>;
    return std::conditional_t<IsSignedIntegralType(kType), Signed, std::make_unsigned_t<Signed>>();
  } else {
    return BitsOf<kType>();
  }
}

}  // namespace internal

template <PrimitiveType kType>
struct PrimitiveTypeToNative {
  using type = decltype(internal::NativeValue<kType>());
};

template <PrimitiveType kType>
using NativeTypeOf = typename PrimitiveTypeToNative<kType>::type;

// The invalid type if T is the native type of none.
template <typename T>
constexpr PrimitiveType NativeToPrimitiveType() {
  // `long` and `long long` are distinct types, and either may be int64_t.
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    return TypeForBitWidth(std::is_signed_v<T> ? TypeKind::kSigned : TypeKind::kUnsigned,
                           8 * sizeof(T));
  }
  PrimitiveType found = PRIMITIVE_TYPE_INVALID;
  ArrayTypeForEach([&](auto type) {
    if (std::is_same_v<T, NativeTypeOf<type>>) found = type;
  });
  return found;
}

// Whether a value of `type` can be held in a T: an integer in any integer of its signedness that is
// wide enough, and another type in its own native type alone.
template <typename T>
constexpr bool CanRepresent(PrimitiveType type) {
  constexpr PrimitiveType kHolder = NativeToPrimitiveType<T>();
  if (!IsArrayType(type) || !IsArrayType(kHolder)) return false;
  const auto is_integer = [](PrimitiveType t) { return IsIntegralType(t) || t == PRED; };
  if (!is_integer(type) || !is_integer(kHolder)) return type == kHolder;
  return IsSignedIntegralType(type) == IsSignedIntegralType(kHolder) &&
         BitWidth(type) <= BitWidth(kHolder);
}

// Packing, in XLA's order: one little-endian stream of bits, the first element in the lowest bits
// of the first byte. packing.h does the same with vector instructions.

constexpr size_t PackedBytes(int bits, size_t count) {
  return count / 8 * bits + (count % 8 * bits + 7) / 8;
}

namespace internal {

constexpr void CheckPacking(int bits, size_t count, size_t packed_size) {
  if (bits < 1 || bits > 8) throw std::invalid_argument("An element has 1 to 8 bits.");
  if (packed_size < PackedBytes(bits, count)) {
    throw std::invalid_argument("The packed buffer is too short.");
  }
}

}  // namespace internal

// Packs the low `bits` bits of each of `count` bytes. The last byte is filled with zeros.
constexpr void PackIntN(int bits, const uint8_t* elements, size_t count, uint8_t* packed,
                        size_t packed_size) {
  internal::CheckPacking(bits, count, packed_size);
  unsigned pending = 0;
  int pending_bits = 0;
  for (size_t i = 0; i < count; ++i) {
    pending |= (elements[i] & ((1u << bits) - 1)) << pending_bits;
    if ((pending_bits += bits) >= 8) {
      *packed++ = static_cast<uint8_t>(pending);
      pending >>= 8;
      pending_bits -= 8;
    }
  }
  if (pending_bits > 0) *packed = static_cast<uint8_t>(pending);
}

// The inverse of PackIntN. The high bits of each element are zero.
constexpr void UnpackIntN(int bits, const uint8_t* packed, size_t packed_size, uint8_t* elements,
                          size_t count) {
  internal::CheckPacking(bits, count, packed_size);
  unsigned pending = 0;
  int pending_bits = 0;
  for (size_t i = 0; i < count; ++i) {
    if (pending_bits < bits) {
      pending |= unsigned{*packed++} << pending_bits;
      pending_bits += 8;
    }
    elements[i] = pending & ((1u << bits) - 1);
    pending >>= bits;
    pending_bits -= bits;
  }
}

// The same for a sub-byte type, on any contiguous ranges of bytes, such as spans of char.
template <typename Input, typename Output>
void PackIntN(PrimitiveType type, const Input& input, Output&& output) {
  static_assert(sizeof *std::data(input) == 1 && sizeof *std::data(output) == 1);
  PackIntN(BitWidth(type), reinterpret_cast<const uint8_t*>(std::data(input)), std::size(input),
           reinterpret_cast<uint8_t*>(std::data(output)), std::size(output));
}

template <typename Input, typename Output>
void UnpackIntN(PrimitiveType type, const Input& input, Output&& output) {
  static_assert(sizeof *std::data(input) == 1 && sizeof *std::data(output) == 1);
  UnpackIntN(BitWidth(type), reinterpret_cast<const uint8_t*>(std::data(input)), std::size(input),
             reinterpret_cast<uint8_t*>(std::data(output)), std::size(output));
}

}  // namespace xla::primitive_util

#endif  // JAXACT_XLA_PRIMITIVE_UTIL_H_
