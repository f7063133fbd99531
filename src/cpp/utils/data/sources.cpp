#include "utils/data/sources.hpp"

#include <filesystem>
#include <map>

#include "core/copy.hpp"
#include "core/host.hpp"
#include "io/npy.hpp"
#include "utils/data/images.hpp"
#include "utils/data/table.hpp"
#include "utils/files/bytes.hpp"
#include "utils/files/h5.hpp"
#include "utils/files/text.hpp"

namespace nbla::utils {
namespace {

using namespace core;
namespace fs = std::filesystem;

constexpr const char *cache_index = "cache_index.csv", *cache_info = "cache_info.csv";

template <class Read>
auto read_with(const fs::path& path, const Read& read) {
  const std::string bytes = read_file(path);
  return about("cannot load '" + path.string() + "'", [&] { return read(std::string_view(bytes)); });
}

// Element `index` of the first axis.
Tensor element(const Tensor& array, int64_t index) {
  return array.with(array.sliced(0, index, 1)).reshaped(array.shape.slice(1, array.shape.ndim()));
}

// Pixels from 0 to 1, in the precision that Python uses. Other arrays stay as they are.
template <class Real>
Tensor normalized(const Tensor& pixels, DType precision) {
  if (pixels.dtype != DType::uint8 && pixels.dtype != DType::uint16) return pixels;
  const Real scale = 1.0 / (pixels.dtype == DType::uint8 ? UINT8_MAX : UINT16_MAX);
  const Tensor values = pixels.copy(iota(pixels.shape.ndim()), precision);
  for (Real& value : std::span(values.data<Real>(), values.shape.count())) value *= scale;
  return values;
}

bool is_file_name(std::string_view cell) {
  constexpr std::string_view suffixes[] = {".bmp",  ".jpg", ".jpeg", ".png", ".gif",  ".tif", ".tiff",
                                           ".webp", ".csv", ".npy",  ".wav", ".flac", ".ogg", ".mp3"};
  return std::ranges::count(suffixes, suffix_of(cell)) > 0;
}

class CsvSource : public DataSource {
 public:
  CsvSource(const fs::path& path, bool normalize) : path_(path), normalize_(normalize) {
    read_with(path, [&](std::string_view bytes) {
      read_table(bytes);
      group_columns();
    });
    size_ = table_->rows().size();
  }

  Sample sample(int64_t row) override {
    Sample sample;
    for (size_t i = 0; i < groups_.size(); ++i) {
      const Group& group = groups_[i];
      if (group.numbers) {
        sample.push_back(element(group.numbers, row));
        continue;
      }
      std::vector<Tensor> arrays;
      for (const int column : group.columns) arrays.push_back(load(row, column));
      sample.push_back(group.is_vector ? stack(arrays, variables_[i]) : arrays[0]);
    }
    return sample;
  }

 private:
  // The columns of one variable, in the order of their indices.
  struct Group {
    std::vector<int> columns;
    bool is_vector = false;
    Tensor numbers;  // unless the cells name files
  };

  struct FirstImage {
    std::string name;
    int64_t channels;
  };

  fs::path locate(const std::string& name) const {
    const fs::path literal = path_.parent_path() / name,
                   usual = path_.parent_path() / replaced(name, "\\", "/");
    std::error_code ignored;
    return usual != literal && !fs::exists(usual, ignored) && fs::exists(literal, ignored) ? literal : usual;
  }

  void read_table(std::string_view bytes) {
    for (const std::string_view start : {"PK\x03\x04", "\xd0\xcf\x11\xe0", "\x1f\x8b"})
      NBLA_REQUIRE(!bytes.starts_with(start), "it is a workbook or an archive, not text; save it as CSV");
    const Decoded decoded = decode(bytes);
    encoding_ = decoded.encoding;
    table_ = Table::with_header(decoded.text, is_file_name);
  }

  // The variable and the index in a heading such as x__3:label.
  static std::pair<std::string, std::optional<int64_t>> split_heading(std::string_view heading) {
    const std::string_view name = stripped(heading.substr(0, heading.find(':')));
    const size_t mark = name.rfind("__");
    const auto index = mark == name.npos ? std::nullopt : whole_number(name.substr(mark + 2));
    return {std::string(index ? name.substr(0, mark) : name), index};
  }

