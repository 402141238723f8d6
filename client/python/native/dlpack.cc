// Host tensors of other libraries. NumPy reads DLPack itself, but not in bf16 or FP8.

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "mxq/client/python/native/module.h"

namespace mxq::python {
namespace {

using Code = nb::dlpack::dtype_code;
using Bits = nb::ndarray<nb::numpy, nb::ro>;

std::string NumpyName(nb::dlpack::dtype type) {
  const auto sized = [&](const char* kind) { return absl::StrCat(kind, int{type.bits}); };
  switch (static_cast<Code>(type.code)) {
      // clang-format off
    case Code::Bool: return "bool";
    case Code::Int: return sized("int");
    case Code::UInt: return sized("uint");
    case Code::Float: return sized("float");
    case Code::Bfloat: return sized("bfloat");
    case Code::Complex: return sized("complex");
    case Code::Float8_E4M3FN: return "float8_e4m3fn";
    case Code::Float8_E4M3FNUZ: return "float8_e4m3fnuz";
    case Code::Float8_E5M2: return "float8_e5m2";
    case Code::Float8_E5M2FNUZ: return "float8_e5m2fnuz";
    case Code::Float8_E8M0FNU: return "float8_e8m0fnu";
    default: return absl::StrCat("DLPack's type ", int{type.code});
      // clang-format on
  }
}

// The same memory as integers, and the name of its real type.
std::pair<Bits, std::string> ViewBits(const nb::ndarray<nb::ro>& tensor) {
  const nb::dlpack::dtype type = tensor.dtype();
  if (type.lanes != 1 || type.bits % 8 != 0 || type.bits > 64) {
    throw nb::type_error(("its values are of " + NumpyName(type)).c_str());
  }
  const std::vector<size_t> shape(tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim());
  const nb::capsule owner(new nb::ndarray<nb::ro>(tensor), [](void* held) noexcept {
    delete static_cast<nb::ndarray<nb::ro>*>(held);
  });
  const nb::dlpack::dtype bits = {static_cast<uint8_t>(Code::Int), type.bits, 1};
  return {Bits(tensor.data(), shape.size(), shape.data(), owner, tensor.stride_ptr(), bits),
          NumpyName(type)};
}

}  // namespace

void BindDlpack(nb::module_& module) { module.def("view_bits", ViewBits, "tensor"_a.noconvert()); }

}  // namespace mxq::python
