#include "pycaffe/model_files.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>

#include <boost/make_shared.hpp>
#include <cstring>

#include "caffe/util/upgrade_proto.hpp"

namespace caffe {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

// Calls visit(field, bytes) with the input limited to each length-delimited field in turn.
template <typename Visit>
void ForEachField(CodedInputStream* input, const Visit& visit) {
  while (const uint32_t tag = input->ReadTag()) {
    int bytes;
    if (WireFormatLite::GetTagWireType(tag) != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      REQUIRE(WireFormatLite::SkipField(input, tag)) << "it is not a .caffemodel";
      continue;
    }
    REQUIRE(input->ReadVarintSizeAsInt(&bytes)) << "it is cut short";
    const auto outer = input->PushLimit(bytes);
    visit(WireFormatLite::GetTagFieldNumber(tag), bytes);
    REQUIRE(input->Skip(input->BytesUntilLimit())) << "it is cut short";
    input->PopLimit(outer);
  }
}

}  // namespace

boost::python::tuple ReadCaffemodel(const string& path) {
  NetParameter model;
  ReadNetParamsFromBinaryFileOrDie(path, &model);
  boost::python::list layers;
  boost::python::dict types, texts;
  for (const LayerParameter& layer : model.layer()) {
    boost::python::list blobs;
    for (const BlobProto& stored : layer.blobs()) {
      const auto blob = boost::make_shared<Blob<float>>();
      blob->FromProto(stored);
      blobs.append(blob);
    }
    if (layer.blobs_size()) layers.append(boost::python::make_tuple(layer.name(), blobs));
    types[layer.name()] = layer.type();
    if (layer.has_python_param()) texts[layer.name()] = layer.python_param().param_str();
  }
  return boost::python::make_tuple(layers, types, texts);
}

boost::python::list LoadCaffemodel(const Net<float>& net, const string& path) {
  std::ifstream file(path, std::ios::binary);
  REQUIRE(file) << std::strerror(errno);
  google::protobuf::io::IstreamInputStream stream(&file, 1 << 18);
  CodedInputStream input(&stream);
  boost::python::list loaded;
  ForEachField(&input, [&](int field, int) {
    if (field != NetParameter::kLayerFieldNumber) return;
    string name;  // Fields are written in order of number, so it precedes the blobs.
    int filled = 0;
    ForEachField(&input, [&](int field, int bytes) {
      if (field == LayerParameter::kNameFieldNumber) input.ReadString(&name, bytes);
      if (field != LayerParameter::kBlobsFieldNumber || !net.has_layer(name)) return;
      const auto& blobs = net.layer_by_name(name)->blobs();
      ForEachField(&input, [&](int field, int bytes) {
        if (field != BlobProto::kDataFieldNumber) return;
        REQUIRE(filled < blobs.size() && bytes == blobs[filled]->count() * sizeof(float))
            << "layer '" << name << "' has another size than in the net";
        REQUIRE(input.ReadRaw(blobs[filled]->mutable_cpu_data(), bytes)) << "it is cut short";
        if (++filled == blobs.size()) loaded.append(name);
      });
    });
  });
  return loaded;
}

void SaveLayers(const Net<float>& net, const boost::python::list& names, const string& path) {
  NetParameter model;
  model.set_name(net.name());
  for (int i = 0; i < boost::python::len(names); ++i) {
    const auto layer = net.layer_by_name(boost::python::extract<string>(names[i]));
    CHECK(layer);
    layer->ToProto(model.add_layer(), false);
  }
  std::ofstream file(path, std::ios::binary);
  REQUIRE(model.SerializeToOstream(&file) && file.flush()) << std::strerror(errno);
}

}  // namespace caffe
