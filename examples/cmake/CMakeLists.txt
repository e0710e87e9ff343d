# With castnet on the PATH, from the project's root:
#
#     cmake -S examples/cmake -B target/cmake
#     cmake --build target/cmake
#     target/cmake/classify
#
# To build for Linux on Arm, add `--toolchain aarch64-linux.cmake` to the first command, and name a new folder: CMake
# ignores the flag in one that it has configured. With `cortex-m4.cmake`, build only `--target digits`, since the program
# needs a C library.

cmake_minimum_required(VERSION 3.21)
project(classify C)

include(../../cmake/Castnet.cmake)
castnet_add_model(digits ../digits/digits.onnx OPTIONS --dim batch=1)

add_executable(classify ../digits/main.c)
target_link_libraries(classify PRIVATE digits)
