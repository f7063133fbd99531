# The C++ API of include/nbla/, as part of the shared library. It only describes graphs, so size beats speed.
file(GLOB api_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
add_library(nbla_api OBJECT ${api_sources})
add_dependencies(nbla_api generate)
target_include_directories(nbla_api PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src/cpp
                           ${generated_dir})
nbla_compile_in_batches(nbla_api)
target_compile_options(nbla_api PRIVATE -O1)
if(NOT WIN32)  # There the library exports only the C API.
  target_sources(nbla PRIVATE $<TARGET_OBJECTS:nbla_api>)
endif()
target_include_directories(nbla INTERFACE ${PROJECT_SOURCE_DIR}/include ${generated_dir}/include)
file(CONFIGURE OUTPUT ${generated_dir}/api/version.hpp
     CONTENT "#pragma once\n\n#define NBLA_VERSION \"${PROJECT_VERSION}\"\n")
