cmake_minimum_required(VERSION 3.24)
project(nbla VERSION 0.1.0 LANGUAGES CXX)

option(NBLA_PYTHON "Build the Python extension" OFF)
option(NBLA_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Only the kernels gain from more, and they ask for it themselves.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
add_compile_options(-Wall -Wextra $<$<BOOL:${NBLA_WERROR}>:-Werror> -fno-semantic-interposition)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With paths relative to the source, several checkouts share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

include(build_tools/generate.cmake)
include(build_tools/install.cmake)
include(src/cpp/library.cmake)
include(src/cpp/api/api.cmake)
include(src/cpp/utils/utils.cmake)
if(NBLA_PYTHON)
  include(python/bindings/extension.cmake)
  include(src/cpp/cli/runner/runner.cmake)
endif()
nbla_install_headers()
