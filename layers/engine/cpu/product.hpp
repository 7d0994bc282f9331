// A small row-major matrix product of one fixed shape, run on the calling thread.
#pragma once

#include <cstddef>

namespace caffe {

// out (rows x columns) = or += left (rows x depth) times right (depth x columns).
// libxsmm generates a kernel for the shape and this CPU. Where it cannot, OpenBLAS does the work.
class Product {
 public:
  struct Shape {
    int rows, columns, depth;
    int left_pitch, right_pitch, out_pitch;
    bool add = false;
    bool left_transposed = false;  // Stored as depth x rows.
    // Both operands are bf16, the depth is even, and each two rows of the right are interleaved.
    bool bf16 = false;
  };

  explicit Product(const Shape& shape);
  // `next_right` is fetched into the cache meanwhile. It need not be valid memory.
  void operator()(const void* left, const void* right, float* out, const void* next_right) const;

 private:
  const Shape shape_;
  void (*kernel_)(const void*, const void*, float*, ...) = nullptr;
};

}  // namespace caffe
