// Hints to the compiler.
#pragma once

#include <stdint.h>

// Keeps the compiler from moving uses of the values across asynchronous instructions.
template <int Count> __device__ void pin(float (&values)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; i++) asm volatile("" : "+f"(values[i])::"memory");
}

template <int Count> __device__ void pin(uint32_t (&words)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; i++) asm volatile("" : "+r"(words[i])::"memory");
}

// Makes the compiler work out a global address here, and not again in a branch around each use.
template <typename Element> __device__ Element *opaque(Element *pointer) {
  asm volatile("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// Moves a branch's code out of the way. Code that runs once a tile waits mostly for its own fetch.
#define SELDOM(condition) __builtin_expect(condition, 0)
