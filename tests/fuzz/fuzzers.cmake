# A libFuzzer program for each reader in C++.
foreach(reader nbla npy nnp csv)
  add_executable(fuzz-${reader} EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/${reader}.cpp
                 ${CMAKE_CURRENT_LIST_DIR}/memory_limit.cpp)
  target_link_libraries(fuzz-${reader} PRIVATE nbla_utils)
  target_link_options(fuzz-${reader} PRIVATE -fsanitize=fuzzer)
endforeach()
