#include "utils/files/h5.hpp"

#include <hdf5.h>

#include <cstring>
#include <mutex>

#include "utils/files/isolation.hpp"

namespace nbla::utils::h5 {
namespace {

using namespace core;

// A header can declare any size at all. Deflate cannot shrink data by more than about 1030 to 1.
constexpr int64_t max_h5_expansion = 1100;
// HDF5 walks groups by recursion.
constexpr int max_depth = 1000;
// A file in memory needs a name, at which there must be nothing on the disk.
constexpr const char* no_file = "/dev/null/memory";

// The use of HDF5 by one thread, which most builds of it require, with its printing of errors turned off.
class Turn {
 public:
  Turn() {
    H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  }
  ~Turn() { H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_); }

 private:
  static inline std::mutex mutex_;
  std::lock_guard<std::mutex> lock_{mutex_};
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
};

template <class Result>
Result checked(Result result) {
  if (result >= 0) return result;
  const char* cause = "no cause given";
  const auto note = [](unsigned, const H5E_error2_t* error, void* target) {
    if (error->desc) *static_cast<const char**>(target) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, note, &cause);
  NBLA_FAIL("it is damaged or not an HDF5 file ({})", cause);
}

// Owns an identifier of any kind.
class Handle {
 public:
  Handle(hid_t id) : id_(checked(id)) {}
  Handle(Handle&& other) : id_(std::exchange(other.id_, -1)) {}
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }
  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

// The types that h5py uses for NumPy's.
Handle native_type(DType dtype) {
  if (dtype == DType::boolean) {
    Handle type = H5Tenum_create(H5T_NATIVE_INT8);
    for (const int8_t value : {0, 1}) checked(H5Tenum_insert(type, value ? "TRUE" : "FALSE", &value));
    return type;
  }
  if (is_floating(dtype)) {
    Handle type = H5Tcopy(dtype == DType::float64 ? H5T_NATIVE_DOUBLE : H5T_NATIVE_FLOAT);
    if (dtype != DType::float16) return type;
    checked(H5Tset_fields(type, 15, 10, 5, 0, 10));
    checked(H5Tset_size(type, 2));
    checked(H5Tset_ebias(type, 15));
    return type;
  }
  Handle type = H5Tcopy(to_text(dtype).starts_with('u') ? H5T_NATIVE_UINT64 : H5T_NATIVE_INT64);
  checked(H5Tset_size(type, size_of(dtype)));
  return type;
}

// Only types that equal one of those, but for their byte order, are read, so HDF5 has nothing to convert.
std::optional<DType> dtype_of(hid_t stored) {
  const bool is_enum = H5Tget_class(stored) == H5T_ENUM;
  const Handle plain = is_enum ? H5Tget_super(stored) : H5Tcopy(stored);
  const H5T_class_t kind = H5Tget_class(plain);
  if ((kind != H5T_INTEGER && kind != H5T_FLOAT) || H5Tget_size(plain) != H5Tget_size(stored))
    return std::nullopt;
  if (is_enum && H5Tget_size(plain) == 1 && H5Tget_nmembers(stored) == 2) return DType::boolean;
  checked(H5Tset_order(plain, H5Tget_order(H5T_NATIVE_INT)));
  for (int number = 0; number < dtype_count; ++number) {
    if (H5Tequal(plain, native_type(DType(number))) > 0) return DType(number);
  }
  return std::nullopt;
}

bool is_swapped(hid_t stored) { return H5Tget_order(stored) != H5Tget_order(H5T_NATIVE_INT); }

// Takes `bytes` from the start of `source`.
std::string_view take_bytes(std::string_view& source, uint64_t bytes) {
  NBLA_REQUIRE(bytes <= source.size(), "it is cut short or damaged");
  const std::string_view taken = source.substr(0, bytes);
  source.remove_prefix(bytes);
  return taken;
}

Tensor take_values(std::string_view& source, const TensorType& type, bool swapped) {
  const std::string_view bytes = take_bytes(source, type.bytes());
  const Tensor values = Tensor::empty(Layout::dense(type.shape), type.dtype);
  char *const first = values.bytes(), *const end = std::ranges::copy(bytes, first).out;
  if (type.dtype == DType::boolean) std::transform(first, end, first, [](char byte) { return byte != 0; });
  const int64_t size = size_of(type.dtype);
  for (char* element = first; swapped && element != end; element += size)
    std::reverse(element, element + size);
  return values;
}

// Reads from `bytes` without a copy: asked for memory of its own, HDF5 is given the same again.
Handle open_h5(std::string_view bytes) {
  H5FD_file_image_callbacks_t callbacks{
      [](size_t, H5FD_file_image_op_t, void* image) { return image; },
      [](void* target, const void*, size_t, H5FD_file_image_op_t, void*) { return target; },
      [](void*, size_t, H5FD_file_image_op_t, void*) -> void* { return nullptr; },
      [](void*, H5FD_file_image_op_t, void*) { return 0; },
      [](void* image) { return image; },
      [](void*) { return 0; },
      const_cast<char*>(bytes.data())};
  const Handle access = H5Pcreate(H5P_FILE_ACCESS);
  checked(H5Pset_fapl_core(access, 1, false));
  checked(H5Pset_file_image_callbacks(access, &callbacks));
  checked(H5Pset_file_image(access, callbacks.udata, bytes.size()));
  return H5Fopen(no_file, H5F_ACC_RDONLY, access);
}

// In the order of their names.
Names paths_in(hid_t file) {
  struct Found {
    Names paths;
    const char* fault = nullptr;
  } found;
  const auto note = [](hid_t, const char* path, const H5L_info_t* link, void* target) {
    Found& seen = *static_cast<Found*>(target);
    if (link->type != H5L_TYPE_HARD) seen.fault = "is a link, and links are not followed";
    if (std::ranges::count(seen.paths.emplace_back(path), '/') > max_depth)
      seen.fault = "is nested too deeply";
    return seen.fault ? 1 : 0;
  };
  checked(H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, note, &found));
  NBLA_REQUIRE(!found.fault, "'{}' {}", found.paths.back().substr(0, 200), found.fault);
  return std::move(found.paths);
}

