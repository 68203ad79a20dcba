#include "enforce/patch/frame_table.h"

#include <algorithm>
#include <cstring>
#include <string>

namespace samerun {
namespace {

// Pointer encodings (DW_EH_PE_*) and call frame instructions (DW_CFA_*).
constexpr std::uint8_t kOmitted = 0xff;
constexpr std::uint8_t kFormatMask = 0x0f;
constexpr std::uint8_t kBaseMask = 0x70;
constexpr std::uint8_t kPcRelative = 0x10;
constexpr std::uint8_t kTableRelative32 = 0x3b;
constexpr std::uint8_t kAdvanceLoc4 = 0x04;
constexpr std::uint8_t kAdvanceLoc = 0x40;

// Reads zeros once it has failed.
class Cursor {
 public:
  Cursor(const ElfImage& elf, std::uint64_t offset)
      : offset_(offset), rest_(elf.BytesFrom(offset)) {}

  bool ok() const { return ok_; }
  std::uint64_t offset() const { return offset_; }
  std::span<const std::byte> rest() const { return rest_; }

  void Skip(std::uint64_t size) {
    ok_ = ok_ && size <= rest_.size();
    rest_ = rest_.subspan(ok_ ? size : rest_.size());
    offset_ += size;
  }

  template <typename T>
  T Read() {
    T value{};
    if (sizeof value <= rest_.size()) std::memcpy(&value, rest_.data(), sizeof value);
    Skip(sizeof value);
    return value;
  }

  std::uint64_t Leb128() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const std::uint64_t byte = Read<std::uint8_t>();
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) break;
    }
    return value;
  }

  std::uint64_t Pointer(std::uint8_t encoding) {
    if (encoding == kOmitted) return 0;
    const std::uint64_t base = (encoding & kBaseMask) == kPcRelative ? offset_ : 0;
    const std::uint64_t value = Number(encoding & kFormatMask);
    return value == 0 ? 0 : base + value;
  }

 private:
  std::uint64_t Number(int format) {
    enum { kAbsolute, kLeb128, kU16, kU32, kU64, kS16 = 0xa, kS32, kS64 };
    switch (format) {
      case kAbsolute:
      case kU64:
      case kS64:
        return Read<std::uint64_t>();
      case kLeb128:
        return Leb128();
      case kU16:
        return Read<std::uint16_t>();
      case kU32:
        return Read<std::uint32_t>();
      case kS16:
        return Read<std::int16_t>();
      case kS32:
        return Read<std::int32_t>();
      default:
        ok_ = false;
        return 0;
    }
  }

  std::uint64_t offset_;
  std::span<const std::byte> rest_;
  bool ok_ = true;
};

// What a common information entry says about its functions' descriptions.
struct Common {
  bool augmented = false;
  bool signal_frame = false;
  std::uint8_t address_encoding = 0;
  std::uint8_t table_encoding = kOmitted;
};

std::optional<Common> ReadCommon(Cursor cursor) {
  cursor.Skip(sizeof(std::uint32_t));
  if (cursor.Read<std::uint32_t>() != 0) return std::nullopt;
  cursor.Skip(1);  // The version.
  std::string augmentation;
  while (const char letter = cursor.Read<char>()) augmentation += letter;
  for (int i = 0; i < 3; ++i) cursor.Leb128();  // Two alignments and the return address's column.
  Common common;
  for (const char letter : augmentation) {
    if (letter == 'z') {
      common.augmented = true;
      cursor.Leb128();
    } else if (letter == 'P') {
      cursor.Pointer(cursor.Read<std::uint8_t>());
    } else if (letter == 'L') {
      common.table_encoding = cursor.Read<std::uint8_t>();
    } else if (letter == 'R') {
      common.address_encoding = cursor.Read<std::uint8_t>();
    } else if (letter == 'S') {
      common.signal_frame = true;
    } else {
      return std::nullopt;
    }
  }
  return cursor.ok() ? std::optional(common) : std::nullopt;
}

}  // namespace

FrameTable::FrameTable(const ElfImage& elf) : elf_(elf) {
  if (!ReadSearchTable()) BuildSearchTable();
}

