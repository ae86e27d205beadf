#include "base/cpu.h"

#include <string.h>

const char *lt_isa_name(lt_isa isa) {
  static const char *const names[LT_ISA_COUNT] = {"portable", "avx2", "avx512", "neon"};
  return names[isa];
}

bool lt_isa_supported(lt_isa isa) {
  switch (isa) {
#if defined(__x86_64__)
  case LT_ISA_AVX2: return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  case LT_ISA_AVX512:
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#elif defined(__aarch64__)
  case LT_ISA_NEON: return true;
#endif
  default: return isa == LT_ISA_PORTABLE;
  }
}

static lt_cpu describe(lt_isa isa) {
  lt_cpu cpu = {.isa = isa};
#if defined(__x86_64__)
  cpu.int8_dot = isa == LT_ISA_AVX512 && __builtin_cpu_supports("avx512vnni");
  cpu.bfloat16_dot = isa == LT_ISA_AVX512 && __builtin_cpu_supports("avx512bf16");
  cpu.amd = __builtin_cpu_is("amd");
#else
  cpu.int8_dot = isa == LT_ISA_NEON && lt_os_has_arm_dot_product();
#endif
  return cpu;
}

lt_status lt_cpu_detect(lt_cpu *cpu, const char *forced, lt_error *error) {
  if (forced && !*forced) forced = NULL;
  for (int isa = LT_ISA_COUNT - 1; isa >= 0; isa--) {
    if (forced ? strcmp(forced, lt_isa_name(isa)) != 0 : !lt_isa_supported(isa)) continue;
    if (!lt_isa_supported(isa))
      return lt_fail(error, LT_INVALID, "LUNATENSOR_ISA is '%s', which this processor cannot run", forced);
    *cpu = describe(isa);
    return LT_OK;
  }
  return lt_fail(error, LT_INVALID, "LUNATENSOR_ISA is '%s', but must be avx512, avx2, neon or portable",
                 forced);
}
