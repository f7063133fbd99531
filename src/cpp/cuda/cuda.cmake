# The CUDA plugin, and its emulated twin for tests. Both need the headers of cuBLAS, cuDNN, NCCL and NVRTC. They
# come from NVIDIA's wheels in Python's environment, or from the system.
set(cuda_dir ${CMAKE_CURRENT_LIST_DIR})
file(GLOB_RECURSE cuda_host_sources CONFIGURE_DEPENDS ${cuda_dir}/*.cpp)
file(GLOB_RECURSE cuda_kernels CONFIGURE_DEPENDS ${cuda_dir}/*.cu)

set(wheel_folders cu13 cudnn nccl)
if(Python_EXECUTABLE)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
                  OUTPUT_VARIABLE wheel_roots ERROR_QUIET)
endif()
foreach(folder IN LISTS wheel_folders)
  list(TRANSFORM wheel_roots APPEND /${folder} OUTPUT_VARIABLE folders)
  list(APPEND wheel_dirs ${folders})
endforeach()

if(NBLA_CUDA)
  # Code for these two, and PTX that the driver compiles for newer cards. CUDAARCHS chooses others.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
  enable_language(CUDA)
  include(${cuda_dir}/check_nvcc.cmake)
endif()

foreach(header cuda_runtime_api cublas_v2 cudnn nccl nvrtc)
  find_path(NBLA_${header}_DIR ${header}.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${wheel_dirs}
            PATHS /usr/local/cuda PATH_SUFFIXES include)
  if(NOT NBLA_${header}_DIR)
    message(FATAL_ERROR "The CUDA plugin needs ${header}.h. docs/gpu.md says how to get it.")
  endif()
  list(APPEND nvidia_include_dirs ${NBLA_${header}_DIR})
endforeach()

# The headers that a chain's source includes, as text for NVRTC.
set(embedded_headers "")
foreach(header core/macros.hpp cuda/block.cuh cuda/block_size.hpp cuda/divisor.hpp cuda/real.hpp
               cuda/kernels/chain_call.hpp cuda/kernels/chain_walk.hpp)
  file(READ ${cuda_dir}/../${header} text)
  string(APPEND embedded_headers "{\"${header}\", R\"header(${text})header\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${cuda_dir}/../${header})
endforeach()
set(embedded_dir ${PROJECT_BINARY_DIR}/embedded)
file(CONFIGURE OUTPUT ${embedded_dir}/embedded_headers.inc CONTENT "@embedded_headers@" @ONLY)

# Subnormals are flushed, as on the CPU. Warning 1675 is about GCC's own pragmas.
set(nvcc_options --extended-lambda --expt-relaxed-constexpr --ftz=true --diag-suppress=1675)

if(NBLA_CUDA)
  add_library(nbla_cuda MODULE ${cuda_host_sources} ${cuda_kernels})
  target_include_directories(nbla_cuda SYSTEM PRIVATE ${nvidia_include_dirs})
  target_compile_definitions(nbla_cuda PRIVATE $<$<COMPILE_LANGUAGE:CXX>:NBLA_LIBRARY_PATTERN="lib{}.so.{}">)
  target_include_directories(nbla_cuda PRIVATE ${embedded_dir})
  target_compile_options(nbla_cuda PRIVATE
                         "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options};$<$<BOOL:${NBLA_WERROR}>:--Werror=all-warnings>>")
  # An interpreted chain cannot fuse a product with the next formula's sum, so no chain does.
  set_source_files_properties(${cuda_dir}/kernels/chain_interpreter.cu PROPERTIES COMPILE_OPTIONS --fmad=false)
  # These are what a training step launches besides compiled chains, and they keep their values in registers.
  set(kernels_in_registers batched_copy.cu copy.cu gather.cu pooling.cu rows.cu solvers.cu)
  list(TRANSFORM kernels_in_registers PREPEND ${cuda_dir}/kernels/)
  set_source_files_properties(${kernels_in_registers} PROPERTIES COMPILE_OPTIONS -Xptxas=--warn-on-local-memory-usage)
  target_link_libraries(nbla_cuda PRIVATE nbla ${CMAKE_DL_LIBS})
  target_link_options(nbla_cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)

  # The wheels lie beside the package. A build in place names its environment's too.
  list(TRANSFORM wheel_folders REPLACE "(.+)" "$ORIGIN/../nvidia/\\1/lib" OUTPUT_VARIABLE library_path)
  if(NBLA_IN_PLACE)
    list(TRANSFORM wheel_dirs APPEND /lib OUTPUT_VARIABLE folders)
    list(APPEND library_path ${folders})
  endif()
  nbla_install_library(nbla_cuda)
  set_property(TARGET nbla_cuda APPEND PROPERTY INSTALL_RPATH ${library_path})
endif()

if(NBLA_CUDA_EMULATOR)
  include(${PROJECT_SOURCE_DIR}/tests/cuda/emulator/emulator.cmake)
endif()
