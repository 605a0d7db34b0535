// The vector kernels: one source, built for each instruction set and chosen at run time.
//
// A kernel works on contiguous memory of any alignment, and on a multiple of kGranule elements.

#ifndef JAXACT_XLA_KERNELS_KERNELS_H_
#define JAXACT_XLA_KERNELS_KERNELS_H_

// The kernels' libraries are all included here, ahead of JAXACT_BEGIN_TARGET, so that no shared
// inline function is built with instructions that the processor may lack.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "xla/block_format.h"
#include "xla/primitive_util.h"

#define JAXACT_PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define JAXACT_BEGIN_TARGET(features) \
  JAXACT_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define JAXACT_END_TARGET JAXACT_PRAGMA(clang attribute pop)
#else
#define JAXACT_BEGIN_TARGET(features) JAXACT_PRAGMA(GCC target(features))
#define JAXACT_END_TARGET
#endif

namespace xla {

// The most that any kernel takes in one step: 16 blocks of 32, or one vector of single bits.
inline constexpr size_t kGranule = 512;

// The C++ arithmetic type that holds an element. The invalid type for a narrow float.
constexpr PrimitiveType ContainerOf(PrimitiveType type) {
  using namespace primitive_util;
  if (type == PRED) return U8;
  if (IsSubByteNonPredType(type) && IsIntegralType(type))
    return IsSignedIntegralType(type) ? S8 : U8;
  return IsIntegralType(type) || type == F32 || type == F64 ? type : PRIMITIVE_TYPE_INVALID;
}

struct CastParams {
  PrimitiveType from;
  PrimitiveType to;
  bool saturate = false;
  // The noise of stochastic rounding depends on the seed and on the element's index alone.
  uint64_t seed = 0;
  uint32_t first_index = 0;
};

using CastKernel = void (*)(const uint8_t* in, uint8_t* out, size_t count, const CastParams&);
using PackKernel = void (*)(const uint8_t* in, uint8_t* out, size_t count);
using QuantizeKernel = void (*)(const uint8_t* floats, uint8_t* elements, uint8_t* scales,
                                size_t count, float tensor_scale);
using DequantizeKernel = void (*)(const uint8_t* elements, const uint8_t* scales, uint8_t* floats,
                                  size_t count, float tensor_scale);

// These two take any number of blocks of any size. Their scales are F32.
using IntegerQuantizeKernel = void (*)(const uint8_t* floats, uint8_t* elements, uint8_t* scales,
                                       size_t blocks, size_t block_size, int bits);
using IntegerDequantizeKernel = void (*)(const uint8_t* elements, const uint8_t* scales,
                                         uint8_t* floats, size_t blocks, size_t block_size,
                                         int bits);

// The arrays are indexed by type, or by row of kBlockFormats, and hold null where nothing applies.
struct Kernels {
  // To F32: exact, or else rounded to odd, so that a second rounding to a type of up to 16 bits
  // gives what a single one would.
  CastKernel to_float[kTypeNumberLimit];
  CastKernel from_float[kTypeNumberLimit];
  CastKernel from_float_stochastic[kTypeNumberLimit];
  // Weights are usually BF16, so the floats of up to 8 bits reach it in one step.
  CastKernel to_bfloat[kTypeNumberLimit];
  CastKernel from_bfloat[kTypeNumberLimit];
  // From one container to another, with no step through F32.
  CastKernel native_cast[F64 + 1][F64 + 1];
  PackKernel pack[kTypeNumberLimit];
  PackKernel unpack[kTypeNumberLimit];
  QuantizeKernel quantize[kBlockFormatCount];
  DequantizeKernel dequantize[kBlockFormatCount];
  IntegerQuantizeKernel quantize_integers;
  IntegerDequantizeKernel dequantize_integers;
  float (*max_finite_magnitude)(const uint8_t* floats, size_t count);
};

extern const Kernels kBaselineKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;

// The instruction sets that this processor can run, the best first. The best is used by default.
std::vector<std::string_view> InstructionSets();
void UseInstructionSet(std::string_view name);
const Kernels& ActiveKernels();

}  // namespace xla

#endif  // JAXACT_XLA_KERNELS_KERNELS_H_
