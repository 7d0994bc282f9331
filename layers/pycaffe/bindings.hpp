#pragma once

namespace caffe {

// Adds our functions to pycaffe's _caffe module.
void AddSpdrfBindings();

}  // namespace caffe
