// Values as tensor cores see them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "device.hpp"

namespace stand_in {

inline float FromBf16(uint16_t bits) { return __builtin_bit_cast(float, uint32_t(bits) << 16); }

inline uint16_t ToBf16(float value) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float ToTf32(float value) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  return std::isnan(value) ? value : __builtin_bit_cast(float, (bits + 0x1000) & ~0x1fffu);
}

// From the device: bf16 as it is, or floats rounded to TF32.
inline std::vector<float> Operand(const void* values, size_t count, bool bf16, size_t alignment) {
  static const char* const override = std::getenv("NVIDIA_TF32_OVERRIDE");
  static const bool exact = override && *override == '0';  // As in NVIDIA's libraries.
  std::vector<float> read(count);
  const auto convert = [&](const auto* first, auto rounded) {
    std::transform(OnDevice(first, count, alignment), OnDevice(first, count) + count, read.begin(),
                   rounded);
  };
  if (bf16) {
    convert(static_cast<const uint16_t*>(values), [](uint16_t x) { return FromBf16(x); });
  } else {
    convert(static_cast<const float*>(values), [](float x) { return exact ? x : ToTf32(x); });
  }
  return read;
}

}  // namespace stand_in