TensorType type_of(hid_t dataset, const std::string& path) {
  const Handle creation = H5Dget_create_plist(dataset), space = H5Dget_space(dataset);
  NBLA_REQUIRE(H5Pget_external_count(creation) == 0 && H5Pget_layout(creation) != H5D_VIRTUAL,
               "'{}' keeps its values in another file", path);
  const std::optional<DType> dtype = dtype_of(Handle(H5Dget_type(dataset)));
  NBLA_REQUIRE(dtype && H5Sget_simple_extent_type(space) != H5S_NULL, "'{}' is not an array of real numbers",
               path);
  std::vector<hsize_t> sizes(checked(H5Sget_simple_extent_ndims(space)));
  checked(H5Sget_simple_extent_dims(space, sizes.data(), nullptr));
  const Shape shape(sizes.begin(), sizes.end());
  about("'" + path + "'", [&] { shape.validate(); });
  return {shape, *dtype};
}

std::optional<double> attribute(hid_t owner, const char* name) {
  if (!checked(H5Aexists(owner, name))) return std::nullopt;
  const Handle found = H5Aopen(owner, name, H5P_DEFAULT), stored = H5Aget_type(found);
  const std::optional<DType> dtype = dtype_of(stored);
  NBLA_REQUIRE(dtype && H5Sget_simple_extent_npoints(Handle(H5Aget_space(found))) == 1,
               "the attribute {} is not a number", name);
  char memory[sizeof(double)];
  checked(H5Aread(found, stored, memory));
  std::string_view bytes(memory, sizeof memory);
  return *take_values(bytes, {{}, *dtype}, is_swapped(stored)).as(DType::float64).data<double>();
}

// What HDF5 says of a dataset. After it come the path, the sizes, and the values if they have no offset.
struct Record {
  uint64_t path_length, rank;
  DType dtype;
  bool is_swapped;
  haddr_t offset;  // at which the file has the values in one piece
  std::optional<double> need_grad, index;
};

