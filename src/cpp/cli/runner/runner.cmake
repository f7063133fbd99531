# The program that `nbla compile` joins a model to.
add_executable(nbla-runner ${CMAKE_CURRENT_LIST_DIR}/main.cpp)
nbla_link_objects(nbla-runner)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # At a fixed address the program needs no relocations, which would be a tenth of its size.
  target_link_options(nbla-runner PRIVATE -no-pie -s LINKER:--gc-sections)
  # Some systems keep the static C++ library in a package of its own. Without it the rest must still build.
  include(CheckLinkerFlag)
  check_linker_flag(CXX "-static-libstdc++;-static-libgcc" NBLA_HAS_STATIC_RUNTIME)
  if(NBLA_HAS_STATIC_RUNTIME)
    target_link_options(nbla-runner PRIVATE -static-libstdc++ -static-libgcc)
  else()
    message(WARNING "There is no static C++ library, so compiled models will need the shared one.")
  endif()
endif()

add_custom_command(
  TARGET nbla-runner POST_BUILD
  COMMAND ${CMAKE_COMMAND} -Drunner=$<TARGET_FILE:nbla-runner> -Dheader=${core_dir}/formats/nbla_table.hpp -P
          ${CMAKE_CURRENT_LIST_DIR}/seal.cmake
  VERBATIM)
# As a plain file, since stripping a target would drop the seal.
install(PROGRAMS $<TARGET_FILE:nbla-runner> DESTINATION nbla/bin COMPONENT python EXCLUDE_FROM_ALL)
