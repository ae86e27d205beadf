/* Each decoder's comment gives its block's fields in order. `half` is a float16, and all is little-endian. */
#include "kernels/gguf.h"

#include "base/half.h"

static float half_at(const uint8_t *bytes) {
  return lt_float16_to_float((uint16_t)(bytes[0] | bytes[1] << 8));
}

static void set_scale(lt_gguf_group *to, float scale, float minimum) {
  to->scales[0] = to->scales[1] = scale;
  to->minimum = minimum;
}

/* 16 bytes: the low nibbles are the first 16 levels, and the high nibbles the rest. */
static void read_nibbles(const uint8_t *restrict bytes, int8_t *restrict levels) {
  for (int i = 0; i < 16; i++) levels[i] = (int8_t)(bytes[i] & 15), levels[i + 16] = (int8_t)(bytes[i] >> 4);
}

/* 4 bytes with each level's fifth bit, and then the nibbles. */
static void read_five_bits(const uint8_t *restrict bytes, int8_t *restrict levels) {
  /* What four bits add to four levels. */
  static const uint8_t fifths[16][4] = {{0, 0, 0, 0},   {16, 0, 0, 0},   {0, 16, 0, 0},   {16, 16, 0, 0},
                                        {0, 0, 16, 0},  {16, 0, 16, 0},  {0, 16, 16, 0},  {16, 16, 16, 0},
                                        {0, 0, 0, 16},  {16, 0, 0, 16},  {0, 16, 0, 16},  {16, 16, 0, 16},
                                        {0, 0, 16, 16}, {16, 0, 16, 16}, {0, 16, 16, 16}, {16, 16, 16, 16}};
  uint8_t high[LT_BLOCK_COLUMNS];
  for (int64_t i = 0; i < 8; i++) memcpy(high + 4 * i, fifths[bytes[i / 2] >> (i % 2 * 4) & 15], 4);
  read_nibbles(bytes + 4, levels);
  for (int i = 0; i < LT_BLOCK_COLUMNS; i++) levels[i] = (int8_t)(levels[i] | high[i]);
}

/* half scale, 32 signed bytes */
static void decode_q8_0(const uint8_t *block, int64_t group, lt_gguf_group *to) {
  (void)group;
  set_scale(to, half_at(block), 0);
  memcpy(to->levels, block + 2, sizeof to->levels);
}

/* half scale, nibbles that stand for 0 at 8 */
static void decode_q4_0(const uint8_t *block, int64_t group, lt_gguf_group *to) {
  (void)group;
  set_scale(to, half_at(block), -8 * half_at(block));
  read_nibbles(block + 2, to->levels);
}

/* half scale, half minimum, nibbles */
static void decode_q4_1(const uint8_t *block, int64_t group, lt_gguf_group *to) {
  (void)group;
  set_scale(to, half_at(block), half_at(block + 2));
  read_nibbles(block + 4, to->levels);
}

/* half scale, five-bit levels that stand for 0 at 16 */
static void decode_q5_0(const uint8_t *block, int64_t group, lt_gguf_group *to) {
  (void)group;
  set_scale(to, half_at(block), -16 * half_at(block));
  read_five_bits(block + 2, to->levels);
}

/* half scale, half minimum, five-bit levels */
static void decode_q5_1(const uint8_t *block, int64_t group, lt_gguf_group *to) {
  (void)group;
  set_scale(to, half_at(block), half_at(block + 2));
  read_five_bits(block + 4, to->levels);
}

/* Q4_K and Q5_K start with two halves, and then 12 bytes that hold each group's multiple of the first (its
   scale) and of the second (its negated minimum), in 6 bits each. The last four groups keep their two high
   bits above those of the first four. */
static void read_k_scale(const uint8_t *block, int64_t group, lt_gguf_group *to) {
  const uint8_t *six = block + 4 + group % 4;
  int scale = group < 4 ? six[0] & 63 : (six[8] & 15) | (six[0] >> 6) << 4;
  int minimum = group < 4 ? six[4] & 63 : six[8] >> 4 | (six[4] >> 6) << 4;
  set_scale(to, half_at(block) * (float)scale, -(half_at(block + 2) * (float)minimum));
}

