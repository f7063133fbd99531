# Clang's sanitizers, for every target that follows. Their run-time library is shared, so that Python can preload
# it. `address` brings UBSan too, and counts what the fuzzers reach outside the kernels.
if(NBLA_SANITIZE STREQUAL address)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  file(CONFIGURE OUTPUT uncounted.txt CONTENT "src:*/kernels/*\nsrc:*_loops.cpp\nsrc:*/_core.cpp\n")
  add_compile_options(-DNBLA_POISON -fsanitize-coverage=inline-8bit-counters,pc-table
                      -fsanitize-coverage-ignorelist=${PROJECT_BINARY_DIR}/uncounted.txt)
else()
  set(sanitizers -fsanitize=${NBLA_SANITIZE})
endif()
add_compile_options(${sanitizers} -fno-omit-frame-pointer -gline-tables-only)
add_link_options(${sanitizers} -shared-libsan)

# Assertions stay on. Higher levels would take several times as long to compile.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -D_GLIBCXX_ASSERTIONS")
set(kernel_optimization -O1)
