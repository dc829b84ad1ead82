// Where each buffer lives, and how it is loaded and stored.
//
//   global    The argument's address, seen as an array of whatever width an access has.
//   shared    An array of vectors as wide as the buffer's widest access. A narrower access goes to single
//             components, so that it cannot race with one to their neighbours. A tile counts as 16 bytes wide.
//   register  A variable for each element if all indices are constants, which optimize() turns into SSA values;
//             otherwise an array.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "codegen/spirv/types.h"
#include "ir/kernel.h"
#include "target/target.h"

namespace treadle::codegen::spirv {

// The values of one access; those past its width are 0.
using Elements = std::array<Id, 4>;

class Memory {
 public:
  using Evaluate = std::function<Id(const ir::Expr&)>;

  // Indices come as expressions, so that the simplifier can rescale them; `evaluate` emits the result.
  Memory(const ir::Kernel& kernel, const target::Target& target, Builder& builder, Types& types,
         std::vector<Id> addresses, Evaluate evaluate);

  // All `width` elements.
  Elements load(const ir::Node& load);
  void store(const ir::Store& store, std::span<const Id> values);
  // Operand a or b of a cooperative matrix instruction.
  Id load_tile(const ir::Node& tile);

 private:
  struct Place {
    const ir::Buffer* buffer = nullptr;
    int widest_access = 1;  // in words
    bool constant_indices = true;
    const ir::Node* tile = nullptr;  // of a register buffer of tiles: one that it holds
    Id base = 0;                     // a global buffer's address, or the variable of an array
    std::map<Id, Id> views;          // of a global buffer: from a pointer type to the address as that type
    std::map<int64_t, Id> elements;  // of a register buffer with constant indices
  };

  void note_accesses(const ir::Body& body);
  void note_store(const ir::Store& store);
  void note_access(const std::string& buffer, const ir::Expr& index, int width);
  void declare(Place& place, std::span<const Id> addresses);
  Id add_to_address(Id address, uint64_t bytes);

  // What a word of the buffer is to SPIR-V.
  static ir::Type word_type(const Place& place);
  Id element_type(const Place& place);
  // The kTile or kMatrix node that made a tile.
  const ir::Node& origin_of(const ir::Node& tile) const;
  // How many words one instruction moves, for an access of `width`.
  static int words_at_once(const Place& place, int width);
  // Alignment and the like, to follow a load's or store's other operands.
  Words with_access(Words operands, const Place& place, uint32_t bytes) const;

  // To words [index, index + width).
  Id pointer_to(Place& place, const ir::Expr& index, int width);
  Id global_pointer(Place& place, const ir::Expr& index, Id element, uint32_t element_bytes);
  Id shared_pointer(Place& place, const ir::Expr& index, int width);
  Id register_pointer(Place& place, const ir::Expr& index);

  Id reinterpret(Id value, ir::Type from, ir::Type to);
  void store_tile(Place& place, const ir::Store& store, Id tile);
  void store_narrow(Place& place, const ir::Store& store, Id bits);
  void store_in_word(Place& place, const ir::Store& store, Id bits);

  const ir::Kernel& kernel_;
  const target::Target& target_;
  Builder& builder_;
  Types& types_;
  Evaluate evaluate_;
  std::map<std::string, Place> places_;
};

}  // namespace treadle::codegen::spirv