  void group_columns() {
    const Names& header = table_->header();
    Named<std::map<std::optional<int64_t>, int>> found;
    for (int column = 0; column < std::ssize(header); ++column) {
      const auto is_blank = [&](const Row& row) { return row.cells[column].empty(); };
      if (Table::is_comment(header[column])) continue;
      if (header[column].empty() && std::ranges::all_of(table_->rows(), is_blank)) continue;
      const auto [name, index] = split_heading(header[column]);
      auto& columns = found[name];
      if (!columns.empty() && (!index || columns.contains(index) || !columns.begin()->first)) {
        const int other = columns.contains(index) ? columns[index] : columns.begin()->second;
        NBLA_FAIL("columns {} and {} of the header are both named '{}'", other + 1, column + 1, name);
      }
      columns[index] = column;
    }
    NBLA_REQUIRE(!found.empty(), "every name in the header starts with #, so there is no variable");
    variables_ = found.names();
    for (const auto& [name, columns] : found) {
      Group& group = groups_.emplace_back();
      for (const auto& entry : columns) group.columns.push_back(entry.second);
      group.is_vector = columns.begin()->first.has_value();
      if (!is_file_name(table_->rows()[0].cells[group.columns[0]]))
        group.numbers = table_->numbers(group.columns);
    }
  }

  Tensor load(int64_t row, int column) {
    const std::string& name = table_->rows()[row].cells[column];
    return about(core::format("'{}', {}", path_.string(), table_->place(row, column)), [&] {
      NBLA_REQUIRE(is_file_name(name), "expected the name of an image, .csv or .npy file, got '{}'",
                   name.substr(0, 80));
      const fs::path path = locate(name);
      std::error_code ignored;
      NBLA_REQUIRE(is_ascii(name) || fs::exists(path, ignored),
                   "there is no file '{}'; the table was read as {}{}", path.string(), encoding_,
                   encoding_.starts_with("UTF") ? "" : ", so if the name looks wrong, save it as UTF-8");
      return read_with(path, [&](std::string_view bytes) {
        if (suffix_of(name) == ".csv") return Table::matrix(decode(bytes).text);
        if (suffix_of(name) == ".npy") return io::read_npy(bytes);
        const Tensor pixels = read_image(bytes);
        check_channels(column, name, pixels.shape[0]);
        return normalize_ ? normalized<double>(pixels, DType::float64) : pixels;
      });
    });
  }

  // The images of a column have the same channels.
  void check_channels(int column, const std::string& name, int64_t channels) {
    constexpr const char* kinds[] = {"grey", "grey with transparency", "colour", "colour with transparency"};
    const FirstImage& first = first_images_.try_emplace(column, FirstImage{name, channels}).first->second;
    NBLA_REQUIRE(channels == first.channels,
                 "it is {}, but '{}' is {}; convert the images to one kind, as nbla "
                 "create_image_classification_dataset does",
                 kinds[channels - 1], first.name, kinds[first.channels - 1]);
  }

  fs::path path_;
  bool normalize_;
  std::string encoding_;
  std::map<int, FirstImage> first_images_;  // by column
  std::optional<Table> table_;
  std::vector<Group> groups_;
};

// Each file holds a run of samples, as one array for each variable: .npy records one after another, or the
// datasets of an .h5.
class CacheSource : public DataSource {
 public:
  CacheSource(const fs::path& folder, bool normalize) : folder_(folder), normalize_(normalize) {
    const bool has_info = fs::exists(folder / cache_info);
    if (has_info) {
      for (const Row& row : read_list(cache_info)) variables_.push_back(row.cells[0]);
    }
    if (has_info || holds_cache(folder)) {
      for (const Row& row : read_list(cache_index)) add_listed(row);
    } else {  // The oldest caches are a folder of .h5 files and nothing else.
      Names names;
      for (const fs::path& path : fs::directory_iterator(folder)) names.push_back(path.filename());
      std::ranges::sort(names);
      for (const std::string& name : names) {
        if (name.ends_with(".h5")) add(name, read(name)[0].shape[0]);
      }
    }
    NBLA_REQUIRE(size_ > 0, "'{}' holds no cache: no samples are listed in {}", folder.string(), cache_index);
    sample(0);
  }

