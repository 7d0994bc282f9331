#include "engine/cpu/winograd_convolver.hpp"

#include "engine/cpu/product.hpp"

namespace caffe {
namespace {

constexpr int kPlaces = 36;

// Room for `rows` x `columns` at every place. The pitches are odd numbers of cache lines, or
// rows and places would all fall into the same sets of the cache.
TileBuffer Spaced(int rows, int columns, bool pad_rows) {
  const size_t tile_pitch = pad_rows ? columns | kChannelStep : columns;
  return {nullptr, rows * tile_pitch | kChannelStep, tile_pitch};
}

size_t SizeOf(const TileBuffer& buffer) { return kPlaces * buffer.place_pitch; }

// The `index`th of equal buffers that start at `memory`, from row `first` on.
TileBuffer Placed(TileBuffer buffer, float* memory, int index, int first = 0) {
  buffer.values = memory + index * SizeOf(buffer) + first * buffer.tile_pitch;
  return buffer;
}

// One convolution from `inputs` channels to `outputs`. Its transformed filters, and their
// gradient, are panels x 36 x inputs x width.
struct Geometry {
  Geometry(int inputs, int outputs)
      : inputs(inputs),
        outputs(outputs),
        width(PanelWidth(outputs)),
        panels(outputs / width),
        panel(Spaced(inputs, width, false)) {}
  size_t size() const { return panels * SizeOf(panel); }

  // Calls visit(inputs, outputs, buffer), in parallel, for shards of the filters at `memory`.
  template <typename Visit>
  void ForEachPart(float* memory, const Visit& visit) const {
#pragma omp parallel for collapse(2)
    for (int p = 0; p < panels; ++p) {
      for (int i = 0; i < inputs; i += kChannelStep) {
        visit(Range{i, kChannelStep}, Range{p * width, width}, Placed(panel, memory, p, i));
      }
    }
  }

  void Transform(const Filters& filters, float* memory) const {
    ForEachPart(memory, [&](Range in, Range out, const TileBuffer& shard) {
      Vectors().transform_filters(filters, in, out, shard);
    });
  }

  const int inputs, outputs, width, panels;
  const TileBuffer panel;
};

struct Job {
  const VectorCode& code;
  TiledImage source;
  const ShardSums* source_sums;  // Or null.
  // The convolution, unless `filters` is null.
  float* filters;
  const float* bias;
  TiledImage result;
  // The filters' gradient, unless `gradient.values` is null; `result_diff` is for this alone.
  TiledImage result_diff;
  Filters gradient;
};

// Small filters stay in each core's cache, so each thread takes small batches of tiles by itself.
// Large ones must stream from memory: then all threads share one large batch, each with its own
// panels, and so need only one copy of the filters' gradient.
class Runner {
 public:
  Runner(const Job& job, int tiles)
      : job_(job),
        geometry_(job.source.channels, job.result.channels),
        tiles_(tiles),
        shards_(Shards()),
        together_(HasLargeFilters() || tiles < 24 * shards_),
        teams_(together_ ? 1 : shards_),
        strips_(together_ ? CeilDivide(shards_, geometry_.panels) : 1),
        batches_(teams_ * CeilDivide(tiles, teams_ * PreferredBatch())),
        batch_(CeilDivide(tiles, batches_)),
        patches_(Spaced(batch_, geometry_.inputs, true)),
        strip_(Spaced(CeilDivide(batch_, strips_), geometry_.width, false)),
        diffs_(Spaced(batch_, geometry_.width, false)),
        patch_memory_(ScratchFor(kTiles, teams_ * SizeOf(patches_))),
        product_memory_(ScratchFor(kProducts, omp_get_max_threads() * SizeOf(diffs_))),
        sum_memory_(job.gradient.values ? ScratchFor(kFilterSums, teams_ * geometry_.size())
                                        : nullptr) {}

  void Run() const {
    if (together_) {
#pragma omp parallel
      for (int batch = 0; batch < batches_; ++batch) RunBatch(0, batch, batch == 0);
    } else {
#pragma omp parallel for
      for (int team = 0; team < teams_; ++team) {
        const int share = batches_ / teams_;
        for (int i = 0; i < share; ++i) RunBatch(team, team * share + i, i == 0);
      }
    }
    if (!sum_memory_) return;
    geometry_.ForEachPart(sum_memory_, [&](Range in, Range out, const TileBuffer& shard) {
      Vectors().add_filter_gradients(shard, teams_, geometry_.size(), in, out, job_.gradient);
    });
  }

 private:
  bool HasLargeFilters() const {
    return geometry_.inputs * geometry_.outputs >= (job_.gradient.values ? 256 : 512) * 256;
  }

  // A batch is also the depth of the gradient's products, which want more than the cache does.
  int PreferredBatch() const {
    if (together_) return (job_.gradient.values ? 192 : 96) * std::min(strips_, 4);
    return job_.gradient.values || geometry_.inputs > 128 ? 48 : 24;
  }

  template <typename Task>
  void Share(int count, const Task& task) const {
    if (!together_) {
      for (int i = 0; i < count; ++i) task(i);
      return;
    }
#pragma omp for
    for (int i = 0; i < count; ++i) task(i);
  }

