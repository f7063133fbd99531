// How the threads of a chain's kernel load, reduce and store. nvcc compiles this around an interpreter, and
// NVRTC around each chain's own formulas. Both do the same arithmetic in the same order.
//
// The axes are either kept or walked. With a reduction, the reduced axes are walked; without one, all are. A
// thread takes `width` neighbours along the innermost loop at once. A block is `kept_lanes` positions by
// `term_lanes` threads that share their terms, and `parts` blocks share those too. The last of them to finish
// joins their totals, in a fixed order.
#pragma once

#include <cstdint>

#include "cuda/block.cuh"
#include "cuda/kernels/chain_call.hpp"
#include "cuda/real.hpp"

// In a compiled chain all counts are constants. Unrolled, its arrays become registers.
#if defined(__CUDACC_RTC__)
#define NBLA_UNROLL _Pragma("unroll")
#else
#define NBLA_UNROLL
#endif

namespace nbla::cuda {

using Lanes = Real[vector_width];

template <class T>
struct alignas(vector_width * sizeof(T)) Pack {
  T lanes[vector_width];
};

// An element that is a plain uint16_t is a float16.
enum class Bfloat16Bits : uint16_t {};

NBLA_DEVICE inline Real rounded_to_float16(Real x) {
  return hardware::from_float16(hardware::to_float16(x.raw));
}

// A Form has the members that chain_form.hpp describes, and compute(values), which makes the other values
// from the inputs.
template <class Form>
struct ChainWalk {
  ChainCall<Form::most_loops, Form::most_layouts, Form::most_arrays> call;
  Form form;

  using Totals = double[Form::most_outputs][vector_width];
  using BlockTotals = hardware::PerThread<Totals>;

  struct Place {
    int64_t kept;
    int term_lane;
  };

  NBLA_DEVICE_INLINE void operator()(int64_t block) const {
    if (form.reduces) return void(reduce(block));
    hardware::each_thread(call.grid.threads(), [&](int thread) NBLA_INLINE_LAMBDA {
      const int64_t term = block * call.grid.threads() + thread;
      Totals unused;
      if (term < call.grid.terms) take(0, term, unused);
    });
  }

  // True in the one block of each kept block's parts that writes the totals.
  NBLA_DEVICE_INLINE bool reduce(int64_t block) const {
    const ChainGrid& grid = call.grid;
    const Divisor::Result position = grid.kept_blocks.divide(block);
    const int64_t part = position.quotient, kept_block = position.remainder;
    BlockTotals totals;
    for_each_place(kept_block, [&](int thread, Place place) NBLA_INLINE_LAMBDA {
      Totals& own = totals[thread];
      clear(own);
      const int64_t terms = place.kept < grid.kept ? grid.terms : 0, step = grid.parts * grid.term_lanes;
      for (int64_t term = part * grid.term_lanes + place.term_lane; term < terms; term += step)
        take(place.kept, term, own);
      for_each_total(form.width, [&](int k, int, int lane) NBLA_INLINE_LAMBDA {
        if (lane >= total_lanes()) own[k][0] = combine(fold_of(k), own[k][0], own[k][lane]);
      });
    });
    join_lanes(kept_block, totals);
    if (grid.parts > 1 && !join_parts(part, kept_block, totals)) return false;
    for_each_place(kept_block, [&](int thread, Place place) NBLA_INLINE_LAMBDA {
      if (place.term_lane != 0 || place.kept >= grid.kept) return;
      int64_t offsets[Form::most_layouts];
      locate(place.kept, 0, offsets);
      for_each_total(total_lanes(), [&](int k, int, int lane) NBLA_INLINE_LAMBDA {
        float* const data = static_cast<float*>(call.data[form.inputs + k]);
        data[offsets[form.array(form.inputs + k).layout] + lane] =
            static_cast<float>(totals[thread][k][lane]);
      });
    });
    return true;
  }

  // Leaves the block's totals in the first term lane of each position.
  NBLA_DEVICE_INLINE void join_lanes(int64_t kept_block, BlockTotals& totals) const {
    const ChainGrid& grid = call.grid;
    if (grid.term_lanes == 1) return;
    NBLA_SHARED double shared[vector_width][hardware::block_size];
    const int lane_stride = form.terms_are_neighbours ? 1 : grid.kept_lanes;
    NBLA_UNROLL
    for (int k = 0; k < form.outputs; ++k) {
      if (fold_of(k) == Fold::none) continue;
      // The upper half of the lanes that are left hand their totals to the lower half.
      for (int half = grid.term_lanes; half > 0; half /= 2) {
        for_each_place(kept_block, [&](int thread, Place place) NBLA_INLINE_LAMBDA {
          if (place.term_lane >= half) return;
          NBLA_UNROLL
          for (int lane = 0; lane < total_lanes(); ++lane) {
            double& own = totals[thread][k][lane];
            if (half < grid.term_lanes)
              own = combine(fold_of(k), own, shared[lane][thread + half * lane_stride]);
            shared[lane][thread] = own;
          }
        });
      }
    }
  }

