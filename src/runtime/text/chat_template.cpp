#include "runtime/text/chat_template.h"

#include <algorithm>
#include <array>
#include <optional>

#include "runtime/text/jinja/from_json.h"
#include "runtime/text/jinja/template.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

using jinja::Entries;
using jinja::Entry;
using jinja::Text;
using jinja::Value;

// Templates build special tokens from these, as in '<|' + role + '|>'. It is a list and not any word, because a role
// of "end" or "endoftext" would build one too.
constexpr std::array<std::string_view, 12> kOrdinaryRoles = {"system",    "developer", "user",        "human",
                                                             "assistant", "model",     "bot",         "tool",
                                                             "function",  "ipython",   "observation", "tool_results"};

// None if the key is absent.
Value member(const Value& object, std::string_view key) {
  for (const Entry& entry : object.entries()) {
    if (entry.key.text().view() == key) return entry.value;
  }
  return jinja::None{};
}

void set_member(Entries& entries, std::string_view key, Value value) {
  const auto known = std::ranges::find(entries, key, [](const Entry& entry) { return entry.key.text().view(); });
  if (known == entries.end()) {
    entries.push_back({Text(key), std::move(value)});
  } else {
    known->value = std::move(value);
  }
}

std::string_view describe(const Value& value) {
  if (value.is_none()) return "missing or null";
  if (value.is_text()) return "a string";
  if (value.is_sequence()) return "a list";
  if (value.is_dict()) return "an object";
  return value.kind() == Value::Kind::kBool ? "a boolean" : "a number";
}

[[noreturn]] void refuse(std::string_view path, const Value& found, std::string_view expected) {
  fail("chat request: ", path, " is ", describe(found), ", but must be ", expected);
}

void check_objects(const Value& list, std::string_view path) {
  if (!list.is_sequence()) refuse(path, list, "a list of objects");
  for (size_t i = 0; i < list.items().size(); ++i) {
    if (!list.items()[i].is_dict()) refuse(cat(path, '[', i, ']'), list.items()[i], "an object");
  }
}

// Only the outline is checked: what a message may hold is for each template to say.
void check_message(const Value& message, std::string_view path) {
  const Value role = member(message, "role");
  if (!role.is_text()) refuse(cat(path, ".role"), role, "a string such as \"user\"");
  const Value content = member(message, "content");
  const bool is_chat = role.text().view() == "user" || role.text().view() == "system";
  if (is_chat && !content.is_text() && !content.is_sequence() && !content.is_dict()) {
    refuse(cat(path, ".content"), content, "a string or a list of parts");
  }
  if (const Value calls = member(message, "tool_calls"); !calls.is_none())
    check_objects(calls, cat(path, ".tool_calls"));
}

void check_request(const Value& request) {
  if (!request.is_dict()) refuse("the top level", request, "an object with \"messages\"");
  const Value messages = member(request, "messages");
  check_objects(messages, "messages");
  if (messages.items().empty()) fail("chat request: messages is empty; give at least one message");
  for (size_t i = 0; i < messages.items().size(); ++i) check_message(messages.items()[i], cat("messages[", i, ']'));
  for (const std::string_view key : {"tools", "documents"}) {
    if (const Value list = member(request, key); !list.is_none()) check_objects(list, key);
  }
}

Value trust_ordinary_roles(const Value& messages) {
  jinja::Items trusted;
  for (const Value& message : messages.items()) {
    Entries entries(message.entries().begin(), message.entries().end());
    const Value role = member(message, "role");
    if (std::ranges::find(kOrdinaryRoles, role.text().view()) != kOrdinaryRoles.end()) {
      set_member(entries, "role", Text(role.text().view(), jinja::Origin::kTemplate));
    }
    trusted.push_back(Value::dict(std::move(entries)));
  }
  return Value::sequence(std::move(trusted));
}

Value template_variables(const Value& request, const ChatSettings& settings, bool add_generation_prompt) {
  Entries variables(request.entries().begin(), request.entries().end());
  set_member(variables, "messages", trust_ordinary_roles(member(request, "messages")));
  set_member(variables, "add_generation_prompt", add_generation_prompt);
  // Absent, these are None and not undefined, as in transformers.
  for (const std::string_view key : {"tools", "documents"}) set_member(variables, key, member(request, key));
  for (const auto& [name, spelling] : settings.special_tokens) {
    if (member(request, name).is_none()) set_member(variables, name, Text(spelling));
  }
  return Value::dict(std::move(variables));
}

}  // namespace

struct ChatTemplate::Templates {
  jinja::Template plain;
  std::optional<jinja::Template> with_tools;
};

ChatTemplate::ChatTemplate(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {
  const ChatSettings& settings = tokenizer_.chat();
  if (settings.chat_template.empty()) {
    fail(
        "the model has no chat template; use its chat or instruct variant, or continue plain text with `treadle "
        "generate`");
  }
  Templates templates{jinja::Template(settings.chat_template, "chat template")};
  if (!settings.tool_template.empty()) templates.with_tools.emplace(settings.tool_template, "chat template for tools");
  templates_ = std::make_shared<const Templates>(std::move(templates));
}

ChatPrompt ChatTemplate::apply(const Json& request, bool add_generation_prompt) const {
  const Value given = jinja::from_json(request);
  check_request(given);
  const bool uses_tools = templates_->with_tools && !member(given, "tools").is_none();
  const jinja::Template& chosen = uses_tools ? *templates_->with_tools : templates_->plain;
  const Text text = chosen.render(template_variables(given, tokenizer_.chat(), add_generation_prompt));

  std::vector<TextSpan> literal;
  for (const jinja::Span& span : text.request_spans()) literal.push_back({span.begin, span.end});
  return {std::string(text.view()), tokenizer_.encode(text.view(), {.add_special = false, .literal = literal})};
}

}  // namespace treadle::runtime
