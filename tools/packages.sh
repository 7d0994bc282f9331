# shellcheck shell=bash disable=SC2034
# What each toolchain installs. toolchain.sh adds conda's Python, and pyproject.toml has its packages.
apt_packages=(
  ca-certificates cmake g++ git graphviz ninja-build patch
  libboost-filesystem-dev libboost-thread-dev libdnnl-dev libgflags-dev libgoogle-glog-dev
  libgtest-dev libhdf5-dev liblmdb-dev libopenblas-openmp-dev libprotobuf-dev protobuf-compiler
)
conda_packages=(
  cmake git graphviz ninja patch
  'gxx>=12,<16' # nvcc 13 refuses a newer one.
  gflags glog gtest 'hdf5=*=nompi*' libboost-python-devel libprotobuf lmdb
  'onednn=*=omp*' 'openblas=*=openmp*'
)
if [[ $(uname -m) == x86_64 ]]; then
  apt_packages+=(libxsmm-dev)
  conda_packages+=(libxsmm=1.17) # As Debian's. Version 2 has another interface.
fi

# For SPDRF_OPENCV=ON.
apt_opencv=(libopencv-imgcodecs-dev libopencv-imgproc-dev)
conda_opencv=('libopencv=*=headless*')

# For the test of the report. conda-forge has no Chromium.
browser_packages=(chromium chromium-driver)
