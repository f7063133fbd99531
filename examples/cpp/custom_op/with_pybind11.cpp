#include <nbla/pybind11.hpp>

#include "squash.hpp"

PYBIND11_MODULE(with_pybind11, m) {
  m.attr("squash") = example::register_squash();
  m.def("gated", example::gated);
  m.def("clip_in_place", example::clip_in_place);
  m.def("infer", example::infer, pybind11::call_guard<pybind11::gil_scoped_release>());
}
