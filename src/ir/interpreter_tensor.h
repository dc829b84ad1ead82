// A buffer before the per-lane stage: elements found by their indices.
#pragma once

#include <algorithm>

#include "ir/interpreter_program.h"

namespace treadle::ir::interpreter {

// Time passes at each turn of a loop that has locals or is a group loop. 0 means never.
struct Clock {
  struct GroupLoop {
    uint32_t started = 0;
    uint32_t turn_started = 0;
  };
  uint32_t now = 1;
  std::vector<GroupLoop> running;

  // Whether `time` lies in an earlier turn of a running group loop, which a device may run at the same time as this.
  bool in_other_group(uint32_t time) const {
    return std::ranges::any_of(running,
                               [&](GroupLoop loop) { return loop.started <= time && time < loop.turn_started; });
  }
};

class Tensor {
 public:
  Tensor(const Buffer& buffer, Arguments arguments, const Clock& clock);

  // Makes every element unwritten.
  void renew() { born_ = clock_.now; }
  Value read(std::span<const int64_t> indices);
  void write(std::span<const int64_t> indices, const Value& value);

 private:
  struct Cell {
    Stored element;  // of an own buffer
    uint32_t written_at;
    uint32_t read_at;
  };

  bool contains(std::span<const int64_t> indices) const;
  int64_t place_of(std::span<const int64_t> indices) const;
  bool races_with(uint32_t time) const;
  std::string element_name(std::span<const int64_t> indices) const;

  const Buffer& buffer_;
  const Clock& clock_;
  const bool own_;
  const int bits_;
  const std::span<std::byte> bytes_;
  const int64_t places_;
  ZeroedArray<Cell> cells_;  // none for an argument that is only read
  uint32_t born_ = 1;
};

}  // namespace treadle::ir::interpreter
