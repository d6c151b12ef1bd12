add_executable(demo demo/data.cpp demo/main.cpp demo/npy.cpp demo/picture.cpp)
target_link_libraries(demo PRIVATE discosphere::discosphere PNG::PNG)
target_compile_options(demo PRIVATE ${glue_optimization})
discosphere_compile_together(demo)

add_executable(serve serve/serve.cpp)
target_link_libraries(serve PRIVATE discosphere::discosphere)
target_compile_options(serve PRIVATE ${glue_optimization})
