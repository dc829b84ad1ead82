#include "codegen/llvm/builder.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"

namespace treadle::codegen::llvm_ir {
namespace {

bool is_vector(Type type) { return LLVMGetTypeKind(type) == LLVMVectorTypeKind; }

int bits_of(Type element) {
  switch (LLVMGetTypeKind(element)) {
    case LLVMHalfTypeKind: return 16;
    case LLVMFloatTypeKind: return 32;
    case LLVMDoubleTypeKind: return 64;
    default: return static_cast<int>(LLVMGetIntTypeWidth(element));
  }
}

}  // namespace

int lanes_of(Value value) {
  Type type = LLVMTypeOf(value);
  return is_vector(type) ? static_cast<int>(LLVMGetVectorSize(type)) : 1;
}

Type element_of(Value value) {
  Type type = LLVMTypeOf(value);
  return is_vector(type) ? LLVMGetElementType(type) : type;
}

Type vector_of(Type element, int lanes) { return lanes == 1 ? element : LLVMVectorType(element, lanes); }

std::vector<int> run_of(int first, int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Builder::Builder(const std::string& name)
    : context_(LLVMContextCreate()),
      module_(LLVMModuleCreateWithNameInContext(name.c_str(), context_)),
      builder_(LLVMCreateBuilderInContext(context_)) {
  LLVMContextSetDiscardValueNames(context_, 1);
}

Builder::~Builder() {
  LLVMDisposeBuilder(builder_);
  LLVMDisposeModule(module_);
  LLVMContextDispose(context_);
}

Value Builder::integer(int64_t value, int bits) const {
  const uint64_t low_bits = ~uint64_t{0} >> static_cast<unsigned>(64 - bits);
  return LLVMConstInt(integer_type(bits), static_cast<uint64_t>(value) & low_bits, 0);
}

Value Builder::integers(const std::vector<int>& values) const {
  std::vector<Value> elements;
  elements.reserve(values.size());
  for (const int value : values) elements.push_back(integer(value));
  return LLVMConstVector(elements.data(), elements.size());
}

Value Builder::begin_function(const std::string& name, std::vector<Type> parameters) {
  Type type = LLVMFunctionType(LLVMVoidTypeInContext(context_), parameters.data(), parameters.size(), 0);
  Value function = LLVMAddFunction(module_, name.c_str(), type);
  add_attribute(function, LLVMAttributeFunctionIndex, "nounwind");
  LLVMPositionBuilderAtEnd(builder_, LLVMAppendBasicBlockInContext(context_, function, ""));
  return function;
}

void Builder::add_attribute(Value function, unsigned position, std::string_view name) {
  const unsigned kind = LLVMGetEnumAttributeKindForName(name.data(), name.size());
  LLVMAddAttributeAtIndex(function, position, LLVMCreateEnumAttribute(context_, kind, 0));
}

void Builder::annotate(Value value, std::string_view kind, const std::vector<Value>& items) {
  std::vector<LLVMMetadataRef> operands(items.size());
  std::ranges::transform(items, operands.begin(), LLVMValueAsMetadata);
  LLVMMetadataRef list = LLVMMDNodeInContext2(context_, operands.data(), operands.size());
  const unsigned id = LLVMGetMDKindIDInContext(context_, kind.data(), kind.size());
  if (LLVMIsAInstruction(value) != nullptr) {
    LLVMSetMetadata(value, id, LLVMMetadataAsValue(context_, list));
  } else {
    LLVMGlobalSetMetadata(value, id, list);
  }
}

Value Builder::text(std::string_view text) const {
  return LLVMMetadataAsValue(context_, LLVMMDStringInContext2(context_, text.data(), text.size()));
}

LLVMBasicBlockRef Builder::new_block() {
  return LLVMAppendBasicBlockInContext(context_, LLVMGetBasicBlockParent(current_block()), "");
}

void Builder::continue_in(LLVMBasicBlockRef block) {
  LLVMMoveBasicBlockAfter(block, current_block());
  LLVMPositionBuilderAtEnd(builder_, block);
}

void Builder::match_lanes(Value& a, Value& b) {
  a = splat(a, lanes_of(b));
  b = splat(b, lanes_of(a));
}

Value Builder::binary(LLVMOpcode opcode, Value a, Value b) {
  match_lanes(a, b);
  return LLVMBuildBinOp(builder_, opcode, a, b, "");
}

Value Builder::with_constant(LLVMOpcode opcode, Value a, int64_t constant) {
  return binary(opcode, a, integer(constant, bits_of(element_of(a))));
}

Value Builder::compare(LLVMIntPredicate predicate, Value a, Value b) {
  match_lanes(a, b);
  return LLVMBuildICmp(builder_, predicate, a, b, "");
}

Value Builder::compare(LLVMRealPredicate predicate, Value a, Value b) {
  match_lanes(a, b);
  return LLVMBuildFCmp(builder_, predicate, a, b, "");
}

Value Builder::select(Value condition, Value then, Value otherwise) {
  then = splat(then, lanes_of(condition));
  match_lanes(then, otherwise);
  return LLVMBuildSelect(builder_, condition, then, otherwise, "");
}

Value Builder::cast(LLVMOpcode opcode, Value value, Type element) {
  return LLVMBuildCast(builder_, opcode, value, vector_of(element, lanes_of(value)), "");
}

Value Builder::reinterpret(Value value, Type element) {
  const int lanes = lanes_of(value) * bits_of(element_of(value)) / bits_of(element);
  return LLVMBuildBitCast(builder_, value, vector_of(element, lanes), "");
}

Value Builder::intrinsic(std::string_view name, std::vector<Type> overloads, std::vector<Value> args) {
  const unsigned id = LLVMLookupIntrinsicID(name.data(), name.size());
  if (id == 0) fail("this LLVM has no intrinsic ", name, "; build Treadle with the LLVM that environment.yml names");
  Value function = LLVMGetIntrinsicDeclaration(module_, id, overloads.data(), overloads.size());
  return LLVMBuildCall2(builder_, LLVMGlobalGetValueType(function), function, args.data(), args.size(), "");
}

Value Builder::assembly(std::string_view text, const std::string& constraints, Type result, std::vector<Value> args) {
  std::vector<Type> parameters;
  for (Value arg : args) parameters.push_back(LLVMTypeOf(arg));
  Type type = LLVMFunctionType(result != nullptr ? result : LLVMVoidTypeInContext(context_), parameters.data(),
                               parameters.size(), 0);
  Value code = LLVMGetInlineAsm(type, text.data(), text.size(), constraints.data(), constraints.size(), 1, 0,
                                LLVMInlineAsmDialectATT, 0);
  return LLVMBuildCall2(builder_, type, code, args.data(), args.size(), "");
}

Value Builder::splat(Value value, int lanes) {
  if (lanes == 1 || lanes_of(value) > 1) return value;
  Value empty = LLVMGetPoison(vector_of(LLVMTypeOf(value), lanes));
  Value first_lane = LLVMConstNull(vector_of(integer_type(32), lanes));
  return LLVMBuildShuffleVector(builder_, with_lane(empty, 0, value), empty, first_lane, "");
}

Value Builder::lane(Value value, int index) {
  return lanes_of(value) == 1 ? value : LLVMBuildExtractElement(builder_, value, integer(index, 64), "");
}

Value Builder::with_lane(Value vector, int index, Value element) {
  return LLVMBuildInsertElement(builder_, vector, element, integer(index, 64), "");
}

Value Builder::shuffle(Value a, Value b, const std::vector<int>& picks) {
  return LLVMBuildShuffleVector(builder_, a, b, integers(picks), "");
}

Value Builder::slice(Value vector, int first, int count) {
  const int lanes = lanes_of(vector);
  if (first == 0 && count == lanes) return vector;
  if (count == 1) return lane(vector, first);
  std::vector<int> picks = run_of(first, count);
  for (int& pick : picks) pick = std::min(pick, lanes);
  return shuffle(vector, LLVMConstNull(LLVMTypeOf(vector)), picks);
}

Value Builder::gather(const std::vector<Value>& scalars) {
  const int lanes = static_cast<int>(scalars.size());
  if (lanes == 1) return scalars[0];
  Value vector = LLVMGetPoison(vector_of(LLVMTypeOf(scalars[0]), lanes));
  for (int i = 0; i < lanes; ++i) vector = with_lane(vector, i, scalars[i]);
  return vector;
}

Value Builder::concatenate(std::vector<Value> parts) {
  const int lanes = lanes_of(parts[0]) * static_cast<int>(parts.size());
  while (parts.size() > 1) {
    if (parts.size() % 2 != 0) parts.push_back(LLVMGetPoison(LLVMTypeOf(parts[0])));
    const std::vector<int> both = run_of(0, 2 * lanes_of(parts[0]));
    for (size_t i = 0; i < parts.size(); i += 2) parts[i / 2] = shuffle(parts[i], parts[i + 1], both);
    parts.resize(parts.size() / 2);
  }
  return slice(parts[0], 0, lanes);
}

Value Builder::advance(Value address, Type element, Value count) {
  return LLVMIsNull(count) != 0 && lanes_of(count) == 1 ? address
                                                        : LLVMBuildGEP2(builder_, element, address, &count, 1, "");
}

Value Builder::load(Type type, Value address, int alignment) {
  Value value = LLVMBuildLoad2(builder_, type, address, "");
  LLVMSetAlignment(value, alignment);
  return value;
}

void Builder::store(Value value, Value address, int alignment) {
  LLVMSetAlignment(LLVMBuildStore(builder_, value, address), alignment);
}

}  // namespace treadle::codegen::llvm_ir