  void RunBatch(int team, int batch, bool first) const {
    // Even shares, so that no batch is empty.
    const int start = int64_t(tiles_) * batch / batches_;
    const Range tiles{start, int(int64_t(tiles_) * (batch + 1) / batches_ - start)};
    const int readers = together_ ? shards_ : 1;
    Share(readers, [&](int reader) {
      const Range own = Piece(tiles.count, CeilDivide(tiles.count, readers), reader);
      job_.code.read_patches(job_.source, {tiles.first + own.first, own.count},
                             {0, geometry_.inputs},
                             Placed(patches_, patch_memory_, team, own.first),
                             job_.source_sums ? job_.source_sums->of(team + reader) : nullptr);
    });
    float* const own_memory = product_memory_ + omp_get_thread_num() * SizeOf(diffs_);
    // The gradient first, since the result may overwrite result_diff.
    const int items = geometry_.panels * strips_;
    if (sum_memory_) {
      Share(items,
            [&](int i) { SumGradient(team, tiles, i / strips_, i % strips_, first, own_memory); });
    }
    if (job_.filters) {
      Share(items, [&](int i) { Convolve(team, tiles, i / strips_, i % strips_, own_memory); });
    }
  }

  // One strip of the batch's tiles.
  void Convolve(int team, Range tiles, int panel, int strip, float* memory) const {
    const Range own = Piece(tiles.count, CeilDivide(tiles.count, strips_), strip);
    if (own.count == 0) return;
    const int width = geometry_.width;
    const TileBuffer patches = Placed(patches_, patch_memory_, team, own.first);
    const TileBuffer filters = Placed(geometry_.panel, job_.filters, panel);
    const TileBuffer products = Placed(strip_, memory, 0);
    const Product multiply(
        {own.count, width, geometry_.inputs, int(patches.tile_pitch), width, width});
    for (int place = 0; place < kPlaces; ++place) {
      const float* right = filters.values + place * filters.place_pitch;
      multiply(patches.values + place * patches.place_pitch, right,
               products.values + place * products.place_pitch, right + filters.place_pitch);
    }
    job_.code.write_products(products, {tiles.first + own.first, own.count}, {panel * width, width},
                             job_.bias, job_.result);
  }

  // All of the batch's tiles, at one strip of the places.
  void SumGradient(int team, Range tiles, int panel, int strip, bool first, float* memory) const {
    const Range places = Piece(kPlaces, CeilDivide(kPlaces, strips_), strip);
    if (places.count == 0) return;
    const int width = geometry_.width;
    const TileBuffer patches = Placed(patches_, patch_memory_, team);
    const TileBuffer diffs = Placed(diffs_, memory, 0);
    const TileBuffer sums = Placed(geometry_.panel, sum_memory_ + team * geometry_.size(), panel);
    job_.code.read_gradients(job_.result_diff, tiles, {panel * width, width}, diffs, nullptr);
    const Product multiply({geometry_.inputs, width, tiles.count, int(patches.tile_pitch), width,
                            width, !first, true});
    for (int place = places.first; place < places.first + places.count; ++place) {
      const float* right = diffs.values + place * diffs.place_pitch;
      multiply(patches.values + place * patches.place_pitch, right,
               sums.values + place * sums.place_pitch, right + diffs.place_pitch);
    }
  }

  const Job job_;
  const Geometry geometry_;
  const int tiles_, shards_;
  const bool together_;
  const int teams_;
  const int strips_;  // Parts of a panel's work, where there are more threads than panels.
  const int batches_, batch_;
  const TileBuffer patches_, strip_, diffs_;
  float *const patch_memory_, *const product_memory_, *const sum_memory_;
};

}  // namespace

bool WinogradConvolver::Covers(const BlockShape& shape) {
  return shape.kernel == 3 && shape.pad == 1 && shape.stride == 1 &&
         shape.input.channels % kChannelStep == 0 && shape.convolved.channels % kChannelStep == 0;
}

void WinogradConvolver::Pack(const float* weights) {
  weights_ = weights;
  if (keeps_filters_) TransformForward();
}

float* WinogradConvolver::TransformForward() {
  const Geometry geometry(shape_.input.channels, shape_.convolved.channels);
  float* memory = keeps_filters_ ? filters_.Reserve<float>(geometry.size())
                                 : ScratchFor(kFilters, geometry.size());
  geometry.Transform({const_cast<float*>(weights_), 9, 9 * size_t(geometry.inputs), false}, memory);
  return memory;
}

void WinogradConvolver::Forward(const void* input, const float* bias, const void* residual,
                                void* output) {
  float* const filters = keeps_filters_ ? filters_.get<float>() : TransformForward();
  Job job{code_, Tiled(shape_.input, input),          nullptr, filters,
          bias,  TiledOutput(shape_, output, &gates_)};
  job.result.residual = residual;
  Runner(job, TileCount(shape_.input)).Run();
}

void WinogradConvolver::Backward(const void* input, const float* weights, const void*,
                                 void* output_diff, void* input_diff,
                                 GradientTarget weight_gradient, GradientTarget bias_gradient) {
  const Geometry geometry(shape_.convolved.channels, shape_.input.channels);
  const auto turned = [&](const float* values) {
    return Filters{const_cast<float*>(values), 9 * size_t(geometry.outputs), 9, true};
  };
  if (weight_gradient.values) {
    keeps_filters_ = false;
    filters_ = Buffer(Caffe::CPU);
  }
  float* const filters = input_diff ? ScratchFor(kFilters, geometry.size()) : nullptr;
  if (filters) geometry.Transform(turned(weights), filters);
  if (weight_gradient.values && !weight_gradient.add) {
    std::fill_n(weight_gradient.values, 9 * size_t(geometry.inputs) * geometry.outputs, 0.f);
  }
  const ShardSums bias_sums(kBiasSums, geometry.inputs);
  const Job job{code_,
                TiledOutput(shape_, output_diff, &gates_),
                &bias_sums,
                filters,
                nullptr,
                Tiled(shape_.input, input_diff),
                Tiled(shape_.input, input),
                turned(weight_gradient.values)};
  Runner(job, TileCount(shape_.input)).Run();
  bias_sums.PutInto(bias_gradient);
}

}  // namespace caffe
