// Spares the detector most reads of a thread that computes for long on the same pages.
//
// Within an era no clock changes and no other thread runs. So bytes that were read once without a
// conflict can be read again without one, and whatever races with the second read races with the
// first too. Only the name of the second instruction is lost, and only on a busy page.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "racemem/execution.h"

namespace samerun {

class RepeatedReads {
 public:
  // After so many reads of a page in one era.
  static constexpr std::uint32_t kBusy = 256;

  // Counts the read, and says whether all of its bytes have been added in this era.
  bool Covers(Location location, std::uint64_t size, std::uint64_t era) {
    Page& page = pages_[SlotOf(location)];
    if (page.era != era || page.number != location / kPageSize)
      page = {location / kPageSize, era, 0};
    if (page.reads < kBusy) {
      if (++page.reads == kBusy) (*bitmaps_)[SlotOf(location)] = {};
      return false;
    }
    const std::uint64_t bits = BitsOf(location, size);
    return bits != 0 && (Load(location) & bits) == bits;
  }

  // For the read that Covers was last asked about.
  void Add(Location location, std::uint64_t size) {
    if (pages_[SlotOf(location)].reads < kBusy) return;
    const std::uint64_t bits = Load(location) | BitsOf(location, size);
    std::memcpy(BitmapAt(location), &bits, sizeof bits);
  }

 private:
  static constexpr std::size_t kSlots = 16384;
  static constexpr std::uint64_t kLongestRead = 32;

  struct Page {
    std::uint64_t number = 0;
    std::uint64_t era = 0;
    std::uint32_t reads = 0;
  };
  // A bit for each byte, and room to load 64 bits at the last.
  using Bitmap = std::array<std::uint8_t, kPageSize / 8 + sizeof(std::uint64_t)>;
  using Bitmaps = std::array<Bitmap, kSlots>;

  static std::size_t SlotOf(Location location) { return location / kPageSize % kSlots; }
  // In what Load gives. 0 for a read that is too long to keep.
  static std::uint64_t BitsOf(Location location, std::uint64_t size) {
    return size <= kLongestRead ? ((std::uint64_t{1} << size) - 1) << location % 8 : 0;
  }
  std::uint8_t* BitmapAt(Location location) {
    return &(*bitmaps_)[SlotOf(location)][location % kPageSize / 8];
  }
  std::uint64_t Load(Location location) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, BitmapAt(location), sizeof bits);
    return bits;
  }

  std::vector<Page> pages_{kSlots};
  // Left untouched until a page is busy.
  std::unique_ptr<Bitmaps> bitmaps_ = std::make_unique_for_overwrite<Bitmaps>();
};

}  // namespace samerun
