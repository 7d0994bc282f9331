#include "data/sample_stream.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/random.hpp"

namespace caffe {

hsize_t SampleStream::RowCount(const std::string& path, const Hdf5Table& table) {
  if (!Hdf5Table::Exists(path, "row")) return table.shape()[0];
  const std::vector<hsize_t> shape = Hdf5Table(path, "row").shape();
  return shape.empty() ? 0 : shape[0];
}

SampleStream::SampleStream(const SampleParameter& param, bool training, const Source& source,
                           Augment augment)
    : batch_size_(param.batch_size()),
      shuffle_(training && param.shuffle()),
      source_(source),
      augment_(std::move(augment)),
      random_(SeededRandom(param)) {
  const hsize_t rows = RowCount(param.source(), *source.table), samples = rows / source.views;
  if (Hdf5Table::Exists(param.source(), "row")) {
    places_ = Hdf5Table(param.source(), "row").ReadColumn(rows);
  }
  for (double place : places_) {
    REQUIRE(place >= 0 && place < source.table->shape()[0])
        << "dataset 'row' of " << param.source() << " points past its table";
  }
  if (source.light && Caffe::mode() == Caffe::CPU) mapped_ = source.table->Map(source.type);
  const bool weighted = !param.weights().empty();
  const bool relabelled = weighted && Hdf5Table::Exists(param.weights(), "label");
  labels_ = Hdf5Table(relabelled ? param.weights() : param.source(), "label").ReadColumn(samples);
  weights_ = weighted ? Hdf5Table(param.weights(), "weight").ReadColumn(samples)
                      : std::vector<double>(samples, 1);
  const std::vector<double> repeats =
      weighted && Hdf5Table::Exists(param.weights(), "repeats")
          ? Hdf5Table(param.weights(), "repeats").ReadColumn(samples)
          : std::vector<double>(samples, 1);
  if (weighted && Hdf5Table::Exists(param.weights(), "seed")) {
    seeds_ = Hdf5Table(param.weights(), "seed").ReadColumn(samples);
  }
  for (int row = 0; row < samples; ++row) {
    LOG_IF(FATAL, weights_[row] < 0) << param.weights() << ": row " << row << " weighs below 0";
    REQUIRE(repeats[row] >= 0 && repeats[row] <= 100)
        << param.weights() << ": row " << row << " must have 0 to 100 repeats";
    if (weights_[row] > 0) selected_.insert(selected_.end(), size_t(repeats[row]), row);
  }
  LOG_IF(FATAL, selected_.empty())
      << (weighted ? param.weights() : param.source()) << " selects no sample";
}

SampleStream::~SampleStream() {
  for (Slot& slot : slots_) {
    if (slot.filled.valid()) slot.filled.wait();
#ifndef CPU_ONLY
    if (slot.consumed) cudaEventDestroy(slot.consumed);
#endif
  }
}

std::vector<double> SampleStream::LabelQuantiles(int count) const {
  std::vector<double> sorted, quantiles;
  for (int row : selected_) sorted.push_back(labels_[row]);
  std::sort(sorted.begin(), sorted.end());
  for (int i = 0; i < count; ++i) quantiles.push_back(sorted[(i + 0.5) / count * sorted.size()]);
  return quantiles;
}

SampleStream::Batch SampleStream::Next() {
  if (served_ == 0 && mapped_ && Caffe::mode() == Caffe::CPU) {
    last_drawn_ = DrawBatch();
    // So that the processor looks up all their pages at once, and not each in turn.
    for (const Draw& draw : last_drawn_) {
      const char* row =
          static_cast<const char*>(mapped_.get()) + draw.stored_row * source_.row_bytes;
      for (size_t byte = 0; byte < source_.row_bytes; byte += 4096) __builtin_prefetch(row + byte);
    }
    return {last_drawn_.data(), mapped_.get(), true};
  }
  if (served_ == 0) {
    for (Slot& slot : slots_) Refill(&slot);
  } else {
    Refill(&slots_[(served_ - 1) % slots_.size()]);
  }
  Slot& slot = slots_[served_++ % slots_.size()];
  slot.filled.get();
  const auto* draws = static_cast<const Draw*>(
      Caffe::mode() == Caffe::GPU ? slot.memory->gpu_data() : slot.memory->cpu_data());
  return {draws, draws + batch_size_};
}

void SampleStream::Skip(int batches) {
  CHECK_EQ(served_, 0);
  for (int batch = 0; batch < batches; ++batch) DrawBatch();
}

std::vector<Draw> SampleStream::DrawBatch() {
  std::vector<Draw> draws;
  for (int i = 0; i < batch_size_; ++i) {
    if (position_ == 0 && shuffle_) caffe::shuffle(selected_.begin(), selected_.end(), &random_);
    const int row = selected_[position_];
    position_ = (position_ + 1) % selected_.size();
    draws.push_back({labels_[row], weights_[row], row * source_.views});
    Draw& draw = draws.back();
    if (seeds_.empty()) {
      augment_(&draw, &random_);
    } else {
      rng_t own(uint32_t(std::fmod(std::abs(seeds_[row]), 0x1p32)));
      augment_(&draw, &own);
    }
    if (!places_.empty()) draw.stored_row = places_[draw.stored_row];
  }
  return draws;
}

void SampleStream::Refill(Slot* slot) {
  // Drawn on the calling thread, so that the sequence depends on the seed alone.
  std::vector<Draw> draws = DrawBatch();
  if (!slot->memory) {
    slot->memory.reset(new SyncedMemory(batch_size_ * (sizeof(Draw) + source_.row_bytes)));
  }
  char* host = static_cast<char*>(slot->memory->mutable_cpu_data());  // Pinned in GPU mode.

  std::function<void()> upload = [] {};
#ifndef CPU_ONLY
  if (Caffe::mode() == Caffe::GPU) {
    int device;
    CUDA_CHECK(cudaGetDevice(&device));
    if (!slot->consumed) {
      CUDA_CHECK(cudaEventCreateWithFlags(&slot->consumed,
                                          cudaEventDisableTiming | cudaEventBlockingSync));
    }
    CUDA_CHECK(cudaEventRecord(slot->consumed));
    upload = [slot, device] {
      CUDA_CHECK(cudaSetDevice(device));
      CUDA_CHECK(cudaEventSynchronize(slot->consumed));
      // A stream that does not synchronise with Caffe's, so the copy overlaps its kernels.
      cudaStream_t stream;
      CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
      slot->memory->async_gpu_push(stream);
      CUDA_CHECK(cudaStreamSynchronize(stream));
      CUDA_CHECK(cudaStreamDestroy(stream));
    };
  }
#endif
  const bool on_demand = source_.light && Caffe::mode() == Caffe::CPU;
  slot->filled = std::async(on_demand ? std::launch::deferred : std::launch::async,
                            [this, draws = std::move(draws), host, upload] {
                              std::memcpy(host, draws.data(), draws.size() * sizeof(Draw));
                              ReadRows(draws, host + draws.size() * sizeof(Draw));
                              upload();
                            });
}

void SampleStream::ReadRows(const std::vector<Draw>& draws, char* out) const {
  for (size_t first = 0, end; first < draws.size(); first = end) {
    end = first + 1;
    while (end < draws.size() && draws[end].stored_row == draws[end - 1].stored_row + 1) ++end;
    source_.table->ReadRows(draws[first].stored_row, end - first, source_.type,
                            out + first * source_.row_bytes);
  }
}

}  // namespace caffe
