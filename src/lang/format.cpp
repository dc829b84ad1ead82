#include <algorithm>

#include "ir/rewrite.h"
#include "lang/inside.h"

namespace treadle::lang {
namespace {

constexpr int64_t kLargestBlock = 4096;

ir::Type field_type(const Format::Field& field) {
  using enum ir::Type;
  static const std::map<std::string, ir::Type> kTypes = {{"uint1", kU1},      {"uint2", kU2},   {"uint4", kU4},
                                                         {"uint8", kU8},      {"int8", kI8},    {"float16", kF16},
                                                         {"bfloat16", kBF16}, {"float32", kF32}};
  if (kTypes.contains(field.type)) return kTypes.at(field.type);
  std::vector<std::string> names;
  for (const auto& [name, type] : kTypes) names.push_back(name);
  fail("field ", field.name, ": there is no type '", field.type, "'; there are ", join(names));
}

// The caller's functions are traced once, since the compiler calls these later and from other threads.
ops::Field traced(const Format::Field& given, int64_t block, int64_t block_bytes) {
  check_identifier(given.name);
  if (given.group < 1 || block % given.group != 0)
    fail("field ", given.name, ": a group of ", given.group, " does not divide the block of ", block);
  if (!given.bit_offset) fail("field ", given.name, ": its bit_offset is missing");
  const Formula place = [&](std::span<const Expr> i) { return given.bit_offset(i[0]); };
  const ir::Expr offset = call_formula(given.name, place, std::vector{ir::variable("value", {0, block})}, new_scope());
  if (offset->type != ir::Type::kI32) fail("field ", given.name, ": its bit_offset is no integer");
  ops::Field field{given.name, field_type(given), given.group,
                   [offset](const ir::Expr& i) { return substitute(offset, {{"value", i}}); }};
  const int bits = bits_of(field.type);
  for (int64_t i = 0; i < block / field.group; ++i) {
    const int64_t at = as_integer(field.bit_offset(i)).value_or(-1);
    if (at < 0 || at + bits > block_bytes * 8 || at % 8 + std::min(bits, 8) > 8) {
      fail("field ", given.name, ": value ", i, " is at bit ", at, ", where it leaves the block of ", block_bytes,
           " bytes or straddles a byte");
    }
  }
  return field;
}

}  // namespace

Format::Format(const std::string& name) {
  const ops::WeightFormat* known = ops::find_format(name);
  if (known == nullptr) {
    std::vector<std::string> names;
    for (const ops::WeightFormat& format : ops::weight_formats()) names.push_back(format.name);
    fail("there is no weight format '", name, "'; there are ", join(names));
  }
  state_ = std::make_shared<const ops::WeightFormat>(*known);
}

Format::Format(const std::string& name, int64_t block, int64_t block_bytes, const std::vector<Field>& fields,
               const Formula& decode) {
  check_identifier(name);
  if (block < 1 || block > kLargestBlock || block_bytes < 1 || block_bytes > 8 * kLargestBlock || fields.empty())
    fail("format ", name, ": a block needs a field, 1 to ", kLargestBlock, " weights, and 1 to ", 8 * kLargestBlock,
         " bytes");
  ops::WeightFormat format{.name = name, .block = block, .block_bytes = block_bytes};
  std::vector<ir::Expr> blanks;
  for (const Field& field : fields) {
    if (std::ranges::count(fields, field.name, &Field::name) > 1)
      fail("format ", name, ": two fields are named ", field.name);
    format.fields.push_back(traced(field, block, block_bytes));
    blanks.push_back(load("#field", format.fields.back().type, {std::ssize(blanks)}));
  }
  const ir::Expr decoded = converted(call_formula(name, decode, blanks, new_scope()), ir::Type::kF32);
  format.decode = [decoded](std::span<const ir::Expr> values) {
    return rewrite(decoded, [&](const ir::Expr& node) {
      return node->op == ir::Op::kLoad && node->name == "#field" ? values[node->args[0]->integer] : node;
    });
  };
  state_ = std::make_shared<const ops::WeightFormat>(std::move(format));
}

}  // namespace treadle::lang
