// cuBLAS, as far as Caffe uses it, on OpenBLAS.
#include <cblas.h>
#include <cublas_v2.h>

#include <utility>

#include "device.hpp"
#include "rounding.hpp"

using namespace stand_in;

namespace {

using Operation = cublasOperation_t;

template <typename Work>
cublasStatus_t Do(const char* name, const Work& work) {
  const Call call(name);
  work();
  return CUBLAS_STATUS_SUCCESS;
}

CBLAS_TRANSPOSE Transposition(Operation operation) {
  return operation == CUBLAS_OP_N ? CblasNoTrans : CblasTrans;
}

// The values from the first to the last of a matrix that is rows x columns after the operation.
size_t Extent(Operation operation, size_t rows, size_t columns, size_t pitch) {
  if (operation != CUBLAS_OP_N) std::swap(rows, columns);
  STAND_IN_REQUIRE(pitch >= rows);
  return (columns - 1) * pitch + rows;
}

template <typename T>
T* Matrix(const T* values, Operation operation, int rows, int columns, int pitch) {
  return OnDevice(values, Extent(operation, rows, columns, pitch));
}

template <typename T>
T* Vector(const T* values, int count, int step) {
  STAND_IN_REQUIRE(step == 1);
  return OnDevice(values, count);
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return Do(__func__, [&] { *handle = reinterpret_cast<cublasHandle_t>(1); });
}
cublasStatus_t cublasDestroy(cublasHandle_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasGetStream(cublasHandle_t, cudaStream_t* stream) {
  return Do(__func__, [&] { *stream = nullptr; });
}
cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t stream) {
  return Do(__func__, [&] { STAND_IN_REQUIRE(stream == nullptr); });
}

#define DEFINE_BLAS(T, CUBLAS, CBLAS)                                                              \
  cublasStatus_t CUBLAS##asum_v2(cublasHandle_t, int n, const T* x, int dx, T* sum) {              \
    return Do(__func__, [&] { *sum = CBLAS##asum(n, Vector(x, n, dx), 1); });                      \
  }                                                                                                \
  cublasStatus_t CUBLAS##axpy_v2(cublasHandle_t, int n, const T* alpha, const T* x, int dx, T* y,  \
                                 int dy) {                                                         \
    return Do(__func__,                                                                            \
              [&] { CBLAS##axpy(n, *alpha, Vector(x, n, dx), 1, Vector(y, n, dy), 1); });          \
  }                                                                                                \
  cublasStatus_t CUBLAS##copy_v2(cublasHandle_t, int n, const T* x, int dx, T* y, int dy) {        \
    return Do(__func__, [&] { CBLAS##copy(n, Vector(x, n, dx), 1, Vector(y, n, dy), 1); });        \
  }                                                                                                \
  cublasStatus_t CUBLAS##dot_v2(cublasHandle_t, int n, const T* x, int dx, const T* y, int dy,     \
                                T* sum) {                                                          \
    return Do(__func__, [&] { *sum = CBLAS##dot(n, Vector(x, n, dx), 1, Vector(y, n, dy), 1); });  \
  }                                                                                                \
  cublasStatus_t CUBLAS##scal_v2(cublasHandle_t, int n, const T* alpha, T* x, int dx) {            \
    return Do(__func__, [&] { CBLAS##scal(n, *alpha, Vector(x, n, dx), 1); });                     \
  }                                                                                                \
  cublasStatus_t CUBLAS##gemv_v2(cublasHandle_t, Operation op, int m, int n, const T* alpha,       \
                                 const T* a, int lda, const T* x, int dx, const T* beta, T* y,     \
                                 int dy) {                                                         \
    const bool plain = op == CUBLAS_OP_N;                                                          \
    return Do(__func__, [&] {                                                                      \
      CBLAS##gemv(CblasColMajor, Transposition(op), m, n, *alpha,                                  \
                  Matrix(a, CUBLAS_OP_N, m, n, lda), lda, Vector(x, plain ? n : m, dx), 1, *beta,  \
                  Vector(y, plain ? m : n, dy), 1);                                                \
    });                                                                                            \
  }                                                                                                \
  cublasStatus_t CUBLAS##gemm_v2(cublasHandle_t, Operation a_op, Operation b_op, int m, int n,     \
                                 int k, const T* alpha, const T* a, int lda, const T* b, int ldb,  \
                                 const T* beta, T* c, int ldc) {                                   \
    return Do(__func__, [&] {                                                                      \
      CBLAS##gemm(CblasColMajor, Transposition(a_op), Transposition(b_op), m, n, k, *alpha,        \
                  Matrix(a, a_op, m, k, lda), lda, Matrix(b, b_op, k, n, ldb), ldb, *beta,         \
                  Matrix(c, CUBLAS_OP_N, m, n, ldc), ldc);                                         \
    });                                                                                            \
  }                                                                                                \
  cublasStatus_t CUBLAS##gemmStridedBatched(                                                       \
      cublasHandle_t handle, Operation a_op, Operation b_op, int m, int n, int k, const T* alpha,  \
      const T* a, int lda, long long a_step, const T* b, int ldb, long long b_step, const T* beta, \
      T* c, int ldc, long long c_step, int count) {                                                \
    for (int i = 0; i < count; ++i) {                                                              \
      CUBLAS##gemm_v2(handle, a_op, b_op, m, n, k, alpha, a + i * a_step, lda, b + i * b_step,     \
                      ldb, beta, c + i * c_step, ldc);                                             \
    }                                                                                              \
    return CUBLAS_STATUS_SUCCESS;                                                                  \
  }
DEFINE_BLAS(float, cublasS, cblas_s)
DEFINE_BLAS(double, cublasD, cblas_d)

cublasStatus_t cublasGemmEx(cublasHandle_t, Operation a_op, Operation b_op, int m, int n, int k,
                            const void* alpha, const void* a, cudaDataType a_type, int lda,
                            const void* b, cudaDataType b_type, int ldb, const void* beta, void* c,
                            cudaDataType c_type, int ldc, cublasComputeType_t computing,
                            cublasGemmAlgo_t) {
  return Do(__func__, [&] {
    const bool bf16 = a_type == CUDA_R_16BF;
    STAND_IN_REQUIRE(a_type == b_type && c_type == CUDA_R_32F);
    STAND_IN_REQUIRE(computing == (bf16 ? CUBLAS_COMPUTE_32F : CUBLAS_COMPUTE_32F_FAST_TF32));
    const std::vector<float> left = Operand(a, Extent(a_op, m, k, lda), bf16, 1),
                             right = Operand(b, Extent(b_op, k, n, ldb), bf16, 1);
    cblas_sgemm(CblasColMajor, Transposition(a_op), Transposition(b_op), m, n, k,
                *static_cast<const float*>(alpha), left.data(), lda, right.data(), ldb,
                *static_cast<const float*>(beta),
                Matrix(static_cast<float*>(c), CUBLAS_OP_N, m, n, ldc), ldc);
  });
}
