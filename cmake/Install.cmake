include(CMakePackageConfigHelpers)

if(SKBUILD)
  # All of it goes inside the Python package, which shares the libraries, and names no path of this machine.
  set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME python)
  set(library_dir discosphere)
  set(header_dir discosphere/include)
  set(package_dir discosphere/cmake)
  set(torch_hint [[set(DISCOSPHERE_NEIGHBOR_TORCH_ROOT "${CMAKE_CURRENT_LIST_DIR}/../../torch")]])
  set(library_search_path "$ORIGIN;$ORIGIN/../torch/lib")
else()
  set(library_dir "${CMAKE_INSTALL_LIBDIR}")
  set(header_dir "${CMAKE_INSTALL_INCLUDEDIR}")
  set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/discosphere")
  set(torch_hint "set(DISCOSPHERE_BUILT_TORCH_ROOT \"${DISCOSPHERE_TORCH_ROOT}\")")
  set(library_search_path "$ORIGIN;${DISCOSPHERE_TORCH_ROOT}/lib")
  # Source stays compatible between releases, and class layouts may not. A wheel holds no links, and one version.
  set_target_properties(discosphere discosphere_basis PROPERTIES
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()

set_target_properties(discosphere PROPERTIES INSTALL_RPATH "${library_search_path}")
install(TARGETS discosphere_basis EXPORT discosphere-basis-targets
  LIBRARY DESTINATION "${library_dir}" INCLUDES DESTINATION "${header_dir}")
install(TARGETS discosphere EXPORT discosphere-targets LIBRARY DESTINATION "${library_dir}")
foreach(export discosphere-basis-targets discosphere-targets)
  install(EXPORT ${export} NAMESPACE discosphere:: DESTINATION "${package_dir}")
endforeach()

foreach(header discosphere.h attention/attention.h basis/convention.h basis/filter_basis.h basis/grid.h
    bridge/layer_description.h bridge/saved_layer.h checkpoint/checkpoint.h disco/algorithm.h disco/conv.h
    distributed/distributed.h distributed/mesh.h fields/fill.h fields/winds.h harmonics/harmonic_norm.h
    harmonics/quadrature.h harmonics/sht.h harmonics/spectral_conv.h resample/pool_grid.h resample/resample.h
    resample/resample_mode.h support/clear_cache.h support/fixed_options.h)
  get_filename_component(folder "${header}" DIRECTORY)
  install(FILES "${header}" DESTINATION "${header_dir}/discosphere/${folder}")
endforeach()

# Programs may include these under runtime/, where earlier releases have them.
set(forwarding_root "${PROJECT_BINARY_DIR}/forwarding")
foreach(header bridge/layer_description.h bridge/saved_layer.h support/fixed_options.h)
  get_filename_component(name "${header}" NAME)
  file(CONFIGURE OUTPUT "${forwarding_root}/discosphere/runtime/${name}" CONTENT "#include <discosphere/${header}>\n")
endforeach()
target_include_directories(discosphere_basis INTERFACE "$<BUILD_INTERFACE:${forwarding_root}>")
install(DIRECTORY "${forwarding_root}/discosphere" DESTINATION "${header_dir}")

# We use nothing of libtorch.so, but a model from AOTInductor asks for it, and has no search path to find it by.
set(needed_torch_libraries torch torch_cpu c10)
if(NOT discosphere_without_cuda)
  list(APPEND needed_torch_libraries torch_cuda c10_cuda)
endif()
configure_file(cmake/discosphere-config.cmake.in discosphere-config.cmake @ONLY)
write_basic_package_version_file(discosphere-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/LibTorch.cmake "${PROJECT_BINARY_DIR}/discosphere-config.cmake"
  "${PROJECT_BINARY_DIR}/discosphere-config-version.cmake" DESTINATION "${package_dir}")
