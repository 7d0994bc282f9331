# A second libcaffe, for tests alone, whose GPU code runs on the CPU. Nothing installs it.
# It has the real build's host code, and the .cu sources as g++ compiles them.
set(here ${CMAKE_CURRENT_LIST_DIR})
set(translated ${CMAKE_BINARY_DIR}/stand-in/source)

# Sets `copies` to the translated files.
function(translate root)
  set(copies "")
  foreach(file ${ARGN})
    cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${root} OUTPUT_VARIABLE name)
    add_custom_command(OUTPUT ${translated}/${name} DEPENDS ${file} ${here}/translate.py COMMENT ""
                       COMMAND Python::Interpreter ${here}/translate.py ${file} ${translated}/${name})
    list(APPEND copies ${translated}/${name})
  endforeach()
  set(copies ${copies} PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE our_headers CONFIGURE_DEPENDS layers/*.cuh)
translate(${PROJECT_SOURCE_DIR}/layers ${our_headers})
set(headers ${copies})
translate(${CAFFE}/include ${CAFFE}/include/caffe/util/math_functions.hpp)
add_custom_target(translated_headers DEPENDS ${headers} ${copies})

# The sanitizer reports each load and store to kernels.cpp.
function(add_checked_kernels target)
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  add_dependencies(${target} translated_headers)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_include_directories(${target} BEFORE PRIVATE ${translated} ${here})
  target_link_libraries(${target} PRIVATE stock)
  target_compile_options(${target} PRIVATE -O2 -w -fno-math-errno -fno-strict-aliasing
    -fno-semantic-interposition -fvisibility-inlines-hidden -fsanitize=kernel-address
    --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0 --param=asan-globals=0
    -include ${here}/cuda_language.hpp)
endfunction()

translate(${PROJECT_SOURCE_DIR}/layers ${our_kernels})
add_checked_kernels(our_checked_kernels ${copies})
translate(${CAFFE}/src ${stock_utilities} ${stock_kernels})
add_checked_kernels(stock_checked_kernels ${copies})
translate(${here} ${here}/planted_faults.cu)
add_checked_kernels(planted_faults ${copies})

file(GLOB libraries CONFIGURE_DEPENDS ${here}/*.cpp)
add_library(stand_in_libraries OBJECT EXCLUDE_FROM_ALL ${libraries})
target_include_directories(stand_in_libraries SYSTEM PRIVATE
                           $<TARGET_PROPERTY:stock,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(stand_in_libraries PRIVATE -Wall -Wno-sign-compare -fno-semantic-interposition)

# The checked code comes first, so that its copy of an inline function is the one that is kept.
set(objects $<TARGET_OBJECTS:our_checked_kernels> $<TARGET_OBJECTS:stock_checked_kernels>
            $<TARGET_OBJECTS:stand_in_libraries>)
foreach(target caffe stock Baseline Avx2 Avx512 Bf16)
  list(APPEND objects "$<FILTER:$<TARGET_OBJECTS:${target}>,EXCLUDE,\\.(cu\\.o|gch)$>")
endforeach()
add_library(stand_in SHARED EXCLUDE_FROM_ALL ${objects})
add_executable(stand_in_tests EXCLUDE_FROM_ALL $<TARGET_OBJECTS:planted_faults> ${objects})
set_target_properties(stand_in PROPERTIES OUTPUT_NAME caffe LIBRARY_OUTPUT_DIRECTORY stand-in)
foreach(target stand_in stand_in_tests)
  add_dependencies(${target} caffe our_checked_kernels stock_checked_kernels stand_in_libraries)
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  # Without NVIDIA's libraries, so that a call which the stand-in lacks is an error here.
  target_link_libraries(${target} PRIVATE ${XSMM} ${caffe_libraries} -Wl,--no-undefined)
endforeach()
target_link_libraries(stand_in_tests PRIVATE GTest::gtest_main)
