# Installs the build, moves the installation, and builds and runs a separate project against it.
set(work "${BUILD}/package-test")
file(REMOVE_RECURSE "${work}")
macro(run)
  execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endmacro()

run("${CMAKE_COMMAND}" --install "${BUILD}" --prefix "${work}/first")
file(RENAME "${work}/first" "${work}/prefix")
run("${CMAKE_COMMAND}" -S "${CMAKE_CURRENT_LIST_DIR}" -B "${work}/build"
  "-DCMAKE_PREFIX_PATH=${work}/prefix" "-DCMAKE_CXX_COMPILER=${COMPILER}")
run("${CMAKE_COMMAND}" --build "${work}/build" --parallel 2)
foreach(program uses_basis uses_modules uses_operators uses_split)
  run("${work}/build/${program}")
endforeach()
foreach(release 0.1 0.2)
  string(REPLACE . _ name program_${release})
  run("${work}/build/${name}" "${CMAKE_CURRENT_LIST_DIR}/../frozen/${release}")
endforeach()
