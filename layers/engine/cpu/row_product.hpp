// A block of rows times a layer's filters, on the calling thread.
#pragma once

#include "engine/cpu/tiling.hpp"

namespace caffe {

// A right operand, depth x columns, in panels of columns that are each contiguous.
class Panels {
 public:
  Panels(const ValueType& type, int depth, int columns)
      : columns(columns),
        width(PanelWidth(columns)),
        count(columns / width),
        words(type.Words(depth)) {}
  size_t size() const { return size_t(words) * columns; }
  float* of(int panel) const { return memory + size_t(panel) * words * width; }

  const int columns, width, count;
  const int words;  // Of the depth.
  float* memory = nullptr;
};

struct Rows {
  const void* values;
  int count, pitch;
};

// Lines that will soon be needed, and are fetched a few at a time between products.
struct Upcoming {
  const char* memory = nullptr;
  size_t bytes = 0;
};

// The number of rows that are best multiplied together.
int BlockRows(const Panels& right);

// Multiplies `left` by some of the panels, and passes the products through `blend`, in which they
// are the rows from `first_row` on. `scratch` holds a panel's products. In bf16, an odd depth is
// followed by a zero.
void MultiplyRows(const ValueType& type, const Rows& left, const Panels& right, Range panels,
                  float* scratch, const RowCode& output_code, const Blend& blend, int first_row,
                  Upcoming upcoming);

}  // namespace caffe