void append_record(std::string& records, hid_t dataset, const std::string& path, const TensorType& type) {
  const Handle stored = H5Dget_type(dataset);
  const Record record{path.size(),
                      uint64_t(type.shape.ndim()),
                      type.dtype,
                      is_swapped(stored),
                      H5Dget_offset(dataset),
                      attribute(dataset, "need_grad"),
                      attribute(dataset, "index")};
  records.append(reinterpret_cast<const char*>(&record), sizeof record).append(path);
  records.append(reinterpret_cast<const char*>(type.shape.data()), record.rank * sizeof(int64_t));
  if (record.offset != HADDR_UNDEF || type.bytes() == 0) return;
  records.append(type.bytes(), '\0');
  checked(H5Dread(dataset, stored, H5S_ALL, H5S_ALL, H5P_DEFAULT, &records[records.size() - type.bytes()]));
}

std::string list_datasets(std::string_view bytes) {
  const Handle file = open_h5(bytes);
  std::string records;
  int64_t total = 0;
  for (const std::string& path : paths_in(file)) {
    const Handle object = H5Oopen(file, path.c_str(), H5P_DEFAULT);
    if (H5Iget_type(object) != H5I_DATASET) continue;
    const TensorType type = type_of(object, path);
    total += type.bytes();
    NBLA_REQUIRE(total <= max_h5_expansion * std::ssize(bytes),
                 "it declares {} bytes of values, but is only {} bytes long", total, bytes.size());
    append_record(records, object, path, type);
  }
  return records;
}

// HDF5 trusts what it reads, and some damage makes it crash or hang. So a child process consults it.
std::string records_of(std::string_view bytes) {
  NBLA_REQUIRE(!bytes.empty(), "the file is empty");
  const Turn turn;
  auto records = run_isolated([&] { return list_datasets(bytes); }, 10 + bytes.size() / 100'000);
  NBLA_REQUIRE(records, "it is damaged: the HDF5 library crashes or hangs on it");
  return std::move(*records);
}

struct Dataset {
  std::string path;
  Tensor values;
  std::optional<double> need_grad, index;
};

std::vector<Dataset> read_datasets(std::string_view bytes) {
  const std::string records = records_of(bytes);
  std::vector<Dataset> datasets;
  for (std::string_view rest = records; !rest.empty();) {
    Record record;
    std::memcpy(&record, take_bytes(rest, sizeof record).data(), sizeof record);
    const std::string path(take_bytes(rest, record.path_length));
    TensorType type{{}, record.dtype};
    for (uint64_t axis = 0; axis < record.rank; ++axis)
      std::memcpy(&type.shape.emplace_back(), take_bytes(rest, sizeof(int64_t)).data(), sizeof(int64_t));
    std::string_view in_file = bytes.substr(std::min<uint64_t>(record.offset, bytes.size()));
    const Tensor values = take_values(record.offset == HADDR_UNDEF ? rest : in_file, type, record.is_swapped);
    datasets.push_back({path, values, record.need_grad, record.index});
  }
  return datasets;
}

Tensor scalar(DType dtype, double value) { return Tensor::filled({}, dtype, value); }

class Writer {
 public:
  Handle add(const std::string& path, const Tensor& values) const {
    const bool is_valid = !path.empty() && path.find('\0') == path.npos && !path.ends_with('/') &&
                          ("/" + path + "/").find("/./") == path.npos;
    NBLA_REQUIRE(is_valid, "HDF5 cannot hold a parameter named '{}'", path);
    const std::vector<hsize_t> sizes(values.shape.begin(), values.shape.end());
    const Handle space = H5Screate_simple(sizes.size(), sizes.data(), nullptr);
    const Handle type = native_type(values.dtype), links = H5Pcreate(H5P_LINK_CREATE);
    checked(H5Pset_create_intermediate_group(links, true));
    const hid_t created = H5Dcreate2(file_, path.c_str(), type, space, links, H5P_DEFAULT, H5P_DEFAULT);
    NBLA_REQUIRE(created >= 0, "cannot save parameter '{}': its name is that of another, or of a scope",
                 path);
    Handle dataset = created;
    if (values.shape.count())
      checked(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.contiguous().bytes()));
    return dataset;
  }

  Handle group(const std::string& path) const { return H5Gopen2(file_, path.c_str(), H5P_DEFAULT); }

  static void mark(hid_t owner, const char* name, const Tensor& value) {
    const Handle type = native_type(value.dtype), space = H5Screate(H5S_SCALAR);
    checked(H5Awrite(Handle(H5Acreate2(owner, name, type, space, H5P_DEFAULT, H5P_DEFAULT)), type,
                     value.bytes()));
  }

  std::string bytes() const {
    checked(H5Fflush(file_, H5F_SCOPE_LOCAL));
    std::string image(checked(H5Fget_file_image(file_, nullptr, 0)), '\0');
    checked(H5Fget_file_image(file_, image.data(), image.size()));
    return image;
  }

 private:
  static Handle create() {
    const Handle access = H5Pcreate(H5P_FILE_ACCESS);
    checked(H5Pset_fapl_core(access, 1 << 20, false));
    return H5Fcreate(no_file, H5F_ACC_TRUNC, H5P_DEFAULT, access);
  }

  Turn turn_;
  Handle file_ = create();
};

}  // namespace

