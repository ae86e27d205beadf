/* What this processor can run. */
#ifndef LT_BASE_CPU_H
#define LT_BASE_CPU_H

#include "base/status.h"
#include "os/os.h"

#include <stdbool.h>

typedef enum { LT_ISA_PORTABLE, LT_ISA_AVX2, LT_ISA_AVX512, LT_ISA_NEON, LT_ISA_COUNT } lt_isa;

typedef struct {
  lt_isa isa;
  bool int8_dot;     /* AVX-512 VNNI, or NEON's dot product */
  bool bfloat16_dot; /* AVX-512 BF16 */
  bool amd;
} lt_cpu;

/* Takes the widest instruction set, or the one named by `forced`, which may be NULL. */
lt_status lt_cpu_detect(lt_cpu *cpu, const char *forced, lt_error *error);
bool lt_isa_supported(lt_isa isa);
const char *lt_isa_name(lt_isa isa);

#endif
