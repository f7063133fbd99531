# pip install pybind11 nanobind
# cmake -S . -B build -DCMAKE_BUILD_TYPE=Release -Dnbla_DIR="$(nbla config --cmake-dir)" \
#       -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" -Dnanobind_DIR="$(python -m nanobind --cmake_dir)"
# cmake --build build
cmake_minimum_required(VERSION 3.18)
project(custom_op CXX)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nbla REQUIRED)

find_package(pybind11 CONFIG)
if(pybind11_FOUND)
  pybind11_add_module(with_pybind11 NO_EXTRAS with_pybind11.cpp)
  target_link_libraries(with_pybind11 PRIVATE nbla::core)
endif()

find_package(nanobind CONFIG)
if(nanobind_FOUND)
  nanobind_add_module(with_nanobind NOMINSIZE with_nanobind.cpp)
  target_link_libraries(with_nanobind PRIVATE nbla::core)
endif()
