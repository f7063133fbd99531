# The core, as one shared library.
find_package(Threads REQUIRED)
set(core_dir ${CMAKE_CURRENT_LIST_DIR})

foreach(folder core ops graph exec solvers io model formats runtime)
  file(GLOB_RECURSE folder_sources CONFIGURE_DEPENDS ${core_dir}/${folder}/*.cpp)
  list(APPEND core_sources ${folder_sources})
endforeach()
add_library(nbla SHARED ${core_sources} ${generated_sources})
add_dependencies(nbla generate)
nbla_compile_in_batches(nbla)
# GCC stops inlining early in a large batch, which slows eager mode. More than this makes the runner too large.
target_compile_options(nbla PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=inline-unit-growth=100>)
target_include_directories(nbla PUBLIC ${core_dir} ${generated_dir})
set_source_files_properties(${core_dir}/runtime/c_api.cpp PROPERTIES INCLUDE_DIRECTORIES
                                                                    ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(nbla PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(${core_dir}/core/copy.cpp ${core_dir}/core/half_conversion.cpp
                            PROPERTIES COMPILE_OPTIONS -O3)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  target_compile_options(nbla PRIVATE -ffunction-sections)  # The runner leaves out those that it never calls.
  target_link_options(nbla PRIVATE LINKER:-Bsymbolic-functions LINKER:--no-undefined)
endif()

# The kernels, once for each instruction set. The narrowest is linked first, so that it would win if a shared
# inline function were ever left out of line.
set(instruction_sets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND instruction_sets avx2 avx512)
endif()
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
if(WIN32)
  list(APPEND avx512_flags -mevex512)  # Zig turns off each feature that is not named.
endif()

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ${core_dir}/kernels/*.cpp)
foreach(isa IN LISTS instruction_sets)
  add_library(nbla_${isa} OBJECT ${kernel_sources} ${generated_kernels})
  add_dependencies(nbla_${isa} generate)
  target_include_directories(nbla_${isa} PRIVATE ${core_dir} ${generated_dir})
  nbla_compile_in_batches(nbla_${isa})
  target_compile_definitions(nbla_${isa} PRIVATE NBLA_ISA=${isa})
  target_compile_options(nbla_${isa} PRIVATE ${kernel_optimization} ${${isa}_flags})
  list(APPEND kernel_objects $<TARGET_OBJECTS:nbla_${isa}>)
endforeach()
target_sources(nbla PRIVATE ${kernel_objects})

# Makes the very objects of the shared library a part of the target.
function(nbla_link_objects target)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:nbla> ${kernel_objects})
  add_dependencies(${target} nbla)
  target_include_directories(${target} PRIVATE ${core_dir} ${generated_dir})
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

if(WIN32)
  # nbla.dll exports the C API alone, which suits every compiler.
  set(c_header ${PROJECT_SOURCE_DIR}/include/nbla/model.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${c_header})
  file(STRINGS ${c_header} exports REGEX "^[a-z].* nbla_[a-z_]+\\(")
  list(TRANSFORM exports REPLACE "^[^(]* (nbla_[a-z_]+)\\(.*" "\\1\n")
  string(JOIN "" exports "EXPORTS\n" ${exports})
  file(CONFIGURE OUTPUT ${generated_dir}/nbla.def CONTENT "${exports}")
  target_sources(nbla PRIVATE ${generated_dir}/nbla.def)
  set_target_properties(nbla PROPERTIES PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)
endif()

nbla_install_library(nbla)
