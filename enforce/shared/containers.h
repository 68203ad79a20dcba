// Containers for shared memory: they never allocate, and all-zero memory is an empty one.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

namespace samerun {

template <typename T>
struct Link {
  T* previous;
  T* next;
};

// A doubly linked list through each element's `kLink`.
template <typename T, Link<T> T::*kLink>
class List {
 public:
  bool empty() const { return front_ == nullptr; }
  std::uint32_t size() const { return size_; }
  T* front() const { return front_; }

  void PushBack(T& item) { InsertBefore(nullptr, item); }

  // A null `next` is the end.
  void InsertBefore(T* next, T& item) {
    T*& previous = next != nullptr ? (next->*kLink).previous : back_;
    item.*kLink = {previous, next};
    (previous != nullptr ? (previous->*kLink).next : front_) = &item;
    previous = &item;
    ++size_;
  }

  void Remove(T& item) {
    const Link<T> link = item.*kLink;
    (link.previous != nullptr ? (link.previous->*kLink).next : front_) = link.next;
    (link.next != nullptr ? (link.next->*kLink).previous : back_) = link.previous;
    --size_;
  }

  // The element that an iterator is on may be removed.
  class Iterator {
   public:
    explicit Iterator(T* item) : item_(item), next_(item ? (item->*kLink).next : nullptr) {}
    T& operator*() const { return *item_; }
    void operator++() { *this = Iterator(next_); }
    bool operator!=(const Iterator& other) const { return item_ != other.item_; }

   private:
    T* item_;
    T* next_;
  };
  Iterator begin() const { return Iterator(front_); }
  Iterator end() const { return Iterator(nullptr); }

 private:
  T* front_;
  T* back_;
  std::uint32_t size_;
};

// Slot 0 is never used, so that 0 can mean "none". A free slot is all zero.
template <typename T, std::uint32_t kCapacity>
class Pool {
 public:
  // Null if the pool is full.
  T* Allocate() {
    if (free_count_ > 0) return &items_[free_[--free_count_]];
    return high_ + 1 < kCapacity ? &items_[++high_] : nullptr;
  }
  void Free(T& item) {
    __builtin_memset(static_cast<void*>(&item), 0, sizeof item);
    free_[free_count_++] = SlotOf(item);
  }

  std::uint32_t SlotOf(const T& item) const { return &item - items_.data(); }
  T& operator[](std::uint32_t slot) { return items_[slot % kCapacity]; }
  const T& operator[](std::uint32_t slot) const { return items_[slot % kCapacity]; }
  // Every slot that was ever used, free ones too.
  std::span<T> touched() { return {&items_[1], std::min(high_, kCapacity - 1)}; }
  std::span<const T> touched() const { return {&items_[1], std::min(high_, kCapacity - 1)}; }

 private:
  std::uint32_t high_;
  std::uint32_t free_count_;
  std::array<T, kCapacity> items_;
  std::array<std::uint32_t, kCapacity> free_;
};

template <typename T, std::uint32_t kCapacity>
class FixedVector {
 public:
  // False if the vector is full.
  bool PushBack(const T& item) {
    if (full()) return false;
    items_[size_++] = item;
    return true;
  }
  void Truncate(std::uint32_t size) { size_ = size; }
  template <typename Predicate>
  void EraseIf(Predicate predicate) {
    size_ = std::remove_if(begin(), end(), predicate) - begin();
  }

  bool empty() const { return size_ == 0; }
  bool full() const { return size_ >= kCapacity; }
  std::uint32_t size() const { return std::min(size_, kCapacity); }
  T& operator[](std::uint32_t index) { return items_[index]; }
  const T& operator[](std::uint32_t index) const { return items_[index]; }
  T* begin() { return items_.data(); }
  T* end() { return begin() + size(); }
  const T* begin() const { return items_.data(); }
  const T* end() const { return begin() + size(); }

 private:
  std::uint32_t size_;
  std::array<T, kCapacity> items_;
};

// A binary heap of elements ordered by `Before(a, b)`. Each keeps its place in `heap_place`,
// which is 0 while it is outside.
template <typename T, std::uint32_t kCapacity>
class Heap {
 public:
  T* top() const { return size_ == 0 ? nullptr : items_[1]; }

  void Push(T& item) { Settle(++size_, item); }
  void Remove(T& item) {
    const std::uint32_t place = item.heap_place;
    T& last = *items_[size_--];
    if (&last != &item) Settle(place, last);
    item.heap_place = 0;
  }
  // Calls `change` on every element, and restores the order.
  template <typename Change>
  void Rekey(Change change) {
    const std::uint32_t count = size_;
    size_ = 0;
    for (std::uint32_t place = 1; place <= count; ++place) {
      change(*items_[place]);
      Push(*items_[place]);
    }
  }

 private:
  void Put(std::uint32_t place, T& item) {
    items_[place] = &item;
    item.heap_place = place;
  }
  void Settle(std::uint32_t place, T& item) {
    for (; place > 1 && Before(item, *items_[place / 2]); place /= 2) {
      Put(place, *items_[place / 2]);
    }
    for (std::uint32_t child = 2 * place; child <= size_; place = child, child *= 2) {
      if (child < size_ && Before(*items_[child + 1], *items_[child])) ++child;
      if (!Before(*items_[child], item)) break;
      Put(place, *items_[child]);
    }
    Put(place, item);
  }

  std::uint32_t size_;
  std::array<T*, kCapacity + 1> items_;
};

}  // namespace samerun
