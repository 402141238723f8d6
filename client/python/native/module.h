// The pieces of mxq._native, a file for each.
#pragma once

#include <nanobind/nanobind.h>

namespace mxq::python {

namespace nb = nanobind;
using nb::literals::operator""_a;

void BindPlans(nb::module_& module);
void BindKernels(nb::module_& module);
void BindHostMemory(nb::module_& module);
void BindDlpack(nb::module_& module);
void BindRemote(nb::module_& module);
void BindCheckpoints(nb::module_& module);
void BindCommands(nb::module_& module);
void BindModels(nb::module_& module);

// From now on, paths may be URLs.
void UseFsspec();

}  // namespace mxq::python
