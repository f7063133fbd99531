#include "io/checksum.hpp"

#include <bit>
#include <cstring>

namespace nbla::io {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read and written as memory is");

constexpr uint64_t prime1 = 0x9e3779b185ebca87, prime2 = 0xc2b2ae3d27d4eb4f, prime3 = 0x165667b19e3779f9,
                   prime4 = 0x85ebca77c2b2ae63, prime5 = 0x27d4eb2f165667c5;

template <class Word>
uint64_t take(std::string_view& bytes) {
  Word word;
  std::memcpy(&word, bytes.data(), sizeof word);
  bytes.remove_prefix(sizeof word);
  return word;
}

uint64_t mix(uint64_t lane, uint64_t word) { return std::rotl(lane + word * prime2, 31) * prime1; }

// Consumes all whole stripes of 32 bytes.
uint64_t hash_stripes(std::string_view& bytes) {
  uint64_t a = prime1 + prime2, b = prime2, c = 0, d = -prime1;
  while (bytes.size() >= 32) {
    a = mix(a, take<uint64_t>(bytes));
    b = mix(b, take<uint64_t>(bytes));
    c = mix(c, take<uint64_t>(bytes));
    d = mix(d, take<uint64_t>(bytes));
  }
  uint64_t hash = std::rotl(a, 1) + std::rotl(b, 7) + std::rotl(c, 12) + std::rotl(d, 18);
  for (const uint64_t lane : {a, b, c, d}) hash = (hash ^ mix(0, lane)) * prime1 + prime4;
  return hash;
}

}  // namespace

uint64_t checksum(std::string_view bytes) {
  const uint64_t size = bytes.size();
  uint64_t hash = size + (size >= 32 ? hash_stripes(bytes) : prime5);
  while (bytes.size() >= 8) hash = std::rotl(hash ^ mix(0, take<uint64_t>(bytes)), 27) * prime1 + prime4;
  if (bytes.size() >= 4) hash = std::rotl(hash ^ take<uint32_t>(bytes) * prime1, 23) * prime2 + prime3;
  while (!bytes.empty()) hash = std::rotl(hash ^ take<uint8_t>(bytes) * prime5, 11) * prime1;
  hash = (hash ^ hash >> 33) * prime2;
  hash = (hash ^ hash >> 29) * prime3;
  return hash ^ hash >> 32;
}

}  // namespace nbla::io
