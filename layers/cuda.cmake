# Adds Caffe's CUDA code and ours to the build.
# Code for sm_80 also runs on 86 to 89; newer chips than these compile the PTX at start. It is
# sm_80's, the first that has bf16 products.
set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90-real 100-real 120-real 80-virtual)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
enable_language(CUDA)
target_include_directories(stock SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

# Each library comes from NVIDIA's wheel if that is installed, or else from the system.
set(prefixes ${Python_SITELIB}/nvidia/cu13 ${Python_SITELIB}/nvidia/cudnn)
function(use_nvidia_library name soname header)
  find_library(${name}_LIBRARY lib${name}.so.${soname} PATH_SUFFIXES lib REQUIRED
               HINTS ${prefixes} ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
  find_path(${name}_INCLUDE ${header} PATH_SUFFIXES include REQUIRED
            HINTS ${prefixes} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_libraries(stock PUBLIC ${${name}_LIBRARY})
  target_include_directories(stock SYSTEM PUBLIC ${${name}_INCLUDE})
endfunction()
use_nvidia_library(cudart 13 cuda_runtime.h)
use_nvidia_library(cublas 13 cublas_v2.h)
use_nvidia_library(curand 10 curand.h)
use_nvidia_library(cudnn 9 cudnn.h)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set_target_properties(stock caffe PROPERTIES CUDA_RUNTIME_LIBRARY None)

# One source that includes these, since nvcc reads Caffe's headers anew for each file and chip.
function(join_kernels name)
  list(TRANSFORM ARGN REPLACE "(.+)" "#include \"\\1\"\n" OUTPUT_VARIABLE includes)
  list(JOIN includes "" includes)
  file(CONFIGURE OUTPUT ${generated}/${name}.cu CONTENT "${includes}")
endfunction()

# Caffe's kernels use nothing newer than sm_75, so one pass of the front end serves every chip.
file(GLOB stock_kernels ${CAFFE}/src/caffe/layers/*.cu ${CAFFE}/src/caffe/solvers/*.cu)
join_kernels(stock_kernels ${stock_kernels})
file(GLOB stock_utilities ${CAFFE}/src/caffe/util/*.cu)
target_sources(stock PRIVATE ${generated}/stock_kernels.cu ${stock_utilities})
set_target_properties(stock PROPERTIES CUDA_ARCHITECTURES OFF)
target_compile_options(stock PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-arch=compute_75;-code=sm_75,sm_80,sm_90,sm_100,sm_120,compute_75>")

file(GLOB our_kernels CONFIGURE_DEPENDS layers/*/*.cu layers/engine/gpu/*.cu)
join_kernels(our_kernels ${our_kernels})
file(GLOB cudnn_sources CONFIGURE_DEPENDS layers/engine/gpu/*.cpp)
target_sources(caffe PRIVATE ${generated}/our_kernels.cu ${cudnn_sources})
set_target_properties(caffe PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
target_compile_options(caffe PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--extended-lambda>")
