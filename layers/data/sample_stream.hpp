// Draws batches of the selected rows of an HDF5 file, and reads a few batches ahead.
//
// If the file has a dataset "row", it says where in the table each row is stored. That lets many
// data sets share one store.
#pragma once

#include <array>
#include <functional>
#include <future>
#include <vector>

#include "caffe/proto/caffe.pb.h"
#include "caffe/syncedmem.hpp"
#include "caffe/util/rng.hpp"
#include "data/hdf5_table.hpp"

namespace caffe {

// One sample of a batch.
struct Draw {
  double label, weight;
  int stored_row;
  // FaceData's crop, the step in the face for one pixel along a row of it, and its colours.
  int top, left, mirror;
  float step_x = 1, step_y = 0, gain = 1;
  int grey;
};

class SampleStream {
 public:
  struct Source {
    const Hdf5Table* table;
    hid_t type;
    size_t row_bytes;
    int views;   // Consecutive rows that belong to one sample.
    bool light;  // Reading a batch takes less time than handing it to a thread.
  };
  struct Batch {
    const Draw* draws;  // batch_size
    const void* rows;   // batch_size x row_bytes or, if `in_place`, the whole table
    bool in_place = false;
  };
  // Completes a draw, which starts at its sample's first view.
  using Augment = std::function<void(Draw*, rng_t*)>;

  // Before any indirection by "row".
  static hsize_t RowCount(const std::string& path, const Hdf5Table& table);

  SampleStream(const SampleParameter& param, bool training, const Source& source, Augment augment);
  ~SampleStream();

  // The next batch, in the memory of Caffe's mode. It is valid for work issued before the next
  // call.
  Batch Next();
  // Passes over the first `batches`, to go on where a snapshot was taken.
  void Skip(int batches);
  // `count` evenly spaced order statistics of the selected labels.
  std::vector<double> LabelQuantiles(int count) const;

 private:
  struct Slot {
    std::unique_ptr<SyncedMemory> memory;  // The draws, then the rows.
    std::future<void> filled;
#ifndef CPU_ONLY
    cudaEvent_t consumed = nullptr;
#endif
  };

  std::vector<Draw> DrawBatch();
  void Refill(Slot* slot);
  void ReadRows(const std::vector<Draw>& draws, char* out) const;

  const int batch_size_;
  const bool shuffle_;
  const Source source_;
  const Augment augment_;
  rng_t random_;
  std::vector<double> labels_, weights_;
  std::vector<double> places_, seeds_;  // Either may be empty.
  std::shared_ptr<const void> mapped_;  // A light source's table, where it can be had.
  std::vector<Draw> last_drawn_;
  std::vector<int> selected_;
  size_t position_ = 0;
  std::array<Slot, 4> slots_;
  size_t served_ = 0;
};

}  // namespace caffe
