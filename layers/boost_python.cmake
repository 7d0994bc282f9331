# Debian builds Boost.Python for its own Python only, so for any other it is compiled here.
set(BOOST_PYTHON ${CMAKE_BINARY_DIR}/boost-python-1.88)

# Makes `target` a Boost.Python for the Python whose headers are in `python_include`.
function(add_boost_python target python_include)
  if(NOT EXISTS ${BOOST_PYTHON})
    set(tarball ${CMAKE_BINARY_DIR}/downloads/boost.tar.xz)
    execute_process(
      COMMAND bash ${PROJECT_SOURCE_DIR}/tools/fetch_source.sh boost1.88 trixie
              5fe04fe91e9148c233784082a27a9bc5e0efef2d0eac5ea0940cf455d97f9fdc ${tarball}
      COMMAND_ERROR_IS_FATAL ANY)
    file(ARCHIVE_EXTRACT INPUT ${tarball} DESTINATION ${BOOST_PYTHON}.partial
         PATTERNS boost/libs/python/src boost/libs/python/include)
    file(RENAME ${BOOST_PYTHON}.partial/boost/libs/python ${BOOST_PYTHON})
    file(REMOVE_RECURSE ${BOOST_PYTHON}.partial)
  endif()
  file(GLOB_RECURSE sources ${BOOST_PYTHON}/src/*.cpp)
  list(FILTER sources EXCLUDE REGEX /src/numpy/)
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${sources})
  target_compile_options(${target} PRIVATE -O1 -w)
  target_compile_definitions(${target} PUBLIC BOOST_PYTHON_STATIC_LIB)
  target_include_directories(${target} BEFORE PUBLIC ${BOOST_PYTHON}/include ${python_include})
  target_link_libraries(${target} PUBLIC Boost::headers)
endfunction()
