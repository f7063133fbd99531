# The Cython module nbla._core. The component `python` installs it beside the core and the generated modules.
if(WIN32 AND CMAKE_CROSSCOMPILING)
  find_package(Python 3.10 REQUIRED COMPONENTS Development.Module)  # The interpreter would give Windows's paths.
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
endif()
set(bindings_dir ${CMAKE_CURRENT_LIST_DIR})

set(NBLA_CYTHON Python::Interpreter -m cython CACHE STRING "Cython's command; a cross build can name the host's")
file(GLOB cython_sources CONFIGURE_DEPENDS ${bindings_dir}/*.pyx ${bindings_dir}/*.px[di])
add_custom_command(
  OUTPUT ${PROJECT_BINARY_DIR}/_core.cpp
  COMMAND ${NBLA_CYTHON} --cplus --module-name nbla._core -I . _core.pyx
          -o ${PROJECT_BINARY_DIR}/_core.cpp
  WORKING_DIRECTORY ${bindings_dir}
  DEPENDS ${cython_sources}
  COMMENT "Translating the bindings")

file(GLOB bridge_sources CONFIGURE_DEPENDS ${bindings_dir}/*.cpp)
Python_add_library(_core MODULE WITH_SOABI ${PROJECT_BINARY_DIR}/_core.cpp ${bridge_sources})
target_include_directories(_core PRIVATE ${bindings_dir})
if(WIN32)
  # Each DLL has a C++ library of its own, so no C++ may pass between two of them.
  nbla_link_objects(_core)
  target_link_libraries(_core PRIVATE nbla_api)
  target_compile_definitions(_core PRIVATE MS_WIN64)  # Python's headers define it only for Microsoft's compiler.
else()
  target_link_libraries(_core PRIVATE nbla)
endif()
# Cython's own helpers compare unsigned enumerations with zero.
set_source_files_properties(${PROJECT_BINARY_DIR}/_core.cpp PROPERTIES COMPILE_OPTIONS "-O1;-Wno-type-limits")
if(NBLA_SANITIZE)
  # Cython calls a subclass's methods through pointers of the base class's type.
  set_property(SOURCE ${PROJECT_BINARY_DIR}/_core.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=function)
endif()
# Its symbols are not hidden. libc++ compares types by address, so with private copies of the core's types,
# `catch` and `dynamic_cast` would not know them.
set_target_properties(_core PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                      INSTALL_RPATH ${origin})

install(TARGETS _core LIBRARY DESTINATION nbla COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY ${generated_dir}/python/ DESTINATION nbla COMPONENT python EXCLUDE_FROM_ALL)
