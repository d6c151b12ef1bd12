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

foreach(header IN LISTS public_headers)
  get_filename_component(folder "${header}" DIRECTORY)
  install(FILES "${header}" DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/discosphere/${folder}")
endforeach()

configure_file(cmake/discosphere-config.cmake.in discosphere-config.cmake @ONLY)
write_basic_package_version_file(discosphere-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/LibTorch.cmake "${PROJECT_BINARY_DIR}/discosphere-config.cmake"
  "${PROJECT_BINARY_DIR}/discosphere-config-version.cmake" DESTINATION "${package_dir}")
