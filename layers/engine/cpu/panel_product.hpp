// A block of rows times a matrix that is packed in panels of columns, in any precision, by oneDNN.
//
// Each product runs on the calling thread and has one fixed shape, so a row's result depends on
// neither the batch nor the number of threads.
#pragma once

#include <memory>
#include <vector>

#include "caffe/proto/caffe.pb.h"
#include "engine/cpu/tiling.hpp"
#include "engine/cpu/token_code.hpp"

namespace caffe {

class PanelProduct {
 public:
  struct Shape {
    NetParameter::Precision precision;
    int rows, depth, columns;
    int width;  // Of a panel. The last may be narrower.
  };
  // Of the panels that suit that depth.
  static int UsualWidth(NetParameter::Precision precision, int depth);

  explicit PanelProduct(const Shape& shape);
  ~PanelProduct();

  int panels() const { return CeilDivide(shape.columns, shape.width); }
  Range ColumnsOf(int panel) const { return Piece(shape.columns, shape.width, panel); }
  size_t packed_floats() const { return panels() * panel_floats_; }
  // What Multiply needs on each thread.
  size_t scratch_floats() const;

  // The value at depth k of column c is values[k * depth_step + order[c] * column_step]. Without an
  // order, columns keep theirs. The bias may be null.
  struct Right {
    const float* values;
    size_t depth_step, column_step;
    const float* bias = nullptr;
    const int* order = nullptr;
  };
  // On every thread. `memory` holds packed_floats(), and must last.
  void Pack(const Right& right, float* memory);
  // In fp32, gives back the values of a Right whose depth_step was 1.
  void Unpack(const int* order, float* values) const;

  // `left` is dense: floats, bf16, or bytes with their quanta. The products are left at the start
  // of `scratch`. The result writes them, with the bias, to wherever its `out` is set.
  Epilogue Multiply(const void* left, const Quantum* quanta, int panel, float* scratch) const;

  const Shape shape;

 private:
  struct Library;
  void Quantise(int column, const float* weights, int8_t* bytes);

  const std::unique_ptr<Library> library_;
  const size_t panel_floats_;
  float* packed_ = nullptr;
  std::vector<float> bias_, sums_, steps_;  // By column.
};

}  // namespace caffe
