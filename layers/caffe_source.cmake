# Leaves BVLC Caffe, with our patches applied, in ${CAFFE}.
set(CAFFE_COMMIT 99bd99795dcdf0b1d3086a8d67ab1782a8a08383)
# Of that commit as a tar archive, which is Debian's tarball once it is unzipped.
set(CAFFE_SHA256 bfc3978721e00e397a006baa93ace89d32c08a57fce8915dbd9f361f29f247bd)
set(CAFFE ${CMAKE_BINARY_DIR}/caffe-source)
set(staging ${CMAKE_BINARY_DIR}/caffe-staging)

set(source "$ENV{SPDRF_CAFFE_SOURCE}")
if(NOT source)
  set(source ${CMAKE_BINARY_DIR}/downloads/caffe.tar)
  set(repository "$ENV{SPDRF_CAFFE_REPOSITORY}")
  if(NOT repository)
    set(repository https://github.com/BVLC/caffe)
  endif()
  execute_process(
    COMMAND bash ${PROJECT_SOURCE_DIR}/tools/fetch_source.sh caffe bullseye ${CAFFE_SHA256} ${source}
            ${repository} ${CAFFE_COMMIT}
    RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "Could not download Caffe. Set SPDRF_CAFFE_SOURCE to Debian's tarball or a "
                        "folder with BVLC commit 99bd997, SPDRF_CAFFE_REPOSITORY to a clone of BVLC's "
                        "or, where there is apt, SPDRF_DEBIAN_MIRROR to a mirror that has Debian 11.")
  endif()
endif()

cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
file(REMOVE_RECURSE ${staging})
if(IS_DIRECTORY ${source})
  file(COPY ${source}/ DESTINATION ${staging} NO_SOURCE_PERMISSIONS PATTERN .git EXCLUDE)
else()
  execute_process(COMMAND zcat -f ${source} COMMAND sha256sum OUTPUT_VARIABLE found)
  string(SUBSTRING "${found}" 0 64 found)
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

# Each folder's fields.proto joins caffe.proto. What it has in `extend NAME { ... }` goes inside
# that message, so that a prototxt names our fields as it does Caffe's own.
file(GLOB fragments CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*/fields.proto)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${fragments})
file(READ ${staging}/src/caffe/proto/caffe.proto proto)
foreach(fragment ${fragments})
  file(READ ${fragment} text)
  if(NOT text MATCHES "^extend ([A-Za-z]+) {\n(( [^\n]*\n)*)}\n(.*)")
    message(FATAL_ERROR "${fragment} must start with `extend LayerParameter {`, and indent its fields")
  endif()
  set(opening "\nmessage ${CMAKE_MATCH_1} {\n")
  string(FIND "${proto}" "${opening}" place)
  if(place EQUAL -1)
    message(FATAL_ERROR "${fragment} extends ${CMAKE_MATCH_1}, which Caffe does not have")
  endif()
  string(REPLACE "${opening}" "${opening}${CMAKE_MATCH_2}" proto "${proto}${CMAKE_MATCH_4}")
endforeach()
file(WRITE ${staging}/src/caffe/proto/caffe.proto "${proto}")

# Unchanged files keep their dates, so that nothing recompiles without need.
file(GLOB_RECURSE files RELATIVE ${staging} ${staging}/include/* ${staging}/src/caffe/*
     ${staging}/python/caffe/*.py ${staging}/python/caffe/*.cpp ${staging}/tools/*.cpp)
foreach(file ${files} LICENSE)
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CAFFE}/${folder})
  file(COPY_FILE ${staging}/${file} ${CAFFE}/${file} ONLY_IF_DIFFERENT)
endforeach()
file(REMOVE_RECURSE ${staging})
