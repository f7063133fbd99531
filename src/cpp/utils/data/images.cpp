#include "utils/data/images.hpp"

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "core/error.hpp"

#if defined(NBLA_HAS_PNG) || defined(NBLA_HAS_JPEG)
#include <libexif/exif-data.h>
#endif
#ifdef NBLA_HAS_PNG
#include <png.h>
#endif
#ifdef NBLA_HAS_JPEG
#include <jpeglib.h>
// It needs the header above.
#include <jerror.h>
#endif

namespace nbla::utils {
namespace {

using namespace core;
using namespace std::string_view_literals;

// Both libraries report an error by a long jump, which must pass over no destructor.
class DecoderGuard {
 public:
  template <class Calls>
  void run(const Calls& calls) {
    if (setjmp(way_out_)) NBLA_FAIL("the image is damaged ({})", cause_);
    calls();
  }
  [[noreturn]] void fail(const char* cause) {
    std::snprintf(cause_, sizeof cause_, "%s", cause);
    std::longjmp(way_out_, 1);
  }

 private:
  std::jmp_buf way_out_;
  char cause_[256];
};

struct Pixels {
  Pixels(int64_t height, int64_t width, int64_t channels, DType dtype) {
    constexpr int64_t max_pixels = 178'956'970;  // as in Pillow
    NBLA_REQUIRE(height * width <= max_pixels, "it has {} pixels, and the limit is {}", height * width,
                 max_pixels);
    values = Tensor::empty(Layout::dense({height, width, channels}), dtype);
    for (int64_t row = 0; row < height; ++row)
      rows.push_back(values.data<uint8_t>() + row * width * channels * size_of(dtype));
  }

  // Channels first, and turned as EXIF's orientation says: from 5 on, the stored rows are columns.
  Tensor upright(int orientation) {
    const int64_t pixel_bytes = values.shape[2] * size_of(values.dtype),
                  row_bytes = values.shape[1] * pixel_bytes;
    const bool reverses_columns =
        orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
    const bool reverses_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    for (size_t row = 0; reverses_rows && row < rows.size() / 2; ++row)
      std::swap_ranges(rows[row], rows[row] + row_bytes, rows[rows.size() - 1 - row]);
    for (size_t row = 0; reverses_columns && row < rows.size(); ++row) {
      uint8_t *left = rows[row], *right = left + row_bytes - pixel_bytes;
      for (; left < right; left += pixel_bytes, right -= pixel_bytes)
        std::swap_ranges(left, left + pixel_bytes, right);
    }
    const bool transposes = orientation >= 5 && orientation <= 8;
    return values.with(transposes ? values.transposed({2, 1, 0}) : values.transposed({2, 0, 1}));
  }

  Tensor values;
  std::vector<uint8_t*> rows;
};

#if defined(NBLA_HAS_PNG) || defined(NBLA_HAS_JPEG)
constexpr std::string_view exif_header = "Exif\0\0"sv;

// From a block that begins with that header. 1 is upright.
int orientation_in(std::string_view block) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
      exif_data_new_from_data(reinterpret_cast<const uint8_t*>(block.data()), block.size()), exif_data_unref);
  if (!exif) throw std::bad_alloc();
  const ExifEntry* const entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (!entry || !entry->data) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(exif.get());
  if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) return exif_get_long(entry->data, order);
  return entry->size >= 2 ? exif_get_short(entry->data, order) : 1;
}
#endif