  // True in the one block that then has the totals of all parts.
  NBLA_DEVICE_INLINE bool join_parts(int64_t own_part, int64_t kept_block, BlockTotals& totals) const {
    const ChainGrid& grid = call.grid;
    volatile double* const partials = grid.partials;
    const auto index = [&](int total, int64_t part, int64_t kept, int lane) NBLA_INLINE_LAMBDA {
      return ((total * grid.parts + part) * grid.kept + kept) * total_lanes() + lane;
    };
    for_each_place(kept_block, [&](int thread, Place place) NBLA_INLINE_LAMBDA {
      if (place.term_lane != 0 || place.kept >= grid.kept) return;
      for_each_total(total_lanes(), [&](int k, int total, int lane) NBLA_INLINE_LAMBDA {
        partials[index(total, own_part, place.kept, lane)] = totals[thread][k][lane];
      });
    });
    if (!hardware::is_last_to_arrive(grid.arrivals + kept_block, static_cast<uint32_t>(grid.parts)))
      return false;
    for_each_place(kept_block, [&](int thread, Place place) NBLA_INLINE_LAMBDA {
      Totals& own = totals[thread];
      clear(own);
      for (int64_t part = place.term_lane; part < grid.parts && place.kept < grid.kept;
           part += grid.term_lanes) {
        for_each_total(total_lanes(), [&](int k, int total, int lane) NBLA_INLINE_LAMBDA {
          own[k][lane] = combine(fold_of(k), own[k][lane], partials[index(total, part, place.kept, lane)]);
        });
      }
    });
    join_lanes(kept_block, totals);
    return true;
  }

  // All is read before anything is written, so an output may be an input's memory.
  NBLA_DEVICE_INLINE void take(int64_t kept, int64_t term, Totals& totals) const {
    int64_t offsets[Form::most_layouts];
    locate(kept, term, offsets);
    Lanes values[Form::most_values];
    NBLA_UNROLL
    for (int k = 0; k < form.inputs; ++k) {
      const ChainArray array = form.array(k);
      const int64_t offset = offsets[array.layout];
      if (array.is_float16) {
        load<uint16_t>(call.data[k], offset, array.is_spread, values[k]);
      } else if (array.is_bfloat16) {
        load<Bfloat16Bits>(call.data[k], offset, array.is_spread, values[k]);
      } else {
        load<float>(call.data[k], offset, array.is_spread, values[k]);
      }
    }
    form.compute(values);
    NBLA_UNROLL
    for (int k = 0; k < form.outputs; ++k) {
      const ChainArray array = form.array(form.inputs + k);
      void* const data = call.data[form.inputs + k];
      if (array.fold == Fold::none) {
        const int64_t offset = offsets[array.layout];
        if (array.is_float16) {
          store<uint16_t>(values[array.value], data, offset);
        } else if (array.is_bfloat16) {
          store<Bfloat16Bits>(values[array.value], data, offset);
        } else {
          store<float>(values[array.value], data, offset);
        }
        continue;
      }
      NBLA_UNROLL
      for (int lane = 0; lane < form.width; ++lane)
        totals[k][lane] = combine(array.fold, totals[k][lane], values[array.value][lane].raw);
    }
  }

  NBLA_DEVICE_INLINE void locate(int64_t kept, int64_t term, int64_t* offsets) const {
    NBLA_UNROLL
    for (int i = 0; i < form.layouts; ++i) offsets[i] = 0;
    NBLA_UNROLL
    for (int level = 0; level < form.loops; ++level) {
      const bool is_walked = level < form.walked_loops;
      Divisor::Result step{0, is_walked ? term : kept};
      if (level + 1 != form.walked_loops && level + 1 != form.loops)
        step = call.sizes[level].divide(step.remainder);
      (is_walked ? term : kept) = step.quotient;
      NBLA_UNROLL
      for (int i = 0; i < form.layouts; ++i) offsets[i] += step.remainder * call.strides[level][i];
    }
  }

