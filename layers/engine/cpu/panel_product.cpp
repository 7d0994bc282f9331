#include "engine/cpu/panel_product.hpp"

#include <array>
#include <atomic>
#include <cmath>
#include <dnnl.hpp>

namespace caffe {
namespace {

using dnnl::memory;
using Type = memory::data_type;
using Tag = memory::format_tag;

const dnnl::engine& Processor() {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

dnnl::stream& OwnStream() {
  static thread_local dnnl::stream stream(Processor());
  return stream;
}

memory Wrapped(const memory::desc& form, const void* values) {
  return {form, Processor(), const_cast<void*>(values)};
}

size_t FloatsFor(size_t bytes) {
  constexpr size_t kLine = kChannelStep * sizeof(float);
  return (bytes + kLine - 1) / kLine * kChannelStep;
}

// oneDNN divides its work among the threads that it is told of, even where it cannot get them.
struct OneThread {
  OneThread() { omp_set_num_threads(1); }
  ~OneThread() { omp_set_num_threads(before); }
  const int before = omp_get_max_threads();
};

}  // namespace

struct PanelProduct::Library {
  explicit Library(const Shape& shape) : dims{shape.depth, shape.width} {
    const OneThread one_thread;
    const bool whole = shape.precision == NetParameter::INT8;
    const Type real = shape.precision == NetParameter::BF16 ? Type::bf16 : Type::f32;
    left = {{shape.rows, shape.depth}, whole ? Type::u8 : real, Tag::ab};
    out = {{shape.rows, shape.width}, whole ? Type::s32 : Type::f32, Tag::ab};
    const memory::desc any(dims, whole ? Type::s8 : real, Tag::any);
    dnnl::primitive_attr settings;
    settings.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR < 3
    const dnnl::matmul::primitive_desc plan({left, any, out}, settings, Processor());
#else
    const dnnl::matmul::primitive_desc plan(Processor(), left, any, out, settings);
#endif
    product = dnnl::matmul(plan);
    right = plan.weights_desc();
    scratch = plan.scratchpad_desc();
  }

  // Making oneDNN's arguments takes a few percent of an int8 product, so a thread keeps its last.
  void Run(const std::array<const void*, 4>& memories) const {
    const OneThread one_thread;
    static thread_local uint64_t made_for = 0;
    static thread_local std::array<memory, 4> wrapped;
    if (made_for != number) {
      wrapped = {Wrapped(left, nullptr), Wrapped(right, nullptr), Wrapped(out, nullptr),
                 Wrapped(scratch, nullptr)};
      made_for = number;
    }
    dnnl_exec_arg_t arguments[] = {
        {DNNL_ARG_SRC}, {DNNL_ARG_WEIGHTS}, {DNNL_ARG_DST}, {DNNL_ARG_SCRATCHPAD}};
    for (int i = 0; i < 4; ++i) {
      wrapped[i].set_data_handle(const_cast<void*>(memories[i]));
      arguments[i].memory = wrapped[i].get();
    }
    CHECK_EQ(dnnl_primitive_execute(product.get(), OwnStream().get(), 4, arguments), dnnl_success);
  }

  // Between a panel and its plain form, of depth x width.
  void Reorder(const void* panel, const void* values, Type type, bool packs) const {
    const OneThread one_thread;
    memory packed = Wrapped(right, panel), plain = Wrapped({dims, type, Tag::ab}, values);
    memory &from = packs ? plain : packed, &to = packs ? packed : plain;
    dnnl::reorder(from, to).execute(OwnStream(), from, to);
  }

