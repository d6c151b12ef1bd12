// What the parts of discosphere._native share.
#pragma once

#include <discosphere/basis/stencil_cache.h>

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace discosphere::detail {

namespace py = pybind11;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

// What it holds stays in the cache, where operators find it by its spec.
using Table = NamedStencil;

inline Table held_table(const std::shared_ptr<const Stencil>& stencil) { return {stencil->spec, stencil}; }

void bind_checkpoints(py::module_& module);
void listen_for_signals();

}  // namespace discosphere::detail
