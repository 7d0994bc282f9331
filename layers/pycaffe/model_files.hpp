// Reads and writes .caffemodel files for the driver.
#pragma once

#include <boost/python.hpp>

#include "caffe/net.hpp"

namespace caffe {

// [(layer name, [Blob])] of a file in the old or the new format.
// Then come, by name, each layer's type and any python_param's text.
boost::python::tuple ReadCaffemodel(const string& path);

// Like Net.copy_from, for the new format only, but it names the layers that it filled. It reads
// straight into the blobs, where protobuf would build a message of the same size first.
boost::python::list LoadCaffemodel(const Net<float>& net, const string& path);

// Like Net.save, but only the named layers.
void SaveLayers(const Net<float>& net, const boost::python::list& names, const string& path);

}  // namespace caffe
