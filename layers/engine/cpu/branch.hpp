// The forward pass of half a transformer's block, a few samples at a time so that it stays in
// cache:
//
//   out = residual + second(attention or GELU(first(normalised(in))))
#pragma once

#include <tuple>

#include "engine/cpu/panel_product.hpp"

namespace caffe {

class Branch {
 public:
  struct Shape {
    NetParameter::Precision precision;
    int tokens, width;
    int inner;  // The channels that the second product reads.
    int heads;  // Of attention, or else 0.
    Gelu gelu;

    auto tied() const { return std::tie(precision, tokens, width, inner, heads, gelu); }
  };
  // As InnerProduct keeps them. The bias may be null.
  struct Linear {
    const float *weights, *bias;
  };

  static bool Covers(const Shape& shape);
  Branch(const Shape& shape, Linear first, Linear second);

  // In fp32, the weights of the first product or the second, as they were given.
  void Unpack(bool first, float* weights) const;
  // The output may be the input, or the residual.
  void Forward(int samples, const TokenNorm& norm, const float* in, const float* residual,
               float* out) const;

  const Shape shape;

 private:
  struct Call;
  struct Group;
  void Run(const Call& call, const Group& group) const;
  void Attend(const float* head, Operand out, float* scratch) const;
  size_t attention_floats() const;

  const int head_size_;
  std::vector<int> by_head_;  // With attention, the order of the first product's columns.
  PanelProduct first_, second_;
  Buffer packed_{Caffe::CPU};
};

}  // namespace caffe
