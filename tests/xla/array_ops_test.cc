// Runs every kernel of every instruction set on buffers of exactly the size needed, which is what
// the sanitizers and a cross-compiled build need. //tests/dtypes has the independent oracles.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "xla/cast.h"
#include "xla/integer_blocks.h"
#include "xla/kernels/kernels.h"
#include "xla/packing.h"
#include "xla/primitive_util.h"
#include "xla/quantize.h"

namespace xla {
namespace {

using namespace primitive_util;

struct Array {
  Array(PrimitiveType type, size_t size) : type(type), size(size), bytes(size * ByteWidth(type)) {}

  ArrayView view() { return ArrayView(type, bytes.data(), size); }

  template <typename T>
  T& at(size_t i) {
    return reinterpret_cast<T*>(bytes.data())[i];
  }

  PrimitiveType type;
  size_t size;
  std::vector<uint8_t> bytes;
};

Array RandomBits(PrimitiveType type, size_t size) {
  Array array(type, size);
  std::mt19937 random(size);
  for (uint8_t& byte : array.bytes) byte = random() & ((1 << std::min(8, BitWidth(type))) - 1);
  return array;
}

Array CastTo(PrimitiveType type, Array in, const CastOptions& options = {}) {
  Array out(type, in.size);
  Cast(in.view(), out.view(), options);
  return out;
}

std::vector<PrimitiveType> RealTypes() {
  std::vector<PrimitiveType> types;
  for (const TypeRow& row : kTypeTable) {
    if (IsArrayType(row.type) && !IsComplexType(row.type)) types.push_back(row.type);
  }
  return types;
}

class ArrayOps : public testing::TestWithParam<std::string_view> {
  void SetUp() override { UseInstructionSet(GetParam()); }
};

INSTANTIATE_TEST_SUITE_P(, ArrayOps, testing::ValuesIn(InstructionSets()),
                         [](const auto& info) { return std::string(info.param); });

TEST_P(ArrayOps, NarrowFloatsRoundToNearestEven) {
  for (PrimitiveType type : RealTypes()) {
    if (!IsFloatingPointType(type) || BitWidth(type) > 16) continue;
    const FloatFormat& format = FormatOf(type);
    Array values(F64, 4 * format.max_code());
    for (size_t code = 0; code < format.max_code(); ++code) {
      const double low = format.Magnitude(code), tie = (low + format.Magnitude(code + 1)) / 2;
      const double cases[] = {low, std::nextafter(tie, 0), tie, std::nextafter(tie, INFINITY)};
      std::memcpy(&values.at<double>(4 * code), cases, sizeof cases);
    }
    Array rounded = CastTo(F64, CastTo(type, values));
    for (size_t i = 0; i < values.size; ++i) {
      const bool tie_goes_up = i / 4 % 2 == 1 || !format.has_zero();
      const size_t code = i / 4 + (i % 4 == 3 || (i % 4 == 2 && tie_goes_up));
      ASSERT_EQ(rounded.at<double>(i), format.Magnitude(code)) << RowOf(type).name << " " << i;
    }
  }
}

// One rounding from the source must equal one rounding from an exact copy of it.
TEST_P(ArrayOps, EveryCastAgreesWithOneFromAWiderType) {
  for (PrimitiveType from : RealTypes()) {
    const PrimitiveType wider = IsFloatingPointType(from) ? F64 : from == U64 ? U64 : S64;
    Array in = RandomBits(from, kGranule + 77);
    const Array exact = CastTo(wider, in);
    for (PrimitiveType to : RealTypes()) {
      for (bool saturate : {false, true}) {
        Array direct = CastTo(F64, CastTo(to, in, {saturate, {}}));
        Array indirect = CastTo(F64, CastTo(to, exact, {saturate, {}}));
        for (size_t i = 0; i < in.size; ++i) {
          const double a = direct.at<double>(i), b = indirect.at<double>(i);
          ASSERT_TRUE(a == b || (a != a && b != b)) << RowOf(from).name << " " << RowOf(to).name;
        }
      }
    }
  }
}

TEST_P(ArrayOps, StochasticRoundingIsUnbiased) {
  Array values(F32, 20001);
  std::fill_n(&values.at<float>(0), values.size, 1.3f);
  for (PrimitiveType type : RealTypes()) {
    if (BitWidth(type) > 16 || BitWidth(type) == 1 || type == S2) continue;
    Array rounded = CastTo(F32, CastTo(type, values, {false, 7}));
    double sum = 0;
    for (size_t i = 0; i < values.size; ++i) sum += rounded.at<float>(i);
    EXPECT_NEAR(sum / values.size, 1.3, 0.015) << RowOf(type).name;
    CastTo(type, RandomBits(F32, 999), {false, 7});
  }
}

TEST_P(ArrayOps, PackingAgreesWithPackIntN) {
  for (PrimitiveType type : RealTypes()) {
    if (BitWidth(type) >= 8) continue;
    for (size_t size : {0, 1, 5, 512, 1024, 1539}) {
      Array elements = RandomBits(type, size), unpacked(type, size);
      Array packed(U8, PackedBytes(BitWidth(type), size)), expected = packed;
      PackIntN(BitWidth(type), elements.bytes.data(), size, expected.bytes.data(), expected.size);
      Pack(elements.view(), packed.view());
      Unpack(packed.view(), unpacked.view());
      EXPECT_EQ(packed.bytes, expected.bytes);
      EXPECT_EQ(unpacked.bytes, elements.bytes);
    }
  }
}

TEST_P(ArrayOps, QuantizingIsScalingAndThenCasting) {
  for (int row = 0; row < kBlockFormatCount; ++row) {
    const BlockFormat& format = kBlockFormats[row];
    const size_t size = 3 * kGranule + 32;
    Array values = CastTo(F32, RandomBits(S16, size)), restored(F32, size);
    for (size_t i = 0; i < size; ++i) values.at<float>(i) /= 1 + i / format.block_size % 23;
    Array data(U8, PackedBytes(BitWidth(format.element), size));
    Array scales(format.scale, size / format.block_size);
    const ArrayView data_view = data.view(), scale_view = scales.view();
    const float tensor_scale = format.has_tensor_scale() ? 16 : 1;
    Quantize(values.view(), {row, data_view, scale_view, tensor_scale});
    Dequantize({row, data_view, scale_view, tensor_scale}, restored.view());

    Array steps = CastTo(F32, scales), quotients = values;
    const auto step = [&](size_t i) {
      return steps.at<float>(i / format.block_size) * tensor_scale;
    };
    for (size_t i = 0; i < size; ++i) quotients.at<float>(i) /= step(i);
    Array elements = CastTo(F32, CastTo(format.element, quotients, {true, {}}));
    for (size_t block = 0; block < size; block += format.block_size) {
      float largest = 0;
      for (size_t i = block; i < block + format.block_size; ++i) {
        ASSERT_EQ(restored.at<float>(i), elements.at<float>(i) * step(i)) << format.name;
        largest = std::max(largest, std::abs(quotients.at<float>(i)));
      }
      ASSERT_EQ(std::ilogb(largest), FormatOf(format.element).max_exponent()) << format.name;
    }
    Quantize(RandomBits(F32, size).view(), {row, data_view, scale_view, tensor_scale});
    Dequantize({row, data_view, scale_view, tensor_scale}, restored.view());
  }
}

TEST_P(ArrayOps, IntegerBlocksRoundToTheirSteps) {
  for (PrimitiveType element : {S8, S4}) {
    const float top = element == S8 ? 127 : 7;
    for (size_t block : {2, 6, 32, 70, 1024, 140002}) {
      for (PrimitiveType type : {F32, F64}) {
        const size_t size = 3 * block;
        Array floats = CastTo(F32, RandomBits(S16, size)), restored(type, size);
        Array data(U8, PackedBytes(BitWidth(element), size)), scales(F32, 3);
        const ArrayView data_view = data.view(), scale_view = scales.view();
        const IntegerBlocks blocks{element, block, data_view, scale_view};
        Quantize(CastTo(type, floats).view(), blocks);
        Dequantize(blocks, restored.view());

        Array found = CastTo(F32, restored);
        float largest[3] = {};
        for (size_t i = 0; i < size; ++i) {
          const float value = floats.at<float>(i), step = scales.at<float>(i / block);
          largest[i / block] = std::max(largest[i / block], std::abs(value));
          ASSERT_NEAR(found.at<float>(i), value, 0.5001 * step) << block;
        }
        for (size_t i = 0; i < 3; ++i) EXPECT_FLOAT_EQ(scales.at<float>(i), largest[i] / top);
        Quantize(RandomBits(type, size).view(), blocks);
        Dequantize(blocks, restored.view());
      }
    }
  }
}

TEST_P(ArrayOps, TensorScaleIgnoresWhatIsNotFinite) {
  Array values(F32, 1000);
  values.at<float>(3) = NAN, values.at<float>(4) = INFINITY, values.at<float>(999) = -6 * 448 * 3;
  EXPECT_EQ(ChooseTensorScale(values.view(), kBlockFormatCount - 1), 3);
}

TEST_P(ArrayOps, ThreadsCoverAReversedTranspose) {
  constexpr ptrdiff_t kRows = 1031, kColumns = 1013;
  Array in = RandomBits(S32, kRows * kColumns), out(S64, in.size);
  ArrayView view(S32, &in.at<int32_t>(kColumns - 1));
  view.AddAxis(kColumns, -4);
  view.AddAxis(kRows, 4 * kColumns);
  Cast(view, out.view());
  for (size_t i = 0; i < in.size; ++i) {
    ASSERT_EQ(out.at<int64_t>(i), in.at<int32_t>(i % kRows * kColumns + kColumns - 1 - i / kRows));
  }
}

TEST_P(ArrayOps, Refusals) {
  Array floats(F32, 8), bytes(U8, 7), nibbles(S4, 16), complex(C64, 8);
  EXPECT_THROW(Cast(floats.view(), bytes.view()), std::invalid_argument);
  EXPECT_THROW(Cast(floats.view(), floats.view()), std::invalid_argument);
  EXPECT_THROW(Cast(floats.view(), complex.view()), std::invalid_argument);
  EXPECT_THROW(CastTo(F64, floats, {false, 7}), std::invalid_argument);
  EXPECT_THROW(Pack(nibbles.view(), bytes.view()), std::invalid_argument);
  EXPECT_THROW(Unpack(bytes.view(), nibbles.view()), std::invalid_argument);
  EXPECT_THROW(floats.view().AddAxis(size_t{1} << 62, 0), std::overflow_error);
}

}  // namespace
}  // namespace xla
