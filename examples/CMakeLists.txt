add_executable(demo demo/data.cpp demo/font.cpp demo/main.cpp demo/npy.cpp demo/picture.cpp)
target_link_libraries(demo PRIVATE discosphere::discosphere PNG::PNG)
target_compile_options(demo PRIVATE ${glue_optimization})
discosphere_compile_together(demo)

# serve/ is a project of its own. A test builds serve.cpp from there, so it is named here only for clang-tidy.
add_library(serve_object OBJECT EXCLUDE_FROM_ALL serve/serve.cpp)
add_executable(serve_modules serve/serve_modules.cpp)
foreach(target serve_object serve_modules)
  target_link_libraries(${target} PRIVATE discosphere::discosphere)
  target_compile_options(${target} PRIVATE ${glue_optimization})
endforeach()
