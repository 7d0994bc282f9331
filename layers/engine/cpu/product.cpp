#include "engine/cpu/product.hpp"

#include <cblas.h>
#ifdef USE_LIBXSMM
#include <libxsmm.h>
#endif

namespace caffe {

Product::Product(const Shape& shape) : shape_(shape) {
#ifdef USE_LIBXSMM
  // libxsmm is column-major, so the operands swap. Its kernels hold offsets in 32 bits.
  const auto fits = [](size_t rows, size_t pitch) { return rows * pitch < size_t(1) << 28; };
  if (!fits(shape.left_transposed ? shape.depth : shape.rows, shape.left_pitch) ||
      !fits(shape.depth, shape.right_pitch) || !fits(shape.rows, shape.out_pitch)) {
    return;
  }
  const float alpha = 1, beta = shape.add;
  const int flags = shape.left_transposed ? LIBXSMM_GEMM_FLAG_TRANS_B : 0;
  const int prefetch = LIBXSMM_GEMM_PREFETCH_AL2;
  kernel_ =
      libxsmm_smmdispatch(shape.columns, shape.rows, shape.depth, &shape.right_pitch,
                          &shape.left_pitch, &shape.out_pitch, &alpha, &beta, &flags, &prefetch);
#endif
}

void Product::operator()(const float* left, const float* right, float* out,
                         const float* next_right) const {
  if (kernel_) return kernel_(right, left, out, next_right, left, out);
  cblas_sgemm(CblasRowMajor, shape_.left_transposed ? CblasTrans : CblasNoTrans, CblasNoTrans,
              shape_.rows, shape_.columns, shape_.depth, 1, left, shape_.left_pitch, right,
              shape_.right_pitch, shape_.add, out, shape_.out_pitch);
}

}  // namespace caffe
