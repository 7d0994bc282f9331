// What FaceData and FeatureData share. After their own tops come, each optional:
//
//   N    labels
//   N    sample weights
//   256  quantiles of all selected labels, for CappedLikelihoodLoss to start the leaves from
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "caffe/layer.hpp"
#include "data/sample_stream.hpp"
#include "support/device.hpp"
#include "support/resumable.hpp"

namespace caffe {

template <typename Dtype>
struct CopyLabels {
  int samples;
  const Draw* draws;
  Dtype *label, *weight;  // N each, or null

  template <typename Team>
  HOST_DEVICE void operator()(Team team, int) const {
    for (int i : team.Share(samples)) {
      if (label) label[i] = draws[i].label;
      if (weight) weight[i] = draws[i].weight;
    }
  }
};

template <typename Dtype>
class SampleDataLayer : public Layer<Dtype>, public Resumable<Dtype> {
 public:
  using Blobs = std::vector<Blob<Dtype>*>;
  explicit SampleDataLayer(const LayerParameter& param) : Layer<Dtype>(param) {}
  void Reshape(const Blobs& bottom, const Blobs& top) override {
    for (int i = 0; i < top.size(); ++i) top[i]->Reshape(top_shapes_[i]);
  }
  int ExactNumBottomBlobs() const override { return 0; }
  void Resume(int batches) override { stream_->Skip(batches); }

 protected:
  static constexpr int kQuantiles = 256;

  void Backward_cpu(const Blobs&, const std::vector<bool>&, const Blobs&) override {}

  // `shapes` are one sample's, in each of the layer's own tops.
  void Open(const SampleStream::Source& source, SampleStream::Augment augment,
            const std::vector<std::vector<int>>& shapes, const Blobs& top) {
    const SampleParameter& param = this->layer_param_.sample_param();
    const int samples = param.batch_size();
    REQUIRE(samples > 0) << "batch_size must be at least 1";
    own_tops_ = shapes.size();
    REQUIRE(top.size() >= own_tops_ && top.size() <= own_tops_ + 3)
        << "it takes " << own_tops_ << " to " << own_tops_ + 3 << " tops";
    top_shapes_ = shapes;
    for (std::vector<int>& shape : top_shapes_) shape.insert(shape.begin(), samples);
    top_shapes_.insert(top_shapes_.end(), {{samples}, {samples}, {kQuantiles}});
    Reshape({}, top);
    stream_.reset(new SampleStream(param, this->phase_ == TRAIN, source, std::move(augment)));
    if (top.size() == own_tops_ + 3) {
      const std::vector<double> quantiles = stream_->LabelQuantiles(kQuantiles);
      std::copy(quantiles.begin(), quantiles.end(), top.back()->mutable_cpu_data());
    }
  }

  template <typename Device>
  SampleStream::Batch NextBatch(const Blobs& top) {
    const SampleStream::Batch batch = stream_->Next();
    const auto optional = [&](int i) { return i < top.size() ? Device::Write(top[i]) : nullptr; };
    Device::ForEach(1, CopyLabels<Dtype>{top[0]->shape(0), batch.draws, optional(own_tops_),
                                         optional(own_tops_ + 1)});
    return batch;
  }

  std::unique_ptr<Hdf5Table> table_;

 private:
  std::unique_ptr<SampleStream> stream_;  // After table_, which its threads read until it is gone.
  std::vector<std::vector<int>> top_shapes_;
  int own_tops_;
};

}  // namespace caffe
