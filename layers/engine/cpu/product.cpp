#include "engine/cpu/product.hpp"

#include <cblas.h>

#include <cstdlib>
#ifdef USE_LIBXSMM
#include <libxsmm.h>
#endif

#include "caffe/common.hpp"

namespace caffe {

#ifdef USE_LIBXSMM
// libxsmm sets this variable as it starts. Every child process would inherit it, and all would then
// bind their first thread to the same core.
__attribute__((constructor(101))) static void StartLibxsmmWithoutBindingThreads() {
  const bool chosen = std::getenv("OMP_PROC_BIND");
  libxsmm_init();
  if (!chosen) unsetenv("OMP_PROC_BIND");
}
#endif

Product::Product(const Shape& shape) : shape_(shape) {
#ifdef USE_LIBXSMM
  // libxsmm is column-major, so the operands swap. Its kernels hold offsets in 32 bits.
  const auto fits = [](size_t rows, size_t pitch) { return rows * pitch < size_t(1) << 28; };
  if (!fits(shape.left_transposed ? shape.depth : shape.rows, shape.left_pitch) ||
      !fits(shape.depth, shape.right_pitch) || !fits(shape.rows, shape.out_pitch)) {
    return;
  }
  const float alpha = 1, beta = shape.add;
  const int prefetch = LIBXSMM_GEMM_PREFETCH_AL2;
  const auto generate = [&](auto dispatch, int flags) {
    return reinterpret_cast<decltype(kernel_)>(
        dispatch(shape.columns, shape.rows, shape.depth, &shape.right_pitch, &shape.left_pitch,
                 &shape.out_pitch, &alpha, &beta, &flags, &prefetch));
  };
  kernel_ = shape.bf16 ? generate(libxsmm_bsmmdispatch, LIBXSMM_GEMM_FLAG_VNNI_A)
                       : generate(libxsmm_smmdispatch,
                                  shape.left_transposed ? LIBXSMM_GEMM_FLAG_TRANS_B : 0);
#endif
}

void Product::operator()(const void* left, const void* right, float* out,
                         const void* next_right) const {
  if (kernel_) return kernel_(right, left, out, next_right, left, out);
  CHECK(!shape_.bf16) << "libxsmm has no bf16 kernel for this layer; use fp32";
  cblas_sgemm(CblasRowMajor, shape_.left_transposed ? CblasTrans : CblasNoTrans, CblasNoTrans,
              shape_.rows, shape_.columns, shape_.depth, 1, static_cast<const float*>(left),
              shape_.left_pitch, static_cast<const float*>(right), shape_.right_pitch, shape_.add,
              out, shape_.out_pitch);
}

}  // namespace caffe
