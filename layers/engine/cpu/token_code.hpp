// The vector loops over a transformer's tokens, where a row is one token's channels. token_code.cpp
// is compiled once for each instruction set, so it may include only plain data and HOST_DEVICE
// functions. Rows are dense unless they have a pitch, and their widths are multiples of
// kChannelStep.
#pragma once

#include "engine/cpu/vector_code.hpp"

namespace caffe {

// Rows that a product will read: floats, or bf16 if they are narrow.
struct Operand {
  void* values;
  int pitch;
  bool narrow;

  Operand At(size_t row, int column = 0) const {
    return {static_cast<char*>(values) + (row * pitch + column) * (narrow ? 2 : 4), pitch, narrow};
  }
};

struct TokenNorm {
  const float *gain, *shift;  // Or both null.
  float epsilon;
};

// A row's bytes stand for least + step * byte.
struct Quantum {
  float least, step;
};

enum class Gelu { kNone, kExact, kQuick };

//   out = gelu(products + bias) + residual
// With quanta the products are integers, and stand for
//   (products * the row's step + the row's least * sums) * steps
struct Epilogue {
  int rows, columns;
  const void* products;
  int pitch;
  Operand out;                  // May be the products, or the residual.
  const float* bias = nullptr;  // Or null.
  Gelu gelu = Gelu::kNone;
  const float* residual = nullptr;  // Or null. It has the output's pitch.
  const Quantum* quanta = nullptr;
  const float *sums = nullptr, *steps = nullptr;
};

struct TokenCode {
  void (*normalise)(const TokenNorm&, int rows, int width, const float* in, Operand out);
  // From bf16, to bytes that span each row's range, zero included.
  void (*quantise)(int rows, int width, const void* in, uint8_t* out, Quantum* quanta);
  void (*finish)(const Epilogue&);
  // The softmax of `scale` times each row's first `count` scores. The rest of a row is spoilt.
  void (*soften)(int rows, int count, int pitch, float scale, float* scores);
};

// In the best instruction set that this CPU has.
const TokenCode& TokenLoops();

}  // namespace caffe
