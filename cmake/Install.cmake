include(CMakePackageConfigHelpers)

# Source stays compatible between releases, and class layouts may not. A wheel holds no links, and one version.
if(NOT SKBUILD)
  set_target_properties(discosphere discosphere_basis PROPERTIES
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/discosphere")
install(TARGETS discosphere_basis EXPORT discosphere-basis-targets)
install(TARGETS discosphere EXPORT discosphere-targets)
foreach(export discosphere-basis-targets discosphere-targets)
  install(EXPORT ${export} NAMESPACE discosphere:: DESTINATION "${package_dir}")
endforeach()

foreach(header discosphere.h attention/attention.h basis/convention.h basis/filter_basis.h basis/grid.h
    bridge/layer_description.h bridge/saved_layer.h checkpoint/checkpoint.h disco/algorithm.h disco/conv.h
    distributed/distributed.h distributed/mesh.h resample/pool_grid.h resample/resample.h resample/resample_mode.h
    support/clear_cache.h support/fixed_options.h)
  get_filename_component(folder "${header}" DIRECTORY)
  install(FILES "${header}" DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/discosphere/${folder}")
endforeach()

# Programs may include these under runtime/, where earlier releases have them.
set(forwarding_root "${PROJECT_BINARY_DIR}/forwarding")
foreach(header bridge/layer_description.h bridge/saved_layer.h support/fixed_options.h)
  get_filename_component(name "${header}" NAME)
  file(CONFIGURE OUTPUT "${forwarding_root}/discosphere/runtime/${name}" CONTENT "#include <discosphere/${header}>\n")
endforeach()
target_include_directories(discosphere_basis INTERFACE "$<BUILD_INTERFACE:${forwarding_root}>")
install(DIRECTORY "${forwarding_root}/discosphere" DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")

configure_file(cmake/discosphere-config.cmake.in discosphere-config.cmake @ONLY)
write_basic_package_version_file(discosphere-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/LibTorch.cmake "${PROJECT_BINARY_DIR}/discosphere-config.cmake"
  "${PROJECT_BINARY_DIR}/discosphere-config-version.cmake" DESTINATION "${package_dir}")
