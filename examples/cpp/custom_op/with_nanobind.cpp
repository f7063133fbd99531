#include <nbla/nanobind.hpp>

#include "squash.hpp"

NB_MODULE(with_nanobind, m) {
  m.attr("squash") = example::register_squash();
  m.def("gated", example::gated);
  m.def("clip_in_place", example::clip_in_place);
  m.def("infer", example::infer, nanobind::call_guard<nanobind::gil_scoped_release>());
}
