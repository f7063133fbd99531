# What is installed, in two layouts. The component `core` is for `cmake --install`, and has the usual folders.
# The component `python` is the folder nbla/ of the Python package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(install_dir ${CMAKE_CURRENT_LIST_DIR}/install)
set(staged_dir ${PROJECT_BINARY_DIR}/staged)
set(origin $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)

function(nbla_install_library target)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH ${origin})
  install(TARGETS ${target} DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT core)
  install(TARGETS ${target} DESTINATION nbla COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

function(nbla_install_program target)
  file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${origin}/${libraries};${origin}/..")
  install(TARGETS ${target} RUNTIME COMPONENT core)
  install(TARGETS ${target} RUNTIME DESTINATION nbla/bin COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

# The headers, and the files that find_package reads. Those name other folders by relative paths, so that an
# installation can be moved.
function(install_for_programs component include_dir library_dir cmake_dir)
  foreach(folder include_dir library_dir cmake_dir)
    cmake_path(ABSOLUTE_PATH ${folder} BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE full_${folder})
  endforeach()
  file(RELATIVE_PATH to_includes ${full_cmake_dir} ${full_include_dir})
  file(RELATIVE_PATH to_libraries ${full_cmake_dir} ${full_library_dir})
  configure_file(${install_dir}/nblaConfig.cmake.in ${staged_dir}/${component}/nblaConfig.cmake @ONLY)
  install(DIRECTORY ${staged_dir}/include/ DESTINATION ${include_dir} COMPONENT ${component} ${ARGN}
          MESSAGE_NEVER)
  install(FILES ${staged_dir}/${component}/nblaConfig.cmake ${staged_dir}/nblaConfigVersion.cmake
          DESTINATION ${cmake_dir} COMPONENT ${component} ${ARGN})
endfunction()

# Comes last, when it is known whether nbla_utils is built.
function(nbla_install_headers)
  set(public_folders nbla)
  if(TARGET nbla_utils)
    list(APPEND public_folders nbla_utils)
  endif()
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/* ${PROJECT_SOURCE_DIR}/src/cpp/*.hpp)
  file(CONFIGURE OUTPUT ${staged_dir}/folders CONTENT "${public_folders}")
  add_custom_command(
    OUTPUT ${staged_dir}/stamp
    COMMAND ${CMAKE_COMMAND} -Dsource=${PROJECT_SOURCE_DIR} -Dgenerated=${generated_dir} -Dstaged=${staged_dir}
            -P ${install_dir}/stage_headers.cmake
    DEPENDS ${headers} ${generated_dir}/stamp ${staged_dir}/folders ${install_dir}/stage_headers.cmake
    COMMENT "Gathering the headers to install"
    VERBATIM)
  add_custom_target(stage_headers ALL DEPENDS ${staged_dir}/stamp)
  add_dependencies(stage_headers generate)

  write_basic_package_version_file(${staged_dir}/nblaConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install_for_programs(core ${CMAKE_INSTALL_INCLUDEDIR} ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_LIBDIR}/cmake/nbla)
  install_for_programs(python nbla/include nbla nbla/cmake EXCLUDE_FROM_ALL)
endfunction()
