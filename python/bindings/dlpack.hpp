// DLPack capsules over a GPU's memory. NumPy makes and reads those over the host's.
#pragma once

#include <Python.h>

#include "core/nd_array.hpp"

namespace nbla::python {

// The number of the GPU that has the array's values, or -1.
int gpu_number_of(const NdArray& array);
// As a producer's __dlpack__ wants it.
intptr_t gpu_stream(int number);

// The array must be on a GPU. What `stream` is given from now on sees its values, unless that is -1.
PyObject* new_gpu_capsule(NdArray& array, intptr_t stream, bool copy);

bool is_gpu_capsule(PyObject* capsule);
// Uses the capsule up, unless this raises.
core::Tensor borrow_gpu_capsule(PyObject* capsule);

}  // namespace nbla::python
