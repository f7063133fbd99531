# cmake -S . -B build -Dnbla_DIR="$(nbla config --cmake-dir)" && cmake --build build && build/train_classifier
cmake_minimum_required(VERSION 3.18)
project(train_classifier CXX)

find_package(nbla REQUIRED)
add_executable(train_classifier main.cpp)
target_link_libraries(train_classifier PRIVATE nbla::core)
