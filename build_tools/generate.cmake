# Builds the generator and runs it on the op schema. Sets generated_dir, and the lists generated_sources,
# generated_kernels and generated_python. The target `generate` makes them.
file(GLOB generator_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/generator/*.cpp)
file(GLOB schema_files CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/schema/*.ops)
file(GLOB formula_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cpp/formulas/*.hpp)
add_executable(nbla_generator ${generator_sources})
nbla_compile_in_batches(nbla_generator)
target_compile_options(nbla_generator PRIVATE -O0)

set(generated_dir ${PROJECT_BINARY_DIR}/generated)
set(generated_sources ${generated_dir}/schema_tables.cpp)
set(generated_python functions/bases.py graph/_factories.py solvers/_factories.py)
list(TRANSFORM generated_python PREPEND ${generated_dir}/python/)
set(generated_headers ${generated_dir}/api/generated_functions.hpp ${generated_dir}/api/generated_solvers.hpp)
set(generated_headers ${generated_dir}/schema/defaults.hpp)
list(APPEND generated_headers ${generated_dir}/formula_list.hpp ${generated_dir}/solver_list.hpp)
foreach(file IN LISTS schema_files)
  cmake_path(GET file STEM family)
  list(APPEND generated_headers ${generated_dir}/schema/${family}.hpp)
  if(${PROJECT_SOURCE_DIR}/src/cpp/formulas/${family}.hpp IN_LIST formula_headers)
    list(APPEND generated_sources ${generated_dir}/${family}_definitions.cpp)
    list(APPEND generated_kernels ${generated_dir}/${family}_loops.cpp)
  endif()
endforeach()

add_custom_command(
  OUTPUT ${generated_dir}/stamp
  BYPRODUCTS ${generated_headers} ${generated_sources} ${generated_kernels} ${generated_python}
  COMMAND nbla_generator ${generated_dir} ${schema_files}
  COMMAND ${CMAKE_COMMAND} -E touch ${generated_dir}/stamp
  DEPENDS nbla_generator ${schema_files}
  COMMENT "Generating code from the op schema")
add_custom_target(generate DEPENDS ${generated_dir}/stamp)
