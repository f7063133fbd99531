# nbla_utils, which reads model files for C++ programs, and nbla-native. They are built only where their
# libraries are found. Python never loads them: h5py and protobuf bring other versions of those libraries.
option(NBLA_UTILS "Build nbla_utils and nbla-native, if libprotobuf, HDF5, libzip and ICU are found" ON)
if(NOT NBLA_UTILS)
  return()
endif()

# CMake's search for HDF5 needs a C compiler.
include(CheckLanguage)
check_language(C)
if(CMAKE_C_COMPILER)
  enable_language(C)
  find_package(HDF5 1.10 COMPONENTS C QUIET)
endif()
# From version 22 on, only protobuf's own package file knows what else must be linked.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf 3.12 MODULE QUIET)
endif()
# Debian's package file for libzip fails unless its programs are installed as well.
find_path(LIBZIP_INCLUDE_DIR zip.h)
find_library(LIBZIP_LIBRARY zip)
find_package(ZLIB QUIET)
find_package(ICU COMPONENTS uc i18n QUIET)
if(NOT (TARGET protobuf::libprotobuf AND TARGET protobuf::protoc AND HDF5_FOUND AND LIBZIP_INCLUDE_DIR
        AND LIBZIP_LIBRARY AND ZLIB_FOUND AND ICU_FOUND))
  message(STATUS "nbla_utils is left out: it needs libprotobuf with protoc, HDF5, libzip and ICU (see docs/cpp.md)")
  return()
endif()

# Sets `result` if a program can be built on all of them. Where several installations meet, protoc may not be
# that of libprotobuf, and the rest of nbla must build all the same.
function(try_utils_libraries result)
  set(folder ${PROJECT_BINARY_DIR}/utils_probe)
  file(WRITE ${folder}/probe.proto "syntax = \"proto3\"; message Probe {}")
  file(WRITE ${folder}/main.cpp [[
    #include <hdf5.h>
    #include <zip.h>
    #include "probe.pb.cc"
    int main() { return Probe().DebugString().size() + H5open() + *zip_libzip_version(); }
  ]])
  get_target_property(protoc protobuf::protoc LOCATION)
  execute_process(COMMAND ${protoc} --cpp_out=. probe.proto WORKING_DIRECTORY ${folder} ERROR_QUIET)
  try_compile(${result} ${folder}/build ${folder}/main.cpp
              CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${HDF5_INCLUDE_DIRS};${LIBZIP_INCLUDE_DIR}"
              LINK_LIBRARIES protobuf::libprotobuf ${HDF5_LIBRARIES} ${LIBZIP_LIBRARY} OUTPUT_VARIABLE log)
  file(WRITE ${folder}/log.txt "${log}")
endfunction()
if(NOT NBLA_UTILS_LIBRARIES_WORK)
  try_utils_libraries(NBLA_UTILS_LIBRARIES_WORK)
endif()
if(NOT NBLA_UTILS_LIBRARIES_WORK)
  message(WARNING "nbla_utils is left out: its libraries do not fit together (see utils_probe/log.txt)")
  return()
endif()

# The messages get a package, so that their names cannot clash with those of a program's own.
set(messages_source ${PROJECT_SOURCE_DIR}/nbla/formats/nnabla.proto)
set(messages_dir ${PROJECT_BINARY_DIR}/messages)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${messages_source})
file(READ ${messages_source} messages)
file(CONFIGURE OUTPUT ${messages_dir}/nbla/nnabla.proto
     CONTENT "@messages@\npackage nbla.proto;\noption optimize_for = CODE_SIZE;\n" @ONLY)
add_custom_command(
  OUTPUT ${messages_dir}/nbla/nnabla.pb.cc ${messages_dir}/nbla/nnabla.pb.h
  COMMAND protobuf::protoc --cpp_out=. nbla/nnabla.proto
  WORKING_DIRECTORY ${messages_dir}
  DEPENDS ${messages_dir}/nbla/nnabla.proto
  COMMENT "Generating the messages of model files")
set_source_files_properties(${messages_dir}/nbla/nnabla.pb.cc PROPERTIES COMPILE_OPTIONS -w)

file(GLOB_RECURSE utils_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
add_library(nbla_utils SHARED ${utils_sources} ${messages_dir}/nbla/nnabla.pb.cc)
target_include_directories(nbla_utils SYSTEM PUBLIC ${messages_dir} PRIVATE ${HDF5_INCLUDE_DIRS} ${LIBZIP_INCLUDE_DIR})
target_link_libraries(nbla_utils PUBLIC nbla protobuf::libprotobuf
                      PRIVATE ${HDF5_LIBRARIES} ${LIBZIP_LIBRARY} ZLIB::ZLIB ICU::uc ICU::i18n)

# For the images of CSV data sets. Without libexif, a photo could not be turned upright.
find_path(LIBEXIF_INCLUDE_DIR libexif/exif-data.h)
find_library(LIBEXIF_LIBRARY exif)
foreach(format PNG JPEG)
  find_package(${format} QUIET)
  if(${format}_FOUND AND LIBEXIF_INCLUDE_DIR AND LIBEXIF_LIBRARY)
    target_include_directories(nbla_utils SYSTEM PRIVATE ${LIBEXIF_INCLUDE_DIR})
    target_link_libraries(nbla_utils PRIVATE ${format}::${format} ${LIBEXIF_LIBRARY})
    set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/data/images.cpp APPEND PROPERTY COMPILE_DEFINITIONS NBLA_HAS_${format})
  endif()
endforeach()

file(GLOB native_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cpp/cli/native/*.cpp)
add_executable(nbla-native ${native_sources})
target_link_libraries(nbla-native PRIVATE nbla_utils)

foreach(target nbla_utils nbla-native)
  nbla_compile_in_batches(${target})
  # The core does the arithmetic. This code compiles in two thirds of the time at the lower level.
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  # Libraries that were found outside the system's folders are found there at run time too.
  set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endforeach()
nbla_install_library(nbla_utils)
nbla_install_program(nbla-native)