#ifdef NBLA_HAS_PNG
class PngReader {
 public:
  explicit PngReader(std::string_view bytes) : unread_(bytes) {
    const auto fail = [](png_structp png, const char* cause) {
      static_cast<DecoderGuard*>(png_get_error_ptr(png))->fail(cause);
    };
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, &guard_, fail, [](png_structp, const char*) {});
    info_ = png_create_info_struct(png_);
  }
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Tensor read() {
    if (!info_) throw std::bad_alloc();
    png_set_read_fn(png_, &unread_, [](png_structp png, uint8_t* target, size_t count) {
      std::string_view& unread = *static_cast<std::string_view*>(png_get_io_ptr(png));
      if (unread.copy(reinterpret_cast<char*>(target), count) < count) png_error(png, "it is cut short");
      unread.remove_prefix(count);
    });
    guard_.run([&] { read_header(); });
    Pixels pixels(png_get_image_height(png_, info_), png_get_image_width(png_, info_),
                  png_get_channels(png_, info_),
                  png_get_bit_depth(png_, info_) == 16 ? DType::uint16 : DType::uint8);
    guard_.run([&] {
      png_read_image(png_, pixels.rows.data());
      if (unread_.find("eXIf") != unread_.npos) png_read_end(png_, info_);  // It may follow the pixels.
    });
    return pixels.upright(orientation());
  }

 private:
  int orientation() const {
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (!png_get_eXIf_1(png_, info_, &size, &exif)) return 1;
    return orientation_in(std::string(exif_header).append(reinterpret_cast<const char*>(exif), size));
  }

  void read_header() {
    png_read_info(png_, info_);
    const int depth = png_get_bit_depth(png_, info_), colour = png_get_color_type(png_, info_);
    if (colour == PNG_COLOR_TYPE_PALETTE) {
      png_set_palette_to_rgb(png_);
    } else if (depth < 8) {
      png_set_expand_gray_1_2_4_to_8(png_);
    } else if (depth == 16 && colour == PNG_COLOR_TYPE_GRAY) {
      if (std::endian::native == std::endian::little) png_set_swap(png_);
    } else if (depth == 16) {
      png_set_strip_16(png_);
      png_set_gray_to_rgb(png_);
    }
    png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
  }

  std::string_view unread_;
  DecoderGuard guard_;
  png_structp png_;
  png_infop info_;
};
#endif

#ifdef NBLA_HAS_JPEG
class JpegReader {
 public:
  explicit JpegReader(std::string_view bytes) : bytes_(bytes) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = &guard_;
    errors_.error_exit = [](j_common_ptr jpeg) {
      char cause[JMSG_LENGTH_MAX];
      jpeg->err->format_message(jpeg, cause);
      static_cast<DecoderGuard*>(jpeg->client_data)->fail(cause);
    };
    // A file that is cut short is only a warning to the library, which would make up the rest.
    errors_.emit_message = [](j_common_ptr jpeg, int) {
      if (jpeg->err->msg_code == JWRN_JPEG_EOF) jpeg->err->error_exit(jpeg);
    };
  }
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  Tensor read() {
    guard_.run([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_mem_src(&jpeg_, reinterpret_cast<const uint8_t*>(bytes_.data()), bytes_.size());
      jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xffff);
      jpeg_read_header(&jpeg_, TRUE);
    });
    NBLA_REQUIRE(jpeg_.num_components == 1 || jpeg_.num_components == 3,
                 "it is neither grey nor RGB; nbla conv_dataset can decode the data set into a cache");
    Pixels pixels(jpeg_.image_height, jpeg_.image_width, jpeg_.num_components, DType::uint8);
    guard_.run([&] {
      jpeg_start_decompress(&jpeg_);
      while (jpeg_.output_scanline < jpeg_.output_height)
        jpeg_read_scanlines(&jpeg_, &pixels.rows[jpeg_.output_scanline], 1);
    });
    return pixels.upright(orientation());
  }

 private:
  int orientation() const {
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker; marker = marker->next) {
      const std::string_view block(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (block.starts_with(exif_header)) return orientation_in(block);
    }
    return 1;
  }

  std::string_view bytes_;
  DecoderGuard guard_;
  jpeg_error_mgr errors_{};
  jpeg_decompress_struct jpeg_{};
};
#endif

}  // namespace

Tensor read_image([[maybe_unused]] std::string_view bytes) {
#ifdef NBLA_HAS_PNG
  if (bytes.starts_with("\x89PNG")) return PngReader(bytes).read();
#endif
#ifdef NBLA_HAS_JPEG
  if (bytes.starts_with("\xff\xd8")) return JpegReader(bytes).read();
#endif
  NBLA_FAIL(
      "it is not in a format that this build reads; nbla conv_dataset can decode the data set into a cache");
}

}  // namespace nbla::utils