/* Each two groups share 32 bytes: the first has the low nibbles. */
static void read_k_nibbles(const uint8_t *restrict bytes, int64_t group, int8_t *restrict levels) {
  int shift = (int)(group % 2 * 4);
  for (int i = 0; i < LT_BLOCK_COLUMNS; i++) levels[i] = (int8_t)(bytes[group / 2 * 32 + i] >> shift & 15);
}

/* 16 bytes of scales, 128 of nibbles */
static void decode_q4_k(const uint8_t *block, int64_t group, lt_gguf_group *to) {
  read_k_scale(block, group, to);
  read_k_nibbles(block + 16, group, to->levels);
}

/* 16 bytes of scales, 32 whose bit g is a fifth bit of group g, 128 of nibbles */
static void decode_q5_k(const uint8_t *restrict block, int64_t group, lt_gguf_group *restrict to) {
  read_k_scale(block, group, to);
  read_k_nibbles(block + 48, group, to->levels);
  for (int i = 0; i < LT_BLOCK_COLUMNS; i++)
    to->levels[i] = (int8_t)(to->levels[i] | (block[16 + i] >> (int)group & 1) << 4);
}

/* 128 bytes of nibbles, 64 of two high bits, a signed multiple of the scale for each 16 values, half scale.
   Each four groups share 64 bytes of nibbles and 32 of high bits. */
static void decode_q6_k(const uint8_t *restrict block, int64_t group, lt_gguf_group *restrict to) {
  const uint8_t *low = block + group / 4 * 64 + group % 2 * 32, *high = block + 128 + group / 4 * 32;
  int low_shift = (int)(group % 4 / 2 * 4), high_shift = (int)(group % 4 * 2);
  for (int i = 0; i < LT_BLOCK_COLUMNS; i++)
    to->levels[i] = (int8_t)(((low[i] >> low_shift & 15) | (high[i] >> high_shift & 3) << 4) - 32);
  for (int i = 0; i < 2; i++)
    to->scales[i] = half_at(block + 208) * (float)(int8_t)block[192 + 2 * group + i];
  to->minimum = 0;
}

/* Nibbles that choose among the 16 levels that the format fixes. */
static void read_nonlinear(const uint8_t *bytes, int8_t *levels) {
  static const int8_t fixed[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  for (int i = 0; i < 16; i++) levels[i] = fixed[bytes[i] & 15], levels[i + 16] = fixed[bytes[i] >> 4];
}

/* half scale, nonlinear nibbles */
static void decode_iq4_nl(const uint8_t *block, int64_t group, lt_gguf_group *to) {
  (void)group;
  set_scale(to, half_at(block), 0);
  read_nonlinear(block + 2, to->levels);
}

/* half scale; each group's multiple of it plus 32, as 2 bytes of high bits and 4 of nibbles; nonlinear
 * nibbles */
static void decode_iq4_xs(const uint8_t *block, int64_t group, lt_gguf_group *to) {
  int high = block[2 + group / 4] >> (group % 4 * 2) & 3, low = block[4 + group / 2] >> (group % 2 * 4) & 15;
  set_scale(to, half_at(block) * (float)((high << 4 | low) - 32), 0);
  read_nonlinear(block + 8 + 16 * group, to->levels);
}

const lt_gguf_type lt_gguf_types[LT_GGUF_TYPE_COUNT] = {
    {"Q4_0", 2, 32, 18, 4, true, decode_q4_0},       {"Q4_1", 3, 32, 20, 4, true, decode_q4_1},
    {"Q5_0", 6, 32, 22, 5, false, decode_q5_0},      {"Q5_1", 7, 32, 24, 5, false, decode_q5_1},
    {"Q8_0", 8, 32, 34, 8, false, decode_q8_0},      {"Q4_K", 12, 256, 144, 4, true, decode_q4_k},
    {"Q5_K", 13, 256, 176, 5, false, decode_q5_k},   {"Q6_K", 14, 256, 210, 6, false, decode_q6_k},
    {"IQ4_NL", 20, 32, 18, 4, false, decode_iq4_nl}, {"IQ4_XS", 23, 256, 136, 4, false, decode_iq4_xs},
};

const lt_gguf_type *lt_gguf_type_of(int64_t id) {
  for (int i = 0; i < LT_GGUF_TYPE_COUNT; i++)
    if (lt_gguf_types[i].id == id) return &lt_gguf_types[i];
  return NULL;
}
