// The CPU's float functions against the standard library's, in double.
#include "support/elementary.hpp"
#include "tests/support.hpp"

namespace caffe {

TEST(ElementaryTest, AgreeWithTheStandardLibrary) {
  for (float x = -68; x < 20; x += 0.0137f) {
    ASSERT_NEAR(Exp(x) / std::exp(double(x)), 1, 3e-7 * (1 + std::abs(x))) << x;
    ASSERT_NEAR(Erfc(x / 8), std::erfc(x / 8.), 1e-6) << x;
    const float share = std::exp(-std::abs(x));
    ASSERT_NEAR(LogOnePlus(share) / std::log1p(double(share)), 1, 4e-7) << share;
  }
}

TEST(ElementaryTest, KeepTheLimitsAndNan) {
  EXPECT_EQ(Exp(-INFINITY), 0);
  EXPECT_EQ(Exp(-1e30f), 0);
  EXPECT_EQ(Erfc(INFINITY), 0);
  EXPECT_EQ(Erfc(-INFINITY), 2);
  for (float result : {Exp(NAN), LogOnePlus(NAN), Erfc(NAN)}) EXPECT_TRUE(std::isnan(result));
}

}  // namespace caffe
