#include "exec/gradient_watch.hpp"

namespace nbla::exec {

FinalGradients::FinalGradients(const Schedule& backward, const GradientWatch& watch) : watch_(watch) {
  for (int index = 0; index < std::ssize(watch.arrays); ++index) {
    const int number = numbers_.insert(watch.arrays[index]->buffer().get());
    buffers_.resize(numbers_.size());
    buffers_[number].indices.push_back(index);
  }
  if (buffers_.empty()) return;

  int last_opaque = Pattern::none;
  for (int task = 0; task < backward.size(); ++task) {
    const CgFunction& node = backward.node(task);
    if (node.opaque()) last_opaque = task;
    const auto touch = [&](Place place) {
      if (place.slot == Pattern::none) return;
      const int number = numbers_.find(backward.array(place)->buffer().get());
      if (number != PointerIndex::absent) buffers_[number].last_task = task;
    };
    for (int i = 0; i < node.input_count() + node.output_count(); ++i) {
      touch({backward.input(task, i).slot});
      touch({backward.input(task, i).grad_slot, true});
    }
  }
  for (int number = 0; number < std::ssize(buffers_); ++number) {
    // A host's op may run a graph of its own, over parameters that this one does not show.
    if (buffers_[number].last_task == Pattern::none) buffers_[number].last_task = last_opaque;
    by_last_task_.push_back(number);
  }
  std::ranges::sort(by_last_task_, std::greater(), [&](int number) { return buffers_[number].last_task; });
}

bool FinalGradients::is_final_before(const NdArray& array, int task) const {
  const int number = numbers_.find(array.buffer().get());
  return number != PointerIndex::absent && buffers_[number].last_task < task;
}

void FinalGradients::announce(Watched& watched) {
  for (const int index : std::exchange(watched.indices, {})) watch_.on_final(index);
}

void FinalGradients::announce(const NdArray& array) {
  announce(buffers_[numbers_.find(array.buffer().get())]);
}

void FinalGradients::announce_before(int task) {
  for (; !by_last_task_.empty() && buffers_[by_last_task_.back()].last_task < task; by_last_task_.pop_back())
    announce(buffers_[by_last_task_.back()]);
}

}  // namespace nbla::exec
