// What the parts of discosphere._native share.
#pragma once

#include <discosphere/basis/stencil.h>

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace discosphere::detail {

namespace py = pybind11;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

// Keeps a table in the cache, where operators find it by its spec.
struct Table {
  std::shared_ptr<const Stencil> stencil;
};

void bind_checkpoints(py::module_& module);

}  // namespace discosphere::detail
