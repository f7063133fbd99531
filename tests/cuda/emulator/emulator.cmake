# The plugin's own sources, built for the host over emulated versions of NVIDIA's libraries. Those have other
# file names than the real ones, but are found and opened in the same way. None of this is shipped.
set(emulator_dir ${CMAKE_CURRENT_LIST_DIR})

add_library(nbla_emulated_runtime SHARED ${emulator_dir}/runtime.cpp ${emulator_dir}/memory.cpp
                                         ${emulator_dir}/graphs.cpp ${emulator_dir}/controls.cpp)
target_include_directories(nbla_emulated_runtime BEFORE PUBLIC ${emulator_dir})
target_include_directories(nbla_emulated_runtime PUBLIC ${PROJECT_SOURCE_DIR}/src/cpp)
target_include_directories(nbla_emulated_runtime SYSTEM PUBLIC ${nvidia_include_dirs})
target_link_libraries(nbla_emulated_runtime PRIVATE nbla ${CMAKE_DL_LIBS})
set(emulator_targets nbla_emulated_runtime nbla_cuda_emulated)

foreach(library cublas cublasLt cudnn nccl nvrtc)
  file(GLOB sources CONFIGURE_DEPENDS ${emulator_dir}/${library}.cpp ${emulator_dir}/${library}_*.cpp)
  add_library(nbla_emulated_${library} MODULE ${sources})
  target_link_libraries(nbla_emulated_${library} PRIVATE nbla_emulated_runtime)
  target_compile_options(nbla_emulated_${library} PRIVATE -O3)
  list(APPEND emulator_targets nbla_emulated_${library})
endforeach()

target_compile_definitions(nbla_emulated_nvrtc PRIVATE NBLA_HOST_COMPILER="${CMAKE_CXX_COMPILER}"
                                                       NBLA_EMULATOR_DIR="${emulator_dir}")

# The parts of cuDNN need only be there.
file(CONFIGURE OUTPUT emulated/empty.cpp CONTENT "")
foreach(part graph ops cnn)
  add_library(nbla_emulated_cudnn_${part} MODULE ${PROJECT_BINARY_DIR}/emulated/empty.cpp)
  list(APPEND emulator_targets nbla_emulated_cudnn_${part})
endforeach()

# Each kernel is included in a .cpp file, so that the host's compiler gets it.
foreach(kernel IN LISTS cuda_kernels)
  cmake_path(GET kernel STEM name)
  file(CONFIGURE OUTPUT emulated/${name}.cpp CONTENT "#define NBLA_KERNEL_FILE \"${name}.cu\"\n#include \"${kernel}\"\n")
  list(APPEND emulated_kernels ${PROJECT_BINARY_DIR}/emulated/${name}.cpp)
endforeach()
add_library(nbla_cuda_emulated MODULE ${cuda_host_sources} ${emulated_kernels})
target_include_directories(nbla_cuda_emulated BEFORE PRIVATE ${emulator_dir})
target_include_directories(nbla_cuda_emulated PRIVATE ${embedded_dir})
target_compile_options(nbla_cuda_emulated PRIVATE -ffp-contract=off)
target_compile_definitions(nbla_cuda_emulated PRIVATE NBLA_LIBRARY_PATTERN="libnbla_emulated_{}.so")
target_link_libraries(nbla_cuda_emulated PRIVATE nbla nbla_emulated_runtime ${CMAKE_DL_LIBS})
target_link_options(nbla_cuda_emulated PRIVATE LINKER:--no-undefined)

set_target_properties(${emulator_targets} PROPERTIES INSTALL_RPATH ${origin})
install(TARGETS ${emulator_targets} LIBRARY DESTINATION nbla COMPONENT python EXCLUDE_FROM_ALL)
