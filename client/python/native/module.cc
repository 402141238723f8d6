// mxq._native: the engine, as the Python package needs it. Nothing here is public.

#include <nanobind/nanobind.h>

#include "mxq/client/python/native/module.h"
#include "mxq/kernels/plan/info.h"

NB_MODULE(_native, module) {
  nanobind::set_leak_warnings(false);  // A daemon thread may be in a call at exit.
  module.attr("VERSION") = mxq::Version();
  mxq::python::BindPlans(module);
  mxq::python::BindKernels(module);
  mxq::python::BindHostMemory(module);
  mxq::python::BindDlpack(module);
  mxq::python::BindRemote(module);
  mxq::python::BindCheckpoints(module);
  mxq::python::BindCommands(module);
  mxq::python::BindModels(module);
  mxq::python::UseFsspec();
}
