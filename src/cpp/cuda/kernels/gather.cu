// Reading and writing by index. An index that is out of range touches nothing.
#include "schema/gather.hpp"

#include "core/copy.hpp"
#include "cuda/kernel.hpp"
#include "cuda/kernels/words.hpp"
#include "cuda/launch.hpp"
#include "ops/labels.hpp"
#include "ops/lookup.hpp"
#include "ops/padding.hpp"
#include "schema/classification.hpp"
#include "schema/softmax.hpp"

namespace nbla::cuda {
namespace {

// From an element of the (outer, count, inner) array to its place in the table, or -1 for none.
struct TablePlaces {
  TablePlaces(Gpu& gpu, const Lookup& given)
      : lookup(given), inner(given.inner), count(given.count), bad_row(gpu.fault(Lookup::bad_row)) {}

  NBLA_DEVICE int64_t operator()(int64_t element) const {
    const auto [line, column] = inner.divide(element);
    const auto [matrix, i] = count.divide(line);
    const int64_t row = lookup.index_of(matrix)[lookup.by_element() ? i * lookup.inner + column : i];
    if (lookup.has(row)) return (matrix * lookup.rows + row) * lookup.inner + column;
    if (lookup.strict) report(bad_row, lookup.rows - 1, row);
    return -1;
  }

  Lookup lookup;
  Divisor inner, count;
  Fault bad_row;
};

template <class Word>
struct TakeWords {
  TablePlaces places;
  const Word* table;
  Word* y;

  NBLA_DEVICE void operator()(int64_t i) const {
    const int64_t place = places(i);
    y[i] = place < 0 ? Word{} : table[place];
  }
};

void take(Gpu& gpu, const schema::Take& args, const Call& call) {
  const TablePlaces places(gpu, Lookup(call.in[0].shape, call.in[1], args.strict));
  visit_word(size_of(call.in[0].dtype), [&]<class Word>(Word) {
    for_each(gpu, call.out[0].shape.count(),
             TakeWords<Word>{places, call.in[0].data<Word>(), call.out[0].data<Word>()});
  });
}

template <class Sum>
void put_into(Gpu& gpu, const schema::Put& args, const Call& call, const View& table) {
  call.has(2) ? copy(call.in[2], table) : fill(table, 0);
  const TablePlaces places(gpu, Lookup(table.shape, call.in[1], args.strict));
  const float* const x = call.in[0].data();
  Sum* const y = table.data<Sum>();
  const bool add = args.add;
  for_each(gpu, call.in[0].shape.count(), [=] NBLA_DEVICE(int64_t i) {
    const int64_t place = places(i);
    if (place < 0) return;
    if (add) return atomic_add(y + place, Sum{x[i]});
    y[place] = x[i];
  });
}

void put(Gpu& gpu, const schema::Put& args, const Call& call) {
  if (!args.add || !has_long_sums(call.in[0].shape[1], args.rows))
    return put_into<float>(gpu, args, call, call.out[0]);
  const Tensor sums = gpu.temporary(call.out[0].shape, DType::float64);
  put_into<double>(gpu, args, call, sums);
  copy(sums, call.out[0]);
}

void locate(Gpu& gpu, const schema::Locate& args, const Call& call) {
  const int64_t count = call.out[0].shape.count();
  int64_t* const positions = call.out[0].data<int64_t>();
  const Fault out_of_range = gpu.fault(off_axis);
  const bool strict = args.strict;
  fill(call.out[0], 0);
  for (int64_t axis = 0; axis < args.shape.size(); ++axis) {
    const int64_t size = args.shape[axis], *const given = call.in[0].data<int64_t>() + axis * count;
    for_each(gpu, count, [=] NBLA_DEVICE(int64_t i) {
      if (strict && !is_on_axis(given[i], size)) report(out_of_range, given[i], axis, size);
      positions[i] = position_with(positions[i], given[i], size);
    });
  }
}

void keep_last(Gpu& gpu, const schema::KeepLast& args, const Call& call) {
  const Tensor table = gpu.temporary({args.rows}, DType::int64);
  const int64_t rows = args.rows, *const given = call.in[0].data<int64_t>();
  int64_t *const last = table.data<int64_t>(), *const kept = call.out[0].data<int64_t>();
  fill(table, -1);
  for_each(gpu, call.out[0].shape.count(), [=] NBLA_DEVICE(int64_t i) {
    if (given[i] >= 0 && given[i] < rows) atomic_max(last + given[i], i);
  });
  for_each(gpu, call.out[0].shape.count(), [=] NBLA_DEVICE(int64_t i) {
    kept[i] = given[i] >= 0 && given[i] < rows && last[given[i]] == i ? given[i] : -1;
  });
}

// A sample's class, or a negative number for one to ignore.
struct Labels {
  Labels(Gpu& gpu, const View& target, int64_t class_count)
      : labels(target.data<int64_t>()),
        classes(class_count),
        no_number(gpu.fault(label_is_no_number)),
        too_large(gpu.fault(label_is_too_large)) {}

