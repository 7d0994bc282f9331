# Caffe's code that decodes images. Only these files see USE_OPENCV, which adds no data to any class,
# so that a change of SPDRF_OPENCV rebuilds little.
set(decoding ${CAFFE}/src/caffe/util/io.cpp ${CAFFE}/src/caffe/data_transformer.cpp
    ${CAFFE}/src/caffe/layers/image_data_layer.cpp ${CAFFE}/src/caffe/layers/window_data_layer.cpp
    layers/data/absent_layers.cpp)
set_source_files_properties(${decoding} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                            SKIP_PRECOMPILE_HEADERS ON)
if(NOT SPDRF_OPENCV)
  return()
endif()

# Debian's package file comes only with all of OpenCV's modules.
find_path(OPENCV_HEADERS opencv2/imgcodecs.hpp PATH_SUFFIXES opencv4 opencv5 REQUIRED)
foreach(module core imgcodecs imgproc)
  find_library(OPENCV_${module} opencv_${module} REQUIRED)
  list(APPEND opencv_libraries ${OPENCV_${module}})
endforeach()
list(APPEND caffe_libraries ${opencv_libraries})
target_link_libraries(caffe PRIVATE ${opencv_libraries})

foreach(tool convert_imageset compute_image_mean)
  add_executable(${tool} ${CAFFE}/tools/${tool}.cpp layers/tool/catching_main.cpp)
  set_source_files_properties(${CAFFE}/tools/${tool}.cpp PROPERTIES COMPILE_OPTIONS -Dmain=ToolMain)
  list(APPEND decoding ${CAFFE}/tools/${tool}.cpp)
  target_link_libraries(${tool} PRIVATE caffe)
  install(TARGETS ${tool} DESTINATION caffe)
endforeach()
set_source_files_properties(${decoding} PROPERTIES COMPILE_DEFINITIONS USE_OPENCV
                            INCLUDE_DIRECTORIES ${OPENCV_HEADERS})