bool is_h5(std::string_view bytes) { return bytes.starts_with("\x89HDF\r\n\x1a\n"); }

Named<Tensor> read_arrays(std::string_view bytes) {
  Named<Tensor> arrays;
  for (const Dataset& dataset : read_datasets(bytes)) arrays[dataset.path] = dataset.values;
  return arrays;
}

StoredParameters read_parameters(std::string_view bytes) {
  std::vector<Dataset> datasets = read_datasets(bytes);
  // The oldest files have no index, and load in the order of their names.
  std::ranges::stable_sort(datasets, {},
                           [](const Dataset& d) { return convert<int64_t>(d.index.value_or(0)); });
  StoredParameters parameters;
  for (const Dataset& dataset : datasets) {
    NBLA_REQUIRE(dataset.need_grad, "it is not a parameter file: '{}' has no need_grad attribute",
                 dataset.path);
    parameters[dataset.path] = {dataset.values, *dataset.need_grad != 0};
  }
  return parameters;
}

std::string write_parameters(const StoredParameters& parameters) {
  const Writer file;
  int64_t index = 0;
  for (const auto& [name, parameter] : parameters) {
    const Handle dataset = file.add(name, parameter.values);
    file.mark(dataset, "need_grad", scalar(DType::boolean, parameter.need_grad));
    file.mark(dataset, "index", scalar(DType::int64, index++));
  }
  return file.bytes();
}

StoredStates read_states(std::string_view bytes) {
  StoredStates states;
  for (const Dataset& dataset : read_datasets(bytes)) {
    const size_t slash = dataset.path.rfind('/');
    const std::string name = dataset.path.substr(0, slash), key = dataset.path.substr(slash + 1);
    if (!states.find(name)) states[name].t = -1;
    if (key != "t") {
      states[name].arrays[key] = dataset.values;
    } else if (dataset.values.shape.empty()) {
      states[name].t = *dataset.values.as(DType::int64).data<int64_t>();
    }
  }
  for (const auto& [name, state] : states) {
    NBLA_REQUIRE(state.t >= 0 && state.t <= UINT32_MAX,
                 "it is not a file of solver states: '{}' has no step count t", name);
  }
  return states;
}

std::string write_states(const StoredStates& states) {
  const Writer file;
  int64_t index = 0;
  for (const auto& [name, state] : states) {
    file.add(name + "/t", scalar(DType::int64, state.t));
    file.mark(file.group(name), "index", scalar(DType::int64, index++));
    int64_t position = 0;
    for (const auto& [key, values] : state.arrays)
      file.mark(file.add(name + "/" + key, values), "index", scalar(DType::int64, position++));
  }
  return file.bytes();
}

}  // namespace nbla::utils::h5
