#include "utils/sections/datasets.hpp"

namespace nbla::utils {
namespace {

// A cache is read if it is there. It is never written, since a file must not choose where to write.
std::string uri_of(const Project& project, const proto::Dataset& dataset) {
  if (!dataset.cache_dir().empty()) {
    const std::string cache = project.locate(dataset.cache_dir());
    if (dataset.uri().empty() || (DataSource::holds_cache(cache) && !dataset.overwrite_cache())) return cache;
  }
  NBLA_REQUIRE(!dataset.uri().empty(), "the dataset '{}' has no uri", dataset.name());
  return project.locate(dataset.uri());
}

}  // namespace

Iterators Datasets::open(const Project& project, const std::string& reader, const Entries<std::string>& names,
                         const std::string& network) {
  Iterators iterators;
  for (const std::string& name : names) {
    const std::string key = reader + "/" + name;
    if (!iterators_.find(key)) {
      const proto::Dataset& dataset = named(project.message().dataset(), name, "dataset");
      const int64_t usual_size = named(project.message().network(), network, "network").batch_size();
      // One seed for all, so that data sets whose rows belong together stay in step.
      auto iterator = std::make_shared<DataIterator>(
          DataSource::open(uri_of(project, dataset), !dataset.no_image_normalization()),
          dataset.batch_size() ? dataset.batch_size() : std::max<int64_t>(usual_size, 1),
          dataset.shuffle() ? std::optional(project.seed()) : std::nullopt);
      iterators_[key] = std::move(iterator);
    }
    iterators.push_back(iterators_[key]);
  }
  return iterators;
}

Named<DataIterator::State> Datasets::state() const {
  Named<DataIterator::State> state;
  for (const auto& [key, iterator] : iterators_) state[key] = iterator->state();
  return state;
}

void Datasets::set_state(const Named<DataIterator::State>& state) {
  for (const auto& [key, iterator] : iterators_) {
    try {
      if (const DataIterator::State* saved = state.find(key)) iterator->set_state(*saved);
    } catch (const Exception& error) {
      NBLA_FAIL(
          "the data of {} changed since the checkpoint ({}); to start a new run from its weights, pass it as "
          "--param without --resume",
          key, error.what());
    }
  }
}

Batch next_batch(const Iterators& iterators, Drawn& drawn) {
  Batch batch;
  for (const auto& iterator : iterators) {
    if (!drawn.contains(iterator.get())) drawn.emplace(iterator.get(), iterator->next());
    batch.update(drawn[iterator.get()]);
  }
  return batch;
}

}  // namespace nbla::utils
