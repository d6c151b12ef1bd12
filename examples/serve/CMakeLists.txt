# A project of its own: copy this folder, and run
#
#   python train.py
#   cmake -S . -B build -Ddiscosphere_DIR="$(python -m discosphere cmake-dir)"
#   cmake --build build
#   build/serve model.pt2 input.pt output.pt
cmake_minimum_required(VERSION 3.25)
project(serve LANGUAGES CXX)

find_package(discosphere REQUIRED)

# Runs the exported model, whatever its layers.
add_executable(serve serve.cpp)
target_link_libraries(serve PRIVATE discosphere::discosphere)

# Builds the model again from C++ modules, and loads its weights.
add_executable(serve_modules serve_modules.cpp)
target_link_libraries(serve_modules PRIVATE discosphere::discosphere)
