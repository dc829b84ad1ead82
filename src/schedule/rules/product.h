// What the rules for contractions call the parts of one.
#pragma once

#include "schedule/rules/scheduler.h"

namespace treadle::schedule {

struct Product {
  Name sum;
  Name dots;  // empty unless factored
  Name output;
};

// A block's loops by their part in the product.
struct Roles {
  Names batch;
  Name token;  // empty if there is none
  Name row;
  Name depth;
  Name group;  // of the dots block

  Names tokens() const { return token.empty() ? Names() : Names{token}; }
};

Roles roles_of(const Scheduler& s, const Name& block, bool grouped = false);
int64_t token_count(const Scheduler& s, const Product& product);
// Whether each entry of the batch reads its number of tokens from memory, as an expert does. Then a group takes all
// the tokens of one entry.
bool has_uneven_tokens(const Scheduler& s, const Product& product);
// Whether the length of the sum is a constant.
bool has_fixed_depth(const Scheduler& s, const Product& product);
int64_t batch_size(const Scheduler& s, const Product& product);
int64_t sum_count(const Scheduler& s, const Product& product);
int narrowest_operand_bits(const Scheduler& s, const Name& block);

// Whether the product has several tokens, already in f16, and the target has an instruction that fits it.
bool suits_matrix_instruction(const Scheduler& s, const Product& product);
// Whether it multiplies scaled FP8 numbers, which factor() can leave to a matrix instruction.
bool multiplies_fp8(const Scheduler& s, const Product& product);
// Where the products have too few tiles for the device, makes them partial sums, which their old outputs then add.
void split_along_depth(Scheduler& s, std::span<Product> products);
// Those of one launch.
void schedule_on_matrix_cores(Scheduler& s, std::span<const Product> products);

}  // namespace treadle::schedule
