// How the CPU's work is divided.
#pragma once

namespace caffe {

// The number of parts that a convolution is split into. It decides the order of sums, and so their
// rounding; which thread takes a part does not. Unless set, one for each thread and at least two.
int Parts();
void SetParts(int parts);

}  // namespace caffe
