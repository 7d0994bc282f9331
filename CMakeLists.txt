# Builds BVLC Caffe with our layers in it: libcaffe, the caffe tool, pycaffe and the layer tests.
cmake_minimum_required(VERSION 3.25)
project(spdrf LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_FLAGS_RELEASE "-O3 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INSTALL_RPATH $ORIGIN $ORIGIN/../nvidia/cu13/lib $ORIGIN/../nvidia/cudnn/lib)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
option(SPDRF_CUDA "Build for the GPU too (tools/setup.sh turns this on where it finds nvcc 13)" OFF)
option(SPDRF_OPENCV "Build Caffe's layers and tools that decode images" OFF)

include(layers/caffe_source.cmake)
include(layers/boost_python.cmake)

# Or the libraries of any conda environment on PATH would be taken for the toolchain's.
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)
find_package(Python 3.14 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
set(python_component python${Python_VERSION_MAJOR}${Python_VERSION_MINOR})
find_package(Boost CONFIG REQUIRED COMPONENTS thread filesystem OPTIONAL_COMPONENTS ${python_component})
# Since version 22 protobuf needs Abseil, which only its own package file knows.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(HDF5 REQUIRED COMPONENTS C HL)
find_package(OpenMP REQUIRED COMPONENTS CXX)
# By its own folder: Debian's plain name leads to the pthread build wherever that is installed too,
# and its threads do not follow OpenMP's.
find_library(OPENMP_BLAS openblas REQUIRED PATH_SUFFIXES openblas-openmp)
find_library(DNNL dnnl REQUIRED)
find_library(LMDB lmdb REQUIRED)
find_library(GLOG glog REQUIRED)
find_library(GFLAGS gflags REQUIRED)

# --- Protocol buffers
set(generated ${CMAKE_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/caffe/proto/caffe.pb.cc ${generated}/caffe/proto/caffe.pb.h
  COMMAND protobuf::protoc -I${CAFFE}/src --cpp_out=${generated} --python_out=${generated}
          caffe/proto/caffe.proto
  DEPENDS ${CAFFE}/src/caffe/proto/caffe.proto)
add_custom_command(
  OUTPUT ${generated}/spdrf/net/pace_pb2.py
  COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR}/python --python_out=${generated} spdrf/net/pace.proto
  DEPENDS python/spdrf/net/pace.proto)
add_custom_target(pace_proto ALL DEPENDS ${generated}/spdrf/net/pace_pb2.py)

# --- Caffe's own code, compiled in a few large pieces because its headers take most of the time
file(GLOB stock_core ${CAFFE}/src/caffe/*.cpp ${CAFFE}/src/caffe/util/*.cpp
     ${CAFFE}/src/caffe/solvers/*.cpp)
file(GLOB stock_layers ${CAFFE}/src/caffe/layers/*.cpp)
add_library(stock OBJECT ${stock_layers} ${stock_core} ${generated}/caffe/proto/caffe.pb.cc)
set_target_properties(stock PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 36)
# These specialise templates that others use, or reuse a helper's name.
set_source_files_properties(
  ${generated}/caffe/proto/caffe.pb.cc ${CAFFE}/src/caffe/blob.cpp
  ${CAFFE}/src/caffe/util/math_functions.cpp ${CAFFE}/src/caffe/util/hdf5.cpp
  ${CAFFE}/src/caffe/layers/lstm_unit_layer.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(stock PRIVATE -w)
target_compile_definitions(stock PUBLIC USE_HDF5 USE_LMDB CAFFE_VERSION=1.0.0
                           BOOST_BIND_GLOBAL_PLACEHOLDERS GLOG_USE_GLOG_EXPORT GLOG_USE_GFLAGS)
target_include_directories(stock SYSTEM PUBLIC ${CAFFE}/include ${generated} ${HDF5_INCLUDE_DIRS})
target_include_directories(stock PUBLIC layers)
set(caffe_libraries Boost::thread Boost::filesystem protobuf::libprotobuf ${GLOG} ${GFLAGS} ${LMDB}
    ${OPENMP_BLAS} ${DNNL} hdf5::hdf5 hdf5::hdf5_hl OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
target_link_libraries(stock PUBLIC ${caffe_libraries})

# --- Our code, a file at a time
file(GLOB ours CONFIGURE_DEPENDS layers/*/*.cpp layers/engine/steps/*.cpp layers/engine/cpu/*.cpp)
list(FILTER ours EXCLUDE REGEX "/(pycaffe|tests|tool)/[^/]*$|_code.cpp$")
add_library(caffe SHARED ${ours})
target_link_libraries(caffe PUBLIC stock)
target_compile_options(caffe PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wno-sign-compare>)
target_precompile_headers(caffe PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<caffe/layer.hpp$<ANGLE-R>>")
# So that the compiler may turn these layers' sums into vector code. NaN and infinity still hold.
file(GLOB summing layers/forest/*_layer.cpp layers/transformer/*_layer.cpp)
set_source_files_properties(${summing} PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS
  "-fassociative-math;-fno-signed-zeros;-fno-trapping-math;-fno-math-errno")

# The vector loops, once for each instruction set, and for bf16; one is picked at run time.
function(add_vector_code name)
  add_library(${name} OBJECT layers/engine/cpu/vector_code.cpp layers/engine/cpu/row_code.cpp)
  if(NOT name STREQUAL Bf16)
    target_sources(${name} PRIVATE layers/forest/leaf_vector_code.cpp
                   layers/engine/cpu/token_code.cpp)
  endif()
  target_include_directories(${name} PRIVATE layers)
  target_compile_options(${name} PRIVATE -Wall -Wno-sign-compare ${ARGN}
                         "-DINSTRUCTION_SET(table)=k${name}##table")
  target_link_libraries(caffe PRIVATE ${name})
endfunction()
add_vector_code(Baseline)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_vector_code(Avx2 -march=x86-64-v3)
  add_vector_code(Avx512 -march=x86-64-v4 -mprefer-vector-width=512)
  add_vector_code(Bf16 -march=x86-64-v4 -mavx512bf16 -mprefer-vector-width=512)
  find_library(XSMM xsmm REQUIRED)
  target_link_libraries(caffe PRIVATE ${XSMM} ${OPENMP_BLAS})
  set_source_files_properties(layers/engine/cpu/product.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                              COMPILE_DEFINITIONS USE_LIBXSMM)
endif()

if(SPDRF_CUDA)
  include(layers/cuda.cmake)
else()
  target_compile_definitions(stock PUBLIC CPU_ONLY)
endif()

include(layers/opencv.cmake)

add_executable(caffe_tool ${CAFFE}/tools/caffe.cpp layers/tool/lean_nets.cpp)
set_target_properties(caffe_tool PROPERTIES OUTPUT_NAME caffe)
target_link_libraries(caffe_tool PRIVATE caffe)

# --- pycaffe
function(add_pycaffe target folder)
  add_library(${target} MODULE ${ARGN} ${CAFFE}/python/caffe/_caffe.cpp
              layers/pycaffe/bindings.cpp layers/pycaffe/model_files.cpp)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME _caffe UNITY_BUILD ON
                        LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_compile_options(${target} PRIVATE -O1 -w)
  target_include_directories(${target} PRIVATE ${Python_NumPy_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE caffe)
endfunction()
add_pycaffe(pycaffe python)
if(TARGET Boost::${python_component})
  target_link_libraries(pycaffe PRIVATE Python::Module Boost::${python_component})
else()
  add_boost_python(boost_python "${Python_INCLUDE_DIRS}")
  target_link_libraries(pycaffe PRIVATE Python::Module boost_python)
endif()

# tools/gpu_bundle.sh builds pycaffe for a second Python.
if(BUNDLE_PYTHON_INCLUDE)
  add_boost_python(bundle_boost_python ${BUNDLE_PYTHON_INCLUDE})
  add_pycaffe(bundle_pycaffe bundle-python EXCLUDE_FROM_ALL)
  target_link_libraries(bundle_pycaffe PRIVATE bundle_boost_python)
endif()

# --- Tests, which the scripts in tools/ build
find_package(GTest CONFIG)
if(GTest_FOUND)
  file(GLOB tests CONFIGURE_DEPENDS layers/tests/*.cpp)
  add_executable(layer_tests EXCLUDE_FROM_ALL ${tests})
  set_target_properties(layer_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 4)
  target_compile_options(layer_tests PRIVATE -O0)
  target_precompile_headers(layer_tests PRIVATE layers/tests/support.hpp)
  target_link_libraries(layer_tests PRIVATE caffe GTest::gtest)
  include(layers/tests/caffe_tests.cmake)
  if(SPDRF_CUDA AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    include(layers/tests/cuda_stand_in/stand_in.cmake)
  endif()
endif()

install(TARGETS caffe pycaffe caffe_tool DESTINATION caffe)
install(DIRECTORY ${CAFFE}/python/caffe DESTINATION . FILES_MATCHING PATTERN *.py PATTERN test EXCLUDE)
install(DIRECTORY prototxt/ DESTINATION spdrf/recipes)
install(FILES ${CAFFE}/LICENSE DESTINATION caffe)
file(TOUCH ${generated}/__init__.py)
install(FILES ${generated}/caffe/proto/caffe_pb2.py ${generated}/__init__.py
        ${CAFFE}/src/caffe/proto/caffe.proto DESTINATION caffe/proto)
install(FILES ${generated}/spdrf/net/pace_pb2.py DESTINATION spdrf/net)