bool FrameTable::ReadSearchTable() {
  const auto segments = elf_.segments();
  const auto header = std::ranges::find(segments, Elf64_Word{PT_GNU_EH_FRAME}, &Elf64_Phdr::p_type);
  if (header == segments.end()) return false;
  Cursor cursor(elf_, header->p_vaddr);
  cursor.Skip(1);  // The version.
  const auto frame_encoding = cursor.Read<std::uint8_t>();
  const auto count_encoding = cursor.Read<std::uint8_t>();
  const auto row_encoding = cursor.Read<std::uint8_t>();
  cursor.Pointer(frame_encoding);
  const std::uint64_t count = cursor.Pointer(count_encoding);
  const auto table = cursor.rest();
  if (row_encoding != kTableRelative32 || count == 0 || count > table.size() / sizeof(Row) ||
      reinterpret_cast<std::uintptr_t>(table.data()) % alignof(Row) != 0) {
    return false;
  }
  base_ = header->p_vaddr;
  rows_ = {reinterpret_cast<const Row*>(table.data()), count};
  return true;
}

void FrameTable::BuildSearchTable() {
  const Region section = elf_.Section(".eh_frame");
  base_ = section.start;
  for (Cursor cursor(elf_, base_); cursor.ok() && section.Holds(cursor.offset());) {
    if (const auto function = ReadDescription(cursor.offset())) {
      built_.push_back({static_cast<std::int32_t>(function->start - base_),
                        static_cast<std::int32_t>(cursor.offset() - base_)});
    }
    cursor.Skip(cursor.Read<std::uint32_t>());
  }
  std::ranges::stable_sort(built_, {}, &Row::start);
  rows_ = built_;
}

std::optional<FunctionBounds> FrameTable::ReadDescription(std::uint64_t offset) const {
  Cursor cursor(elf_, offset);
  const auto length = cursor.Read<std::uint32_t>();
  const std::uint64_t body = cursor.offset();
  const auto distance = cursor.Read<std::uint32_t>();
  if (length == 0 || distance == 0) return std::nullopt;
  const auto common = ReadCommon({elf_, body - distance});
  if (!common) return std::nullopt;
  FunctionBounds function;
  function.start = cursor.Pointer(common->address_encoding);
  function.end = function.start + cursor.Pointer(common->address_encoding & kFormatMask);
  // A signal trampoline is described from one byte early, which may be inside an instruction.
  if (common->signal_frame) ++function.start;
  if (common->augmented) {
    const std::uint64_t size = cursor.Leb128();
    function.exception_table = Cursor(cursor).Pointer(common->table_encoding);
    cursor.Skip(size);
  }
  if (cursor.offset() < body + length) {
    const auto first = cursor.Read<std::uint8_t>();
    function.fragment = first > kAdvanceLoc4 && (first & 0xc0) != kAdvanceLoc;
  }
  return cursor.ok() && function.start < function.end ? std::optional(function) : std::nullopt;
}

std::span<const FrameTable::Row>::iterator FrameTable::After(std::uint64_t offset) const {
  return std::ranges::upper_bound(rows_, offset, {},
                                  [this](const Row& row) { return base_ + row.start; });
}

std::optional<FunctionBounds> FrameTable::AtOrBefore(std::uint64_t offset) const {
  for (auto row = After(offset); row != rows_.begin();) {
    --row;
    const auto function = ReadDescription(base_ + row->description);
    if (function && function->start <= offset) return function;
  }
  return std::nullopt;
}

std::optional<std::uint64_t> FrameTable::NextStart(std::uint64_t offset) const {
  const auto row = After(offset);
  return row == rows_.end() ? std::nullopt : std::optional(base_ + row->start);
}

std::optional<std::vector<std::uint64_t>> FrameTable::LandingPads(
    const FunctionBounds& function) const {
  std::vector<std::uint64_t> pads;
  if (function.exception_table == 0) return pads;
  Cursor cursor(elf_, function.exception_table);
  const auto base_encoding = cursor.Read<std::uint8_t>();
  const auto base = base_encoding == kOmitted ? function.start : cursor.Pointer(base_encoding);
  if (cursor.Read<std::uint8_t>() != kOmitted) cursor.Leb128();  // Where the types are.
  const auto encoding = cursor.Read<std::uint8_t>();
  const std::uint64_t size = cursor.Leb128();
  for (const std::uint64_t start = cursor.offset();
       cursor.ok() && cursor.offset() - start < size;) {
    cursor.Pointer(encoding);  // The start and the length of the calls.
    cursor.Pointer(encoding);
    if (const std::uint64_t pad = cursor.Pointer(encoding)) pads.push_back(base + pad);
    cursor.Leb128();  // The action.
  }
  return cursor.ok() ? std::optional(pads) : std::nullopt;
}

}  // namespace samerun
