#include "schedule/site.h"

#include <algorithm>

#include "ir/linear.h"
#include "support/error.h"

namespace treadle::schedule {
namespace {

using ir::Expr;

bool search(ir::Body& body, const std::function<bool(const ir::Statement&)>& matches, Site& site) {
  for (size_t i = 0; i < body.size(); ++i) {
    if (matches(body[i])) {
      site.body = &body;
      site.index = i;
      return true;
    }
    if (auto* loop = body[i].as<ir::Loop>()) {
      site.nest.push_back(loop);
      if (search(loop->body, matches, site)) return true;
      site.nest.pop_back();
    }
  }
  return false;
}

}  // namespace

void Site::insert_before(ir::Statement statement) {
  body->insert(body->begin() + static_cast<ptrdiff_t>(index++), std::move(statement));
}

void Site::insert_after(ir::Statement statement) const {
  body->insert(body->begin() + static_cast<ptrdiff_t>(index + 1), std::move(statement));
}

void Site::erase() const { body->erase(body->begin() + static_cast<ptrdiff_t>(index)); }

void Site::declare(ir::Kernel& kernel, ir::Buffer buffer) const {
  for (const ir::Loop* loop : nest) {
    if (loop->kind == ir::LoopKind::kVector) {
      fail("buffer ", buffer.name, " cannot live inside the vector loop ", loop->name(), "; vectorize afterwards");
    }
  }
  if (!nest.empty()) nest.back()->locals.push_back(buffer.name);
  buffer.scope = nest.empty() ? ir::Scope::kGlobal : ir::Scope::kRegister;
  kernel.buffers.push_back(std::move(buffer));
}

Site find_loop(ir::Kernel& kernel, const Name& loop) {
  Site site;
  const auto matches = [&](const ir::Statement& s) { return s.as<ir::Loop>() && s.as<ir::Loop>()->name() == loop; };
  if (!search(kernel.body, matches, site)) fail("kernel ", kernel.name, " has no loop ", loop);
  return site;
}

Site find_block(ir::Kernel& kernel, const Name& block) {
  Site site;
  const auto matches = [&](const ir::Statement& s) { return s.as<ir::Block>() && s.as<ir::Block>()->name == block; };
  if (!search(kernel.body, matches, site)) fail("kernel ", kernel.name, " has no block ", block);
  return site;
}

std::pair<Site, ir::Definition> find_definition(ir::Kernel& kernel, const Name& block, std::string_view primitive) {
  Site site = find_block(kernel, block);
  while (!site.nest.empty() && site.nest.back()->body.size() == 1 && site.nest.back()->locals.empty()) {
    site = find_loop(kernel, site.nest.back()->name());
  }
  auto definition = as_definition(site.statement());
  const bool whole = std::ranges::none_of(site.nest, [&](const ir::Loop* loop) { return loop->reduces == block; });
  if (!definition || !whole) fail(primitive, ": the loops of block ", block, " are already scheduled");
  return {site, std::move(*definition)};
}

void for_each_block(ir::Body& body, const std::function<void(ir::Block&)>& action) {
  for (ir::Statement& statement : body) {
    if (auto* block = statement.as<ir::Block>()) action(*block);
    if (ir::Body* inner = body_of(statement)) for_each_block(*inner, action);
  }
}

std::set<Name> loops_in(const ir::Body& body) {
  std::set<Name> names;
  walk(body, [&](const ir::Statement& statement, const ir::Nest&) {
    if (const auto* loop = statement.as<ir::Loop>()) names.insert(loop->name());
  });
  return names;
}

bool has_independent_turns(const ir::Loop& loop) {
  if (loop.extent->bounds.high <= 1) return true;
  std::set<Name> locals(loop.locals.begin(), loop.locals.end());
  std::vector<const ir::Block*> blocks;
  walk(loop.body, [&](const ir::Statement& statement, const ir::Nest&) {
    if (const auto* inner = statement.as<ir::Loop>()) locals.insert(inner->locals.begin(), inner->locals.end());
    if (const auto* block = statement.as<ir::Block>()) blocks.push_back(block);
  });
  std::vector<Expr> loads;
  for (const ir::Statement& statement : loop.body) {
    for_each_expr(statement, [&](const Expr& expr) { std::ranges::copy(loads_in(expr), std::back_inserter(loads)); });
  }
  for (const ir::Block* block : blocks) {
    for (const ir::Assignment& assignment : block->assignments) {
      if (locals.contains(assignment.buffer)) continue;
      // A definition writes each element from one point only, so an index that follows the loop tells turns apart.
      const auto follows = [&](const Expr& index) { return uses(index, loop.name()); };
      const bool reduced = block->name == loop.reduces;
      if (!reduced && std::ranges::none_of(assignment.indices, follows)) return false;
      for (const Expr& load : loads) {
        if (load->name != assignment.buffer) continue;
        if (reduced || !std::ranges::equal(load->args, assignment.indices, ir::same)) return false;
      }
    }
  }
  return true;
}

void remove_buffer(ir::Kernel& kernel, const Name& buffer) {
  std::erase_if(kernel.buffers, [&](const ir::Buffer& other) { return other.name == buffer; });
  const std::function<void(ir::Body&)> forget = [&](ir::Body& body) {
    for (ir::Statement& statement : body) {
      if (auto* loop = statement.as<ir::Loop>()) {
        std::erase(loop->locals, buffer);
        forget(loop->body);
      }
    }
  };
  forget(kernel.body);
}

FreshNames::FreshNames(const ir::Kernel& kernel) : taken_(loops_in(kernel.body)) {
  for (const ir::Buffer& buffer : kernel.buffers) taken_.insert(buffer.name);
  for (const Expr& scalar : kernel.scalars) taken_.insert(scalar->name);
  walk(kernel.body, [&](const ir::Statement& statement, const ir::Nest&) {
    if (const auto* block = statement.as<ir::Block>()) taken_.insert(block->name);
  });
}

Name FreshNames::operator()(const Name& wanted) {
  Name name = wanted;
  for (int n = 2; !taken_.insert(name).second; ++n) name = cat(wanted, '_', n);
  return name;
}

std::vector<ir::Loop> copy_loops(std::span<const ir::Loop> loops, const Name& block, FreshNames& fresh,
                                 ir::Bindings& bindings) {
  std::vector<ir::Loop> copies;
  for (const ir::Loop& loop : loops) {
    copies.push_back(ir::make_loop(fresh(cat(block, ".i", bindings.size())), substitute(loop.extent, bindings)));
    bindings[loop.name()] = copies.back().variable;
  }
  return copies;
}

std::vector<int64_t> shape_of(std::span<const ir::Loop> loops) {
  std::vector<int64_t> shape;
  for (const ir::Loop& loop : loops) shape.push_back(std::max<int64_t>(loop.extent->bounds.high, 1));
  return shape;
}

}  // namespace treadle::schedule