  Sample sample(int64_t index) override {
    const File& file = std::ranges::upper_bound(files_, index, {}, &File::start)[-1];
    if (open_ != &file) {
      Sample arrays = read(file.name);
      for (const Tensor& array : arrays) {
        NBLA_REQUIRE(array.shape[0] == file.count,
                     "{} promises {} samples, but '{}' has an array of shape {}", cache_index, file.count,
                     (folder_ / file.name).string(), array.shape);
      }
      arrays_ = std::move(arrays);
      open_ = &file;
    }
    Sample sample;
    for (const Tensor& array : arrays_) {
      const Tensor values = element(array, index - file.start);
      sample.push_back(normalize_ ? normalized<float>(values, DType::float32) : values);
    }
    return sample;
  }

  // The samples of a file stay together, so that it is read only once.
  Order shuffled(NumpyRandom& random) const override {
    Order order;
    for (const int64_t file : random.permutation(files_.size())) {
      for (const int64_t index : random.permutation(files_[file].count))
        order.push_back(files_[file].start + index);
    }
    return order;
  }

 private:
  struct File {
    std::string name;
    int64_t start, count;
  };

  std::vector<Row> read_list(const char* name) const {
    return read_with(folder_ / name,
                     [](std::string_view bytes) { return comma_separated(decode(bytes).text); });
  }

  void add_listed(const Row& row) {
    const std::optional<int64_t> count = row.cells.size() == 2 ? whole_number(row.cells[1]) : std::nullopt;
    NBLA_REQUIRE(count, "cannot load '{}': expected a file name and a count on line {}",
                 (folder_ / cache_index).string(), row.line);
    add(row.cells[0].substr(row.cells[0].find_last_of("/\\") + 1), *count);
  }

  void add(const std::string& name, int64_t count) {
    files_.push_back({name, size_, count});
    size_ += count;
  }

  Sample read(const std::string& name) {
    return read_with(folder_ / name, [&](std::string_view bytes) {
      const bool is_h5 = name.ends_with(".h5");
      const Named<Tensor> datasets = is_h5 ? h5::read_arrays(bytes) : Named<Tensor>();
      if (variables_.empty()) variables_ = datasets.names();
      NBLA_REQUIRE(!variables_.empty(), "it holds no arrays, or {} does not name them", cache_info);
      Sample arrays;
      for (const std::string& variable : variables_) {
        arrays.push_back(is_h5 ? datasets.at(variable, "array") : io::read_npy(bytes));
        NBLA_REQUIRE(arrays.back().shape.ndim() > 0, "'{}' has no axis of samples", variable);
      }
      return arrays;
    });
  }

  fs::path folder_;
  bool normalize_;
  std::vector<File> files_;
  const File* open_ = nullptr;
  Sample arrays_;
};

}  // namespace

std::unique_ptr<DataSource> DataSource::open(const std::string& uri, bool normalize) {
  NBLA_REQUIRE(uri.find("://") == uri.npos,
               "only Python reads over the network; copy {} to this machine first", uri);
  if (fs::is_directory(uri)) return std::make_unique<CacheSource>(uri, normalize);
  return std::make_unique<CsvSource>(uri, normalize);
}

bool DataSource::holds_cache(const std::string& folder) { return fs::exists(fs::path(folder) / cache_index); }

Tensor stack(const std::vector<Tensor>& arrays, const std::string& name) {
  const Tensor& first = arrays[0];
  const bool is_mixed = std::ranges::count(arrays, first.dtype, &Tensor::dtype) < std::ssize(arrays);
  const Tensor stacked = Tensor::empty(Layout::dense(Shape{std::ssize(arrays)} + first.shape),
                                       is_mixed ? DType::float64 : first.dtype);
  for (int64_t index = 0; const Tensor& array : arrays) {
    NBLA_REQUIRE(array.shape == first.shape, "the samples of '{}' must have one shape, got {} and {}", name,
                 first.shape, array.shape);
    copy(array, element(stacked, index++));
  }
  return stacked;
}

}  // namespace nbla::utils