  static NBLA_DEVICE_INLINE float widened(float stored) { return stored; }
  static NBLA_DEVICE_INLINE float widened(uint16_t stored) { return hardware::from_float16(stored); }
  static NBLA_DEVICE_INLINE float widened(Bfloat16Bits stored) {
    return hardware::from_bfloat16(static_cast<uint16_t>(stored));
  }
  static NBLA_DEVICE_INLINE void narrow(Real value, Bfloat16Bits& stored) {
    stored = static_cast<Bfloat16Bits>(hardware::to_bfloat16(value.raw));
  }
  static NBLA_DEVICE_INLINE void narrow(Real value, float& stored) { stored = value.raw; }
  static NBLA_DEVICE_INLINE void narrow(Real value, uint16_t& stored) {
    stored = hardware::to_float16(value.raw);
  }

  template <class Stored>
  NBLA_DEVICE_INLINE void load(void* data, int64_t offset, bool is_spread, Lanes& value) const {
    Stored* const from = static_cast<Stored*>(data) + offset;
    if (form.width == 1 || is_spread) {
      const float only = widened(*from);
      NBLA_UNROLL
      for (int lane = 0; lane < vector_width; ++lane) value[lane] = only;
      return;
    }
    const Pack<Stored> pack = hardware::aligned_at<Pack<Stored>>(from);
    NBLA_UNROLL
    for (int lane = 0; lane < vector_width; ++lane) value[lane] = widened(pack.lanes[lane]);
  }

  template <class Stored>
  NBLA_DEVICE_INLINE void store(const Lanes& value, void* data, int64_t offset) const {
    Stored* const to = static_cast<Stored*>(data) + offset;
    if (form.width == 1) return narrow(value[0], *to);
    Pack<Stored> pack;
    NBLA_UNROLL
    for (int lane = 0; lane < vector_width; ++lane) narrow(value[lane], pack.lanes[lane]);
    hardware::aligned_at<Pack<Stored>>(to) = pack;
  }

  template <class Step>
  NBLA_DEVICE_INLINE void for_each_place(int64_t kept_block, const Step& step) const {
    hardware::each_thread(call.grid.threads(), [&](int thread) NBLA_INLINE_LAMBDA {
      const Divisor::Result at = call.grid.neighbours.divide(thread);
      const int64_t kept_lane = form.terms_are_neighbours ? at.quotient : at.remainder;
      const int64_t term_lane = form.terms_are_neighbours ? at.remainder : at.quotient;
      step(thread, Place{kept_block * call.grid.kept_lanes + kept_lane, static_cast<int>(term_lane)});
    });
  }

  // visit(output, its number among the reduced ones, lane)
  template <class Visit>
  NBLA_DEVICE_INLINE void for_each_total(int lanes, const Visit& visit) const {
    int total = 0;
    NBLA_UNROLL
    for (int k = 0; k < form.outputs; ++k) {
      if (fold_of(k) == Fold::none) continue;
      NBLA_UNROLL
      for (int lane = 0; lane < vector_width; ++lane) {
        if (lane < lanes) visit(k, total, lane);
      }
      ++total;
    }
  }

  NBLA_DEVICE_INLINE Fold fold_of(int output) const { return form.array(form.inputs + output).fold; }
  // How many positions a thread has totals for.
  NBLA_DEVICE_INLINE int total_lanes() const { return form.terms_are_neighbours ? 1 : form.width; }

  NBLA_DEVICE_INLINE void clear(Totals& totals) const {
    for_each_total(form.width, [&](int k, int, int lane) NBLA_INLINE_LAMBDA {
      const Fold fold = fold_of(k);
      const float infinity = hardware::from_float16(0x7c00);
      totals[k][lane] = fold == Fold::max ? -infinity : fold == Fold::min ? infinity : fold == Fold::product;
    });
  }

  static NBLA_DEVICE_INLINE double combine(Fold fold, double a, double b) {
    if (fold == Fold::sum) return a + b;
    if (fold == Fold::product) return a * b;
    return (fold == Fold::max ? max(Real(a), Real(b)) : min(Real(a), Real(b))).raw;
  }
};

// The last block to write its totals runs all of the tail, whose grid has as many threads as the head's.
template <class Head, class Tail>
struct WalkWithTail {
  ChainWalk<Head> head;
  ChainWalk<Tail> tail;

  NBLA_DEVICE_INLINE void operator()(int64_t block) const {
    const ChainGrid& grid = head.call.grid;
    const auto writers = static_cast<uint32_t>(grid.kept_blocks.value());
    if (!head.reduce(block) ||
        !hardware::is_last_to_arrive(grid.arrivals + most_kept_blocks_with_parts, writers))
      return;
    for (int64_t step = 0; step * grid.threads() < tail.call.grid.terms; ++step) tail(step);
  }
};

}  // namespace nbla::cuda
