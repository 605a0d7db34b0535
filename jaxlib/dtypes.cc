#include "jaxlib/dtypes.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <vector>

#include "jaxlib/gil.h"
#include "jaxlib/numpy_array.h"
#include "xla/cast.h"
#include "xla/integer_blocks.h"
#include "xla/kernels/kernels.h"
#include "xla/packing.h"
#include "xla/primitive_util.h"
#include "xla/quantize.h"

namespace nb = nanobind;

namespace jaxact {
namespace {

// Taking the GIL back can cost a whole switch interval, which a few microseconds do not repay.
constexpr size_t kElementsWorthTheGil = 1 << 15;

template <typename Work>
auto WithoutGil(size_t elements, const Work& work) {
  std::optional<GilRelease> release;
  if (elements >= kElementsWorthTheGil) release.emplace();
  return work();
}

NumpyArray Result(nb::handle out, xla::PrimitiveType type, int rank, const intptr_t* shape,
                  Order order = Order::kRowMajor) {
  if (out.is_none()) return NumpyArray::Empty(type, rank, shape, order);
  NumpyArray array = NumpyArray::Output(out, "out");
  array.Expect(type, rank, shape, "out");
  return array;
}

nb::object Cast(nb::handle x, nb::handle dtype, nb::handle saturate, std::optional<uint64_t> seed,
                nb::handle out) {
  const xla::CastOptions options{static_cast<bool>(nb::bool_(saturate)), seed};
  const NumpyArray input = NumpyArray::Input(x, "x");
  // A transposed matrix is walked as it lies, unless noise ties each element to its row-major
  // index.
  const Order order = input.IsColumnMajor() && !seed ? Order::kColumnMajor : Order::kRowMajor;
  NumpyArray result = Result(out, RealType(dtype), input.rank(), input.shape(), order);
  const xla::ArrayView from = input.View(order), to = result.View(order);
  WithoutGil(from.size(), [&] { xla::Cast(from, to, options); });
  return std::move(result).object();
}

nb::object Pack(nb::handle x, nb::handle out) {
  const NumpyArray input = NumpyArray::Input(x, "x");
  const xla::ArrayView elements = input.View();
  const intptr_t bytes =
      xla::primitive_util::PackedBytes(xla::RowOf(input.type()).bits, elements.size());
  NumpyArray result = Result(out, xla::U8, 1, &bytes);
  const xla::ArrayView packed = result.View();
  WithoutGil(elements.size(), [&] { xla::Pack(elements, packed); });
  return std::move(result).object();
}

nb::object Unpack(nb::handle data, nb::handle dtype, const std::vector<intptr_t>& shape,
                  nb::handle out) {
  const NumpyArray input = NumpyArray::Input(data, "data");
  NumpyArray result = Result(out, RealType(dtype), shape.size(), shape.data());
  const xla::ArrayView packed = input.View(), elements = result.View();
  WithoutGil(elements.size(), [&] { xla::Unpack(packed, elements); });
  return std::move(result).object();
}

// Blocks run along the last axis, which is padded to a whole number of them.
xla::ArrayView BlockedView(const NumpyArray& values, size_t block) {
  if (values.rank() == 0) throw nb::value_error("A scalar has no axis to divide into blocks.");
  const size_t row = values.shape()[values.rank() - 1];
  if (block == 0 || block > PTRDIFF_MAX) throw nb::value_error("No block has that size.");
  xla::ArrayView view = values.View();
  view.PadRows(row, (row + block - 1) / block * block);
  return view;
}

float ChooseTensorScale(nb::handle x, int format) {
  const NumpyArray input = NumpyArray::Input(x, "x");
  const xla::ArrayView values =
      input.View(input.IsColumnMajor() ? Order::kColumnMajor : Order::kRowMajor);
  return WithoutGil(values.size(), [&] { return xla::ChooseTensorScale(values, format); });
}

void Quantize(nb::handle x, int format, double tensor_scale, nb::handle data, nb::handle scales) {
  const NumpyArray input = NumpyArray::Input(x, "x");
  const xla::ArrayView values = BlockedView(input, xla::BlockFormatAt(format).block_size);
  const xla::ArrayView data_view = NumpyArray::Output(data, "data").View();
  const xla::ArrayView scale_view = NumpyArray::Output(scales, "scales").View();
  WithoutGil(values.size(), [&] {
    xla::Quantize(values, xla::Blocks{format, data_view, scale_view, float(tensor_scale)});
  });
}

nb::object Dequantize(nb::handle data, nb::handle scales, int format, double tensor_scale,
                      nb::handle dtype, const std::vector<intptr_t>& shape, nb::handle out) {
  const NumpyArray data_array = NumpyArray::Input(data, "data");
  const NumpyArray scale_array = NumpyArray::Input(scales, "scales");
  NumpyArray result = Result(out, RealType(dtype), shape.size(), shape.data());
  const xla::ArrayView values = BlockedView(result, xla::BlockFormatAt(format).block_size);
  const xla::ArrayView data_view = data_array.View(), scale_view = scale_array.View();
  WithoutGil(values.size(), [&] {
    xla::Dequantize(xla::Blocks{format, data_view, scale_view, float(tensor_scale)}, values);
  });
  return std::move(result).object();
}

void QuantizeIntegers(nb::handle x, xla::PrimitiveType element, size_t block_size, nb::handle data,
                      nb::handle scales) {
  const NumpyArray input = NumpyArray::Input(x, "x");
  const xla::ArrayView values = BlockedView(input, block_size);
  const xla::ArrayView data_view = NumpyArray::Output(data, "data").View();
  const xla::ArrayView scale_view = NumpyArray::Output(scales, "scales").View();
  const xla::IntegerBlocks blocks{element, block_size, data_view, scale_view};
  WithoutGil(values.size(), [&] { xla::Quantize(values, blocks); });
}

void DequantizeIntegers(nb::handle data, nb::handle scales, xla::PrimitiveType element,
                        size_t block_size, nb::handle out) {
  const NumpyArray data_array = NumpyArray::Input(data, "data");
  const NumpyArray scale_array = NumpyArray::Input(scales, "scales");
  const xla::ArrayView values = BlockedView(NumpyArray::Output(out, "out"), block_size);
  const xla::ArrayView data_view = data_array.View(), scale_view = scale_array.View();
  const xla::IntegerBlocks blocks{element, block_size, data_view, scale_view};
  WithoutGil(values.size(), [&] { xla::Dequantize(blocks, values); });
}

nb::object CheckedOrNew(nb::handle out, nb::handle dtype, const std::vector<intptr_t>& shape) {
  return Result(out, RealType(dtype), shape.size(), shape.data()).object();
}

nb::list BlockFormats() {
  nb::list rows;
  for (const xla::BlockFormat& format : xla::kBlockFormats) {
    rows.append(nb::make_tuple(format.name, format.element, format.scale, format.block_size,
                               format.has_tensor_scale()));
  }
  return rows;
}

}  // namespace

void BindDtypes(nb::module_& module) {
  ImportNumpy();
  const auto out = nb::arg().none();
  module.def("cast", Cast, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), out);
  module.def("pack", Pack, nb::arg(), out);
  module.def("unpack", Unpack, nb::arg(), nb::arg(), nb::arg(), out);
  module.def("checked_or_new", CheckedOrNew, out, nb::arg(), nb::arg());
  module.def("block_formats", BlockFormats);
  module.def("choose_tensor_scale", ChooseTensorScale);
  module.def("quantize", Quantize);
  module.def("dequantize", Dequantize, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg(), out);
  module.def("quantize_integers", QuantizeIntegers);
  module.def("dequantize_integers", DequantizeIntegers);
  module.attr("MIN_INTEGER_SCALE") = xla::kMinIntegerScale;
  module.attr("MIN_TENSOR_SCALE") = xla::kMinTensorScale;
  module.attr("MAX_TENSOR_SCALE") = xla::kMaxTensorScale;
  module.def("instruction_sets", xla::InstructionSets);
  module.def("use_instruction_set", xla::UseInstructionSet);
}

}  // namespace jaxact
