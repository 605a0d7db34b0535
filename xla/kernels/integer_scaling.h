// Between F32 and symmetric integers, in blocks of any size. An element takes a byte here.

#ifndef JAXACT_XLA_KERNELS_INTEGER_SCALING_H_
#define JAXACT_XLA_KERNELS_INTEGER_SCALING_H_

#include "xla/kernels/float_codec.h"
#include "xla/kernels/simd.h"

namespace xla {
namespace {

// The first `count` lanes, fewer than kLanes, and then zeros.
JAXACT_INLINE Ints LoadFirst(const uint8_t* floats, size_t count) {
  Ints lanes = {};
  std::memcpy(&lanes, floats, 4 * count);
  return lanes;
}

template <int kDistance>
constexpr int LaneAcross(int lane) {
  return lane ^ kDistance;
}

template <int kDistance = kLanes / 2>
JAXACT_INLINE int32_t LargestLane(Ints lanes) {
  if constexpr (kDistance == 0) {
    return lanes[0];
  } else {
    return LargestLane<kDistance / 2>(Max(lanes, Shuffle<LaneAcross<kDistance>>(lanes, lanes)));
  }
}

// The bits of the largest magnitude. A NaN is the largest of all.
JAXACT_INLINE int32_t LargestMagnitude(const uint8_t* floats, size_t count) {
  const size_t whole = count / kLanes * kLanes;
  Ints maxima = {};
  for (size_t i = 0; i < whole; i += kLanes) {
    maxima = Max(maxima, LoadStreaming<Ints>(floats + 4 * i) & kMagnitudeMask);
  }
  if (whole < count) {
    maxima = Max(maxima, LoadFirst(floats + 4 * whole, count - whole) & kMagnitudeMask);
  }
  return LargestLane(maxima);
}

// The low byte of each nearest integer, with ties to even.
JAXACT_INLINE Ints RoundedQuotients(Floats x, float scale) {
  constexpr float kLastPlaceIsOne = 0x1.8p23f;
  return As<Ints>(x / scale + kLastPlaceIsOne) & 0xFF;
}

JAXACT_INLINE Bytes InTheFirstBytes(Ints lanes) {
  const Shorts shorts = Narrow(lanes, lanes);
  return Narrow(shorts, shorts);
}

JAXACT_INLINE void DivideAndRound(const uint8_t* in, uint8_t* out, size_t count, float scale) {
  const auto lanes_at = [&](size_t i) JAXACT_INLINE_LAMBDA {
    return RoundedQuotients(Load<Floats>(in + 4 * i), scale);
  };
  size_t i = count / kVectorBytes * kVectorBytes;
  StoreNarrowed<1>(out, i, lanes_at);
  for (; i + kLanes <= count; i += kLanes) {
    const Bytes bytes = InTheFirstBytes(lanes_at(i));
    std::memcpy(out + i, &bytes, kLanes);
  }
  if (i < count) {
    const Floats last = As<Floats>(LoadFirst(in + 4 * i, count - i));
    const Bytes bytes = InTheFirstBytes(RoundedQuotients(last, scale));
    std::memcpy(out + i, &bytes, count - i);
  }
}

void QuantizeIntegers(const uint8_t* floats, uint8_t* elements, uint8_t* scales, size_t blocks,
                      size_t block_size, int bits) {
  const float largest_element = (1 << (bits - 1)) - 1;
  for (size_t block = 0; block < blocks; ++block) {
    const uint8_t* in = floats + 4 * block * block_size;
    uint8_t* out = elements + block * block_size;
    if (const int32_t largest = LargestMagnitude(in, block_size); largest < kInfinity) {
      const float scale = Max(As<float>(largest) / largest_element, kMinIntegerScale);
      Store(scales + 4 * block, scale);
      DivideAndRound(in, out, block_size, scale);
    } else {
      Store<int32_t>(scales + 4 * block, kQuietNan);
      std::memset(out, 0, block_size);
    }
  }
}

void DequantizeIntegers(const uint8_t* elements, const uint8_t* scales, uint8_t* floats,
                        size_t blocks, size_t block_size, int bits) {
  const int32_t sign = 1 << (bits - 1);
  for (size_t block = 0; block < blocks; ++block) {
    const uint8_t* in = elements + block * block_size;
    uint8_t* out = floats + 4 * block * block_size;
    const float scale = Load<float>(scales + 4 * block);
    const auto lanes_at = [&](const uint8_t* bytes) JAXACT_INLINE_LAMBDA {
      const Floats x =
          __builtin_convertvector((LoadWidened<1>(bytes) ^ sign) - sign, Floats) * scale;
      // The largest scale is rounded up, and which NaN a product gives depends on the processor.
      const Floats largest = Floats{} + std::numeric_limits<float>::max();
      return x == x ? As<Ints>(Max(Min(x, largest), -largest)) : kQuietNan;
    };
    size_t i = 0;
    for (; i + kLanes <= block_size; i += kLanes) Store(out + 4 * i, lanes_at(in + i));
    if (i < block_size) {
      uint8_t last[kLanes] = {};
      std::memcpy(last, in + i, block_size - i);
      const Ints lanes = lanes_at(last);
      std::memcpy(out + 4 * i, &lanes, 4 * (block_size - i));
    }
  }
}

}  // namespace
}  // namespace xla

#endif  // JAXACT_XLA_KERNELS_INTEGER_SCALING_H_
