# The compiled half of the wheel. PyTorch brings the pybind11 headers.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
Python_add_library(_native MODULE WITH_SOABI native.cpp native_checkpoints.cpp native_grids.cpp native_plans.cpp signals.cpp)
target_link_libraries(_native PRIVATE discosphere)
target_compile_options(_native PRIVATE ${glue_optimization})
discosphere_compile_together(_native)
set_target_properties(_native PROPERTIES CXX_VISIBILITY_PRESET hidden)

execute_process(COMMAND "${Python_EXECUTABLE}" -W ignore -c "import torch; print(torch.__version__)"
  OUTPUT_VARIABLE torch_version OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(CONFIGURE OUTPUT build.json CONTENT [[{"version": "@PROJECT_VERSION@", "torch": "@torch_version@"}]])

# Without pip, this folder of the build is the package's parent: put it on PYTHONPATH.
if(NOT SKBUILD)
  set(package "${CMAKE_CURRENT_BINARY_DIR}/discosphere")
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
  file(MAKE_DIRECTORY "${package}")
  file(GLOB modules CONFIGURE_DEPENDS discosphere/*.py)
  foreach(file IN LISTS modules ITEMS "${CMAKE_CURRENT_BINARY_DIR}/build.json")
    get_filename_component(name "${file}" NAME)
    file(CREATE_LINK "${file}" "${package}/${name}" SYMBOLIC)
  endforeach()
  return()
endif()

# The package imports PyTorch first, so it uses the LibTorch that is loaded and not the one it was built with.
# cmake/Install.cmake puts the libraries beside it.
set_target_properties(_native PROPERTIES INSTALL_RPATH "${library_search_path}")
install(TARGETS _native LIBRARY DESTINATION discosphere COMPONENT python)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/build.json" DESTINATION discosphere COMPONENT python)

# A wheel cannot ask for the system's Highway, so it carries a copy.
get_target_property(type hwy::hwy TYPE)
if(type STREQUAL SHARED_LIBRARY)
  get_target_property(highway hwy::hwy LOCATION)
  file(REAL_PATH "${highway}" highway)
  install(FILES "${highway}" DESTINATION discosphere RENAME "$<TARGET_SONAME_FILE_NAME:hwy::hwy>" COMPONENT python)
endif()
