# The toolchain for Windows, there and from Linux: the Clang, libc++ and MinGW-w64 that pip's ziglang holds.
# What it links needs only the DLLs that are part of Windows 10.
if(NOT CMAKE_HOST_WIN32)
  set(CMAKE_SYSTEM_NAME Windows)
  set(CMAKE_SYSTEM_PROCESSOR AMD64)
endif()

find_program(ZIG python-zig REQUIRED)
set(CMAKE_CXX_COMPILER ${ZIG} c++ --target=x86_64-windows-gnu)
set(CMAKE_RC_COMPILER ${ZIG})  # CMake insists on one, though there are no resources.
# Zig's defaults are those of a debug build.
set(CMAKE_CXX_FLAGS_INIT "-g0 -fomit-frame-pointer -fno-sanitize=undefined")
# Zig compiles libc++ once for each level of optimisation that it links with.
set(CMAKE_TRY_COMPILE_CONFIGURATION Release)
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
