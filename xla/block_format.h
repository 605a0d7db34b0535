// The formats in which a block of elements shares one scale.

#ifndef JAXACT_XLA_BLOCK_FORMAT_H_
#define JAXACT_XLA_BLOCK_FORMAT_H_

#include <stdexcept>
#include <string_view>

#include "xla/types.h"

namespace xla {

struct BlockFormat {
  std::string_view name;
  PrimitiveType element;
  PrimitiveType scale;
  int block_size;

  // The OCP formats scale by a power of two. NVFP4's scales have too little range to stand alone.
  constexpr bool has_tensor_scale() const { return scale != F8E8M0FNU; }
};

inline constexpr BlockFormat kBlockFormats[] = {
    {"mxfp8_e4m3", F8E4M3FN, F8E8M0FNU, 32}, {"mxfp8_e5m2", F8E5M2, F8E8M0FNU, 32},
    {"mxfp6_e2m3", F6E2M3FN, F8E8M0FNU, 32}, {"mxfp6_e3m2", F6E3M2FN, F8E8M0FNU, 32},
    {"mxfp4", F4E2M1FN, F8E8M0FNU, 32},      {"nvfp4", F4E2M1FN, F8E4M3FN, 16},
};
inline constexpr int kBlockFormatCount = std::size(kBlockFormats);

// Under this scale of an integer format a subnormal becomes zero, whether or not it is flushed.
inline constexpr float kMinIntegerScale = 0x1p-125f;

constexpr const BlockFormat& BlockFormatAt(int row) {
  if (row < 0 || row >= kBlockFormatCount) throw std::invalid_argument("No such block format.");
  return kBlockFormats[row];
}

}  // namespace xla

#endif  // JAXACT_XLA_BLOCK_FORMAT_H_
