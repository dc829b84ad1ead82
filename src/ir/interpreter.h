// Runs a kernel of any stage. It is the oracle for every primitive and pass, so it refuses whatever a device might
// get wrong, even where running in order would happen to give the right result.
//
// An unspecified value is *poison*: what nothing wrote and, before the per-lane stage, what lies outside a shape.
// Poison passes through operations and the kernel's own buffers. It stops where it cannot matter: on the side that
// a select does not take, beside `false &`, or in bits that are masked or shifted away. It is an error when it
// reaches an argument, a guard, an extent or the index of a store.
//
//   algorithm, scheduled  Every loop runs in order. Two turns of a group loop must not write one global element,
//                         nor may one read what another writes.
//   per-lane              A group's threads run in lock step, as do a vector loop's lanes. Every access must be in
//                         bounds, even on the side that a select does not take. Between two barriers, threads may
//                         share a byte of shared memory only to read it, or only to write one value. Global memory
//                         is alike, but a racing read is poison and no error: a clamped index makes harmless ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ir/kernel.h"

namespace treadle::ir {

// Verifies the kernel and runs it. An argument needs to hold only the bytes that the kernel touches. Types narrower
// than a byte fill it from the low bits up. `scalars` has a value for each of Kernel::scalars.
void interpret(const Kernel& kernel, std::span<const std::span<std::byte>> arguments, std::span<const int32_t> scalars);

}  // namespace treadle::ir