  static inline std::atomic<uint64_t> count = 0;
  const uint64_t number = ++count;
  const memory::dims dims;
  memory::desc left, right, out, scratch;
  dnnl::matmul product;
};

int PanelProduct::UsualWidth(NetParameter::Precision precision, int depth) {
  return precision == NetParameter::FP32 && depth > 1024 ? 64 : 128;
}

PanelProduct::PanelProduct(const Shape& shape)
    : shape(shape),
      library_(new Library(shape)),
      panel_floats_(FloatsFor(library_->right.get_size())) {}

PanelProduct::~PanelProduct() = default;

size_t PanelProduct::scratch_floats() const {
  return FloatsFor(library_->out.get_size()) + FloatsFor(library_->scratch.get_size());
}

// Without VNNI, the processor adds the products of depths 2i and 2i + 1 in 16 bits, where they
// saturate. They cannot if that pair of weights sums to at most 128, as 255 * 128 < 2^15. That
// costs less than half a bit, and every processor then gets the same integers.
void PanelProduct::Quantise(int column, const float* weights, int8_t* bytes) {
  float most = 1e-30f;
#pragma omp simd reduction(max : most)
  for (int k = 0; k < shape.depth; k += 2) {
    const float a = weights[k], b = weights[k + 1];
    most = std::max(most, std::max(std::abs(a + b), std::max(std::abs(a), std::abs(b))));
  }
  const float scale = 127 / most;  // Rounding a pair adds at most 1.
  int sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int k = 0; k < shape.depth; ++k) sum += bytes[k] = int(weights[k] * scale + 128.5f) - 128;
  sums_[column] = sum, steps_[column] = most / 127;
}

void PanelProduct::Pack(const Right& right, float* packed) {
  packed_ = packed;
  const bool whole = shape.precision == NetParameter::INT8, by_column = right.depth_step == 1;
  CHECK(by_column || (right.column_step == 1 && !right.order && !whole));
  const size_t depth = shape.depth, width = shape.width;
  bias_.resize(right.bias ? shape.columns : 0);
  sums_.resize(shape.columns), steps_.resize(shape.columns);
  const ThreadScratch scratch(kLibrary, 2 * depth * width);
#pragma omp parallel for
  for (int panel = 0; panel < panels(); ++panel) {
    const Range columns = ColumnsOf(panel);
    float *const gathered = scratch.own(), *const turned = gathered + depth * width;
    int8_t* const bytes = reinterpret_cast<int8_t*>(turned);
    if (columns.count < width) std::fill_n(turned, depth * width, 0.f);
    for (int c = 0; c < columns.count; ++c) {
      const int column = columns.first + c, source = right.order ? right.order[column] : column;
      const float* const weights = right.values + source * right.column_step;
      if (right.bias) bias_[column] = right.bias[source];
      if (whole) {
        int8_t* const own = reinterpret_cast<int8_t*>(gathered);
        Quantise(column, weights, own);
        for (size_t k = 0; k < depth; ++k) bytes[k * width + c] = own[k];
      } else if (by_column) {
        std::copy_n(weights, depth, gathered + c * depth);
      }
    }
    if (by_column && !whole)
      Vectors().transpose(columns.count, depth, gathered, depth, turned, width);
    for (size_t k = 0; !by_column && k < depth; ++k) {
      std::copy_n(right.values + k * right.depth_step + columns.first, columns.count,
                  turned + k * width);
    }
    library_->Reorder(packed + panel * panel_floats_, turned, whole ? Type::s8 : Type::f32, true);
  }
}

void PanelProduct::Unpack(const int* order, float* values) const {
  CHECK_EQ(shape.precision, NetParameter::FP32);
  const size_t depth = shape.depth, width = shape.width;
  std::vector<float> plain(depth * width), turned(depth * width);
  for (int panel = 0; panel < panels(); ++panel) {
    library_->Reorder(packed_ + panel * panel_floats_, plain.data(), Type::f32, false);
    Vectors().transpose(depth, width, plain.data(), width, turned.data(), depth);
    for (int c = 0, column = ColumnsOf(panel).first; c < ColumnsOf(panel).count; ++c, ++column) {
      std::copy_n(&turned[c * depth], depth, values + (order ? order[column] : column) * depth);
    }
  }
}

Epilogue PanelProduct::Multiply(const void* left, const Quantum* quanta, int panel,
                                float* scratch) const {
  library_->Run({left, packed_ + panel * panel_floats_, scratch,
                 scratch + FloatsFor(library_->out.get_size())});
  const Range columns = ColumnsOf(panel);
  Epilogue epilogue{shape.rows, columns.count, scratch, shape.width, {scratch, shape.width, false}};
  if (!bias_.empty()) epilogue.bias = &bias_[columns.first];
  if (shape.precision == NetParameter::INT8) {
    epilogue.quanta = quanta, epilogue.sums = &sums_[columns.first],
    epilogue.steps = &steps_[columns.first];
  }
  return epilogue;
}

}  // namespace caffe
