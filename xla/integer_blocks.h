// Between real arrays and symmetric integers, with one F32 scale for each block of any size.

#ifndef JAXACT_XLA_INTEGER_BLOCKS_H_
#define JAXACT_XLA_INTEGER_BLOCKS_H_

#include "xla/array_view.h"

namespace xla {

// A whole number of blocks, each of a whole number of bytes.
struct IntegerBlocks {
  PrimitiveType element;  // S8 or S4.
  size_t block_size;
  const ArrayView& data;
  const ArrayView& scales;
};

// These throw std::invalid_argument, before any write, if the types or sizes disagree or an output
// overlaps.
void Quantize(const ArrayView& values, const IntegerBlocks& blocks);
void Dequantize(const IntegerBlocks& blocks, const ArrayView& values);

}  // namespace xla

#endif  // JAXACT_XLA_INTEGER_BLOCKS_H_