  NBLA_DEVICE int64_t operator[](int64_t sample) const {
    const int64_t label = labels[sample];
    if (label == INT64_MIN) report(no_number);
    if (label < classes) return label;
    report(too_large, classes, label);
    return -1;
  }

  const int64_t* labels;
  int64_t classes;
  Fault no_number, too_large;
};

void pick_label(Gpu& gpu, const schema::PickLabel& args, const Call& call) {
  const Labels labels(gpu, call.in[1], call.in[0].shape.dim(args.axis));
  const float* const x = call.in[0].data();
  float* const y = call.out[0].data();
  for_each(gpu, call.in[1].shape.count(), [=] NBLA_DEVICE(int64_t sample) {
    const int64_t label = labels[sample];
    y[sample] = label < 0 ? 0 : x[sample * labels.classes + label];
  });
}

void place_at_label(Gpu& gpu, const schema::PlaceAtLabel& args, const Call& call) {
  const Labels labels(gpu, call.in[1], args.classes);
  const float* const x = call.in[0].data();
  float* const y = call.out[0].data();
  fill(call.out[0], 0);
  for_each(gpu, call.in[1].shape.count(), [=] NBLA_DEVICE(int64_t sample) {
    if (const int64_t label = labels[sample]; label >= 0) y[sample * labels.classes + label] = x[sample];
  });
}

void count_pairs(Gpu& gpu, const schema::CountPairs& args, const Call& call) {
  const Labels predictions(gpu, call.in[0], args.classes), labels(gpu, call.in[1], args.classes);
  int32_t* const counts = call.out[0].data<int32_t>();
  fill(call.out[0], 0);
  for_each(gpu, call.in[1].shape.count(), [=] NBLA_DEVICE(int64_t sample) {
    const int64_t label = labels[sample], prediction = predictions[sample];
    if (label >= 0 && prediction >= 0) atomic_add(counts + label * labels.classes + prediction, 1);
  });
}

struct AddElements {
  const float* from;
  float* to;

  NBLA_DEVICE void operator()(Offsets<2> at) const { atomic_add(to + at[1], from[at[0]]); }
};

void fold_borders(Gpu& gpu, const schema::Unextend& args, const Call& call) {
  unextend(args, call.in[0], call.out[0], [&](const View& from, const View& to) {
    for_each_element<2>(gpu, {&from, &to}, AddElements{from.data(), to.data()});
  });
}

}  // namespace

NBLA_DEVICE_KERNEL(Take, take)
NBLA_DEVICE_KERNEL(Put, put)
NBLA_DEVICE_KERNEL(Locate, locate)
NBLA_DEVICE_KERNEL(KeepLast, keep_last)
NBLA_DEVICE_KERNEL(PickLabel, pick_label)
NBLA_DEVICE_KERNEL(PlaceAtLabel, place_at_label)
NBLA_DEVICE_KERNEL(CountPairs, count_pairs)
NBLA_DEVICE_KERNEL(Unextend, fold_borders)

}  // namespace nbla::cuda
