// kKernels: every kernel, for vectors of JAXACT_VECTOR_BYTES.

#ifndef JAXACT_XLA_KERNELS_TABLE_H_
#define JAXACT_XLA_KERNELS_TABLE_H_

#include "xla/kernels/bit_packing.h"
#include "xla/kernels/block_scaling.h"
#include "xla/kernels/integer_scaling.h"
#include "xla/kernels/kernels.h"
#include "xla/kernels/narrow_casts.h"
#include "xla/kernels/native_casts.h"

namespace xla {
namespace {

template <PrimitiveType kFrom>
constexpr void AddNativeCastsFrom(Kernels& kernels) {
  ArrayTypeForEach([&](auto to) {
    if constexpr (ContainerOf(to) == to) kernels.native_cast[kFrom][to] = NativeCast<kFrom, to>();
  });
}

template <PrimitiveType kType>
constexpr void AddType(Kernels& kernels) {
  constexpr int kBits = BitWidth(kType);
  constexpr PrimitiveType kContainer = ContainerOf(kType);
  if constexpr (kContainer == kType) AddNativeCastsFrom<kType>(kernels);

  if constexpr (kBits > 16) {
    kernels.from_float[kType] = NativeCast<F32, kType>();
    if constexpr (kType != F32) kernels.to_float[kType] = ToOddFloat<NativeTypeOf<kType>>;
  } else if constexpr (IsFloatingPointType(kType)) {
    kernels.to_float[kType] = DecodeFloats<kType>;
    kernels.from_float[kType] = EncodeFloats<kType, Nearest>;
    kernels.from_float_stochastic[kType] = EncodeFloats<kType, Stochastic>;
    if constexpr (kBits <= 8) {
      kernels.to_bfloat[kType] = DecodeToBfloats<kType>;
      kernels.from_bfloat[kType] = EncodeBfloats<kType>;
    }
  } else if constexpr (kType == PRED) {
    kernels.to_float[kType] = NativeCast<kContainer, F32>();
    kernels.from_float[kType] = EncodePreds;
  } else {
    kernels.to_float[kType] = NativeCast<kContainer, F32>();
    kernels.from_float[kType] = EncodeIntegers<ByteWidth(kType), Nearest>;
    kernels.from_float_stochastic[kType] = EncodeIntegers<ByteWidth(kType), Stochastic>;
  }

  if constexpr (kBits < 8) {
    kernels.pack[kType] = PackBits<kBits, kType == PRED>;
    kernels.unpack[kType] = UnpackBits<kBits>;
  }
}

template <size_t... kRow>
constexpr Kernels MakeKernels(std::index_sequence<kRow...>) {
  Kernels kernels = {};
  ArrayTypeForEach([&](auto type) {
    if constexpr (!IsComplexType(type)) AddType<type>(kernels);
  });
  ((kernels.quantize[kRow] = BlockCodec<kRow>::Quantize), ...);
  ((kernels.dequantize[kRow] = BlockCodec<kRow>::Dequantize), ...);
  kernels.quantize_integers = QuantizeIntegers;
  kernels.dequantize_integers = DequantizeIntegers;
  kernels.max_finite_magnitude = MaxFiniteMagnitude;
  return kernels;
}

constexpr Kernels kKernels = MakeKernels(std::make_index_sequence<kBlockFormatCount>());

}  // namespace
}  // namespace xla

#endif  // JAXACT_XLA_KERNELS_TABLE_H_
