#include "kernels/linear.h"

#include "kernels/dispatch.h"

const lt_float_kernels *lt_float_kernels_for(const lt_cpu *cpu) {
  return LT_FOR_ISA(cpu->isa, lt_floats_portable, lt_floats_avx2, lt_floats_avx512, lt_floats_neon);
}

const lt_multiplier *lt_multiplier_for(const lt_cpu *cpu, const lt_weight *weight) {
  const lt_float_kernels *floats = lt_float_kernels_for(cpu);
  const lt_integer_kernels *integers =
      LT_FOR_ISA(cpu->isa, lt_integers_portable, lt_integers_avx2, lt_integers_avx512, lt_integers_neon);
  if (weight->layout != LT_PACKED) return &floats->floats;
  if (lt_format_is_integer(weight->format)) return &integers->ways[weight->format][cpu->int8_dot];
  return weight->format == LT_FORMAT_BFLOAT16_DOT && cpu->bfloat16_dot ? &floats->bfloat16_dot
                                                                       : &floats->floats;
}
