# BVLC's own tests, unchanged, against our patches and engine.
file(GLOB caffe_tests ${CAFFE}/src/caffe/test/*.cpp)
# It asserts nothing, and prints properties that CUDA 13 no longer has.
list(FILTER caffe_tests EXCLUDE REGEX test_platform)
add_executable(caffe_tests EXCLUDE_FROM_ALL ${caffe_tests})
target_compile_options(caffe_tests PRIVATE -O1 -w)
target_link_libraries(caffe_tests PRIVATE caffe GTest::gtest)
