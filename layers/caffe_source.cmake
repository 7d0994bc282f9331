# Leaves BVLC Caffe, with our patches applied, in ${CAFFE}.
set(CAFFE_SHA256 e0eb3f06794f7402c77b7dec8e8480273ee1a1bb192e9122b621a69d4147ad0c)
set(CAFFE ${CMAKE_BINARY_DIR}/caffe-source)
set(staging ${CMAKE_BINARY_DIR}/caffe-staging)

set(source "$ENV{SPDRF_CAFFE_SOURCE}")
if(NOT source)
  set(source ${CMAKE_BINARY_DIR}/downloads/caffe.tar.gz)
  execute_process(
    COMMAND bash ${PROJECT_SOURCE_DIR}/tools/fetch_source.sh caffe bullseye ${CAFFE_SHA256} ${source}
    RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "Could not download Caffe. Set SPDRF_DEBIAN_MIRROR to another mirror, or "
                        "SPDRF_CAFFE_SOURCE to Debian's tarball or a folder with BVLC commit 99bd997.")
  endif()
endif()

file(REMOVE_RECURSE ${staging})
if(IS_DIRECTORY ${source})
  file(COPY ${source}/ DESTINATION ${staging} NO_SOURCE_PERMISSIONS PATTERN .git EXCLUDE)
else()
  file(SHA256 ${source} found)
  if(NOT found STREQUAL CAFFE_SHA256)
    message(FATAL_ERROR "${source} has SHA-256 ${found}, but Caffe's tarball has ${CAFFE_SHA256}.")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${source} DESTINATION ${staging})
endif()

file(GLOB patches CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/patches/*.patch)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${patches})
foreach(patch ${patches})
  execute_process(COMMAND patch -p1 --silent --batch --fuzz=0 -i ${patch}
                  WORKING_DIRECTORY ${staging} COMMAND_ERROR_IS_FATAL ANY)
endforeach()

# Unchanged files keep their dates, so that nothing recompiles without need.
file(GLOB_RECURSE files RELATIVE ${staging} ${staging}/include/* ${staging}/src/caffe/*
     ${staging}/python/caffe/*.py ${staging}/python/caffe/*.cpp ${staging}/tools/caffe.cpp)
foreach(file ${files} LICENSE)
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CAFFE}/${folder})
  file(COPY_FILE ${staging}/${file} ${CAFFE}/${file} ONLY_IF_DIFFERENT)
endforeach()
file(REMOVE_RECURSE ${staging})
