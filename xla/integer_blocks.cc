#include "xla/integer_blocks.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <stdexcept>

#include "xla/chunks.h"
#include "xla/kernels/kernels.h"

namespace xla {
namespace {

using namespace primitive_util;

void CheckBlocks(const IntegerBlocks& blocks, const ArrayView& values) {
  CheckReal(values.type());
  if (blocks.element != S8 && blocks.element != S4) {
    throw std::invalid_argument("The elements must be s8 or s4.");
  }
  const size_t size = blocks.block_size;
  if (size == 0 || values.size() % size != 0 || (blocks.element == S4 && size % 2 != 0)) {
    throw std::invalid_argument("The values do not fill whole blocks of whole bytes.");
  }
  CheckContents(blocks.data, U8, PackedBytes(BitWidth(blocks.element), values.size()), "The data");
  CheckContents(blocks.scales, F32, values.size() / size, "The scale array");
}

// Calls work(Chunk), perhaps on several threads at once, for chunks that split no block.
template <typename Work>
void ForEachChunkOfBlocks(const ArrayView& values, size_t block_size, const Work& work) {
  if (values.size() == 0) return;
  // A chunk of whole granules needs no padding, and so no copy.
  const size_t aligned = std::lcm(block_size, kGranule);
  const size_t unit = aligned <= 8 * kChunkSize ? aligned : block_size;
  const size_t size = std::max(kChunkSize / unit, size_t{1}) * unit;
  const size_t threads = values.size() * (values.element_bytes() + 1) / kBytesAThread;
  RunTasks((values.size() + size - 1) / size, threads, [&](size_t i) {
    const DefaultFloatMode mode;
    const size_t count = std::min(size, values.size() - i * size);
    work(Chunk{i * size, count, (count + kGranule - 1) / kGranule * kGranule});
  });
}

Chunk ScalesOf(const Chunk& chunk, size_t block_size) {
  return {chunk.begin / block_size, chunk.count / block_size, chunk.count / block_size};
}

// Unlike Chunk::Packed, this may begin at any whole byte.
Chunk BytesOf(const Chunk& chunk, int bits) {
  return {PackedBytes(bits, chunk.begin), PackedBytes(bits, chunk.count),
          PackedBytes(bits, chunk.padded_count)};
}

// For a step that may not be needed. What lies past the real elements is zero.
std::unique_ptr<uint8_t[]> Scratch(bool is_needed, const Chunk& chunk, size_t element_bytes) {
  if (!is_needed) return nullptr;
  std::unique_ptr<uint8_t[]> bytes(new uint8_t[chunk.padded_count * element_bytes]);
  std::fill(bytes.get() + chunk.count * element_bytes,
            bytes.get() + chunk.padded_count * element_bytes, 0);
  return bytes;
}

}  // namespace

void Quantize(const ArrayView& values, const IntegerBlocks& blocks) {
  CheckBlocks(blocks, values);
  CheckApart(blocks.data, {&values, &blocks.scales});
  CheckApart(blocks.scales, {&values});
  const Kernels& kernels = ActiveKernels();
  const int bits = BitWidth(blocks.element);
  const PackKernel pack = kernels.pack[blocks.element];
  ForEachChunkOfBlocks(values, blocks.block_size, [&](const Chunk& chunk) {
    Window source(values, chunk), data(blocks.data, BytesOf(chunk, bits));
    Window scales(blocks.scales, ScalesOf(chunk, blocks.block_size));
    const auto floats = Scratch(values.type() != F32, chunk, 4);
    const auto elements = Scratch(pack != nullptr, chunk, 1);
    if (floats) {
      kernels.to_float[values.type()](source.Read(), floats.get(), chunk.padded_count,
                                      {values.type(), F32});
    }
    kernels.quantize_integers(floats ? floats.get() : source.Read(),
                              pack ? elements.get() : data.data(), scales.data(),
                              chunk.count / blocks.block_size, blocks.block_size, bits);
    if (pack) pack(elements.get(), data.data(), chunk.padded_count);
    data.Flush();
    scales.Flush();
  });
}

void Dequantize(const IntegerBlocks& blocks, const ArrayView& values) {
  CheckBlocks(blocks, values);
  CheckApart(values, {&blocks.data, &blocks.scales});
  const Kernels& kernels = ActiveKernels();
  const int bits = BitWidth(blocks.element);
  const PackKernel unpack = kernels.unpack[blocks.element];
  ForEachChunkOfBlocks(values, blocks.block_size, [&](const Chunk& chunk) {
    Window target(values, chunk), data(blocks.data, BytesOf(chunk, bits));
    Window scales(blocks.scales, ScalesOf(chunk, blocks.block_size));
    const auto floats = Scratch(values.type() != F32, chunk, 4);
    const auto elements = Scratch(unpack != nullptr, chunk, 1);
    if (unpack) unpack(data.Read(), elements.get(), chunk.padded_count);
    kernels.dequantize_integers(unpack ? elements.get() : data.Read(), scales.Read(),
                                floats ? floats.get() : target.data(),
                                chunk.count / blocks.block_size, blocks.block_size, bits);
    if (floats) {
      kernels.from_float[values.type()](floats.get(), target.data(), chunk.padded_count,
                                        {F32, values.type()});
    }
    target.Flush();
  });
}

}  // namespace xla
