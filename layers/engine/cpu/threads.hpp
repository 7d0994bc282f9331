// How the CPU's work is divided.
#pragma once

namespace caffe {

// The number of shards that a convolution is split into. It decides the order of sums, and so their
// rounding; which thread takes a shard does not. Unless set, one for each thread and at least two.
int Shards();
void SetShards(int shards);

}  // namespace caffe
