#include <gtest/gtest.h>

#include "caffe/common.hpp"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  google::InitGoogleLogging(argv[0]);
  FLAGS_minloglevel = google::GLOG_FATAL;
  return RUN_ALL_TESTS();
}
