#include "tests/support.hpp"

namespace caffe {

// Sums repeat exactly, and workers share the cores, only if its threads are OpenMP's.
TEST(BlasTest, IsTheOpenMpBuild) { EXPECT_EQ(openblas_get_parallel(), OPENBLAS_OPENMP); }

}  // namespace caffe
