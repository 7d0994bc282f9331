#pragma once

namespace caffe {

// Threads take channels in groups, so that each load is at least 16 bytes wide.
constexpr int kGroup = 8;

}  // namespace caffe
