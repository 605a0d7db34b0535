// std::numeric_limits of the native types that C++ lacks. primitive_util.h includes this.

#ifndef JAXACT_XLA_NATIVE_LIMITS_H_
#define JAXACT_XLA_NATIVE_LIMITS_H_

#include <cstdint>
#include <limits>
#include <type_traits>

#include "xla/types.h"

namespace xla::primitive_util {

// The storage of a type that C++ lacks. A sub-byte value is in the low bits.
template <PrimitiveType kType>
struct BitsOf {
  std::conditional_t<RowOf(kType).bits <= 8, uint8_t, uint16_t> bits;

  template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
  explicit constexpr operator T() const {
    return static_cast<T>(Value());
  }

 private:
  constexpr double Value() const {
    constexpr TypeRow kRow = RowOf(kType);
    constexpr FloatFormat kFormat = kRow.format;
    const int pattern = bits & ((1 << kRow.bits) - 1), top = pattern >> (kRow.bits - 1);
    if (kRow.kind == TypeKind::kUnsigned) return pattern;
    if (kRow.kind == TypeKind::kSigned) return pattern - (top << kRow.bits);
    const uint64_t code = pattern & kFormat.code_mask();
    const double sign = kFormat.has_sign && top ? -1 : 1;
    if (kFormat.nan == NanEncoding::kIeee && code == kFormat.max_code() + 1) {
      return sign * std::numeric_limits<double>::infinity();
    }
    if (code > kFormat.max_code() || (kFormat.nan == NanEncoding::kNegativeZero && top && !code)) {
      return std::numeric_limits<double>::quiet_NaN();
    }
    return sign * kFormat.Magnitude(code);
  }
};

}  // namespace xla::primitive_util

template <xla::PrimitiveType kType>
class std::numeric_limits<xla::primitive_util::BitsOf<kType>> {
  using T = xla::primitive_util::BitsOf<kType>;
  static constexpr xla::TypeRow kRow = xla::RowOf(kType);
  static constexpr xla::FloatFormat kFormat = kRow.format;
  static constexpr uint64_t kTopBit = uint64_t{1} << (kRow.bits - 1);
  static constexpr double kDigitsOfTwo = 0.30102999566398120;

  static constexpr T Of(uint64_t pattern) { return {static_cast<decltype(T::bits)>(pattern)}; }
  static constexpr T PowerOfTwo(int exponent) {
    const int below = kFormat.min_exponent() - exponent;
    if (below > 0) return Of((uint64_t{1} << kFormat.mantissa_bits) >> below);
    return Of(static_cast<uint64_t>(exponent + kFormat.bias) << kFormat.mantissa_bits);
  }
  // The exponent of the last power of ten that is not above x, which is at least 1.
  static constexpr int Log10(double x) { return x < 10 ? 0 : 1 + Log10(x / 10); }

 public:
  static constexpr bool is_specialized = true, is_bounded = true;
  static constexpr bool is_integer = kRow.kind != xla::TypeKind::kFloat, is_exact = is_integer;
  static constexpr bool is_signed =
      is_integer ? kRow.kind == xla::TypeKind::kSigned : kFormat.has_sign;
  static constexpr bool is_modulo = is_integer && !is_signed;
  static constexpr bool has_infinity = kFormat.nan == xla::NanEncoding::kIeee;
  static constexpr bool has_quiet_NaN = kFormat.nan != xla::NanEncoding::kNone;
  static constexpr bool has_signaling_NaN = has_infinity, is_iec559 = kType == xla::F16;
  static constexpr bool has_denorm_loss = false, traps = false, tinyness_before = false;
  static constexpr float_denorm_style has_denorm =
      kFormat.has_zero() ? denorm_present : denorm_absent;
  static constexpr float_round_style round_style =
      is_integer ? round_toward_zero : round_to_nearest;

  static constexpr int radix = 2;
  static constexpr int digits = is_integer ? kRow.bits - is_signed : kFormat.mantissa_bits + 1;
  static constexpr int digits10 = static_cast<int>((digits - !is_integer) * kDigitsOfTwo);
  static constexpr int max_digits10 = is_integer ? 0 : 2 + static_cast<int>(digits * kDigitsOfTwo);
  static constexpr int min_exponent = is_integer ? 0 : kFormat.min_exponent() + 1;
  static constexpr int max_exponent = is_integer ? 0 : kFormat.max_exponent() + 1;
  static constexpr int min_exponent10 = is_integer ? 0 : -Log10(xla::PowerOfTwo(1 - min_exponent));
  static constexpr int max_exponent10 = is_integer ? 0 : Log10(kFormat.max());

  static constexpr T max() { return Of(is_integer ? (1 << digits) - 1 : kFormat.max_code()); }
  static constexpr T lowest() {
    return Of(!is_signed ? 0 : kTopBit | (is_integer ? 0 : max().bits));
  }
  static constexpr T min() { return is_integer ? lowest() : PowerOfTwo(kFormat.min_exponent()); }
  static constexpr T denorm_min() { return Of(kFormat.has_zero()); }
  static constexpr T epsilon() { return is_integer ? T{} : PowerOfTwo(-kFormat.mantissa_bits); }
  static constexpr T round_error() { return is_integer ? T{} : PowerOfTwo(-1); }
  static constexpr T infinity() { return Of(has_infinity ? kFormat.max_code() + 1 : 0); }
  static constexpr T quiet_NaN() { return Of(has_quiet_NaN ? kFormat.nan_code() : 0); }
  static constexpr T signaling_NaN() { return Of(has_signaling_NaN ? kFormat.max_code() + 2 : 0); }
};

#endif  // JAXACT_XLA_NATIVE_LIMITS_H_
