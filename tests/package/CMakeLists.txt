# A user's project.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
add_link_options(LINKER:--as-needed)

find_package(discosphere REQUIRED COMPONENTS basis)
if(TARGET discosphere::torch)
  message(FATAL_ERROR "the basis component looked for LibTorch")
endif()
add_executable(uses_basis uses_basis.cpp)
target_link_libraries(uses_basis PRIVATE discosphere::basis)

find_package(discosphere 0.1 REQUIRED)
foreach(program uses_modules uses_operators uses_split)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE discosphere::discosphere)
endforeach()

foreach(release 0.1 0.2)
  string(REPLACE . _ name program_${release})
  add_executable(${name} ../frozen/${release}/${name}.cpp)
  target_link_libraries(${name} PRIVATE discosphere::discosphere)
endforeach()
