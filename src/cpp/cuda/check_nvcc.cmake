# The wheels, and the libraries that the plugin opens, are those of CUDA 13.
if(NOT CMAKE_CUDA_COMPILER_VERSION MATCHES "^13\\.")
  message(FATAL_ERROR "The CUDA plugin needs nvcc of CUDA 13, but ${CMAKE_CUDA_COMPILER} is version "
                      "${CMAKE_CUDA_COMPILER_VERSION}. Put that of CUDA 13 first on the PATH, or name it in CUDACXX, "
                      "and build in a new folder.")
endif()
