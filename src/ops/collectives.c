/* The ops that reach other processes. Their first three integers are the group: its first process, its stride
   and its size. An optional real, a whole number, tells which tensor this is, so that ranks which send
   different ones of one shape fail. A tile is a round, and `run_tile` takes in what that round brought. */
#include "base/random.h"
#include "kernels/elementwise.h"
#include "ops/op.h"

#include <string.h>

enum {
  GROUP_INTEGERS = 3,
  MESSAGE_FLOATS = LT_MESSAGE_BYTES / sizeof(float),
  BLOCK_FLOATS = 2048,
  LEAST_SHARED_SUM = 16384 /* floats; a shorter sum costs more in latency than in traffic */
};

typedef struct {
  lt_group group;
  int member; /* this process */
  lt_stamp stamp;
  int64_t rows, position_bytes; /* all_gather: the count before its axis, and the bytes after it */
} plan;

static const plan *plan_of(const lt_call *call) {
  return (const plan *)call->plan;
}

static int64_t byte_count(const lt_tensor *tensor) {
  return lt_tensor_count(tensor) * (int64_t)lt_dtype_size(tensor->dtype);
}

static uint64_t hash_layout(const lt_call *call) {
  const lt_tensor *result = call->outputs[0];
  uint64_t hash = result->dtype;
  for (int axis = 0; axis < result->rank; axis++) hash = lt_random_fold(hash, (uint64_t)result->shape[axis]);
  for (int i = 0; i < call->integer_count; i++) hash = lt_random_fold(hash, (uint64_t)call->integers[i]);
  for (int i = 0; i < call->real_count; i++) hash = lt_random_fold(hash, (uint64_t)call->reals[i]);
  return hash;
}

/* Checks what these ops have in common: one dense input, one dense output of its dtype, and the group. */
static lt_status prepare_group(lt_call *call, const char *name, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 1, error));
  const lt_tensor *x = call->inputs[0], *y = call->outputs[0];
  const lt_transport *transport = call->transport;
  LT_REQUIRE(transport && call->integer_count >= GROUP_INTEGERS, error);
  LT_REQUIRE(x->dtype == y->dtype && lt_tensor_is_dense(x) && lt_tensor_is_dense(y), error);
  int64_t first = call->integers[0], stride = call->integers[1], size = call->integers[2];
  LT_REQUIRE(first >= 0 && first <= transport->rank && stride > 0 && stride <= transport->size, error);
  LT_REQUIRE(size > 0 && size <= transport->size && first + (size - 1) * stride < transport->size, error);
  int64_t member = (transport->rank - first) / stride;
  LT_REQUIRE(member < size && first + member * stride == transport->rank, error);
  plan *made = (plan *)call->plan;
  *made = (plan){.group = {(int)first, (int)stride, (int)size}, .member = (int)member};
  made->stamp = (lt_stamp){.bytes = byte_count(y), .layout = hash_layout(call)};
  memcpy(made->stamp.name, name, strlen(name));
  return LT_OK;
}

static lt_round round_of(const lt_call *call, const void *data, int64_t bytes) {
  return (lt_round){plan_of(call)->group, plan_of(call)->stamp, data, (size_t)bytes, 0};
}

/* What a member sent in this round. For this process that is `own`. */
static const void *sent_by(const lt_call *call, int member, const void *own) {
  const plan *self = plan_of(call);
  if (member == self->member) return own;
  return call->transport->received(call->transport, lt_group_process(self->group, member));
}

typedef struct {
  int64_t first, count;
} span;

/* The `index`th run of `length` items of a span. It may be short, or empty. */
static span part_of(span whole, int64_t length, int64_t index) {
  int64_t before = lt_min(index * length, whole.count);
  return (span){whole.first + before, lt_min(length, whole.count - before)};
}

/* all_reduce(x) -> y, in float32: the members' sum, in their order. y may be x.

   A sum takes a message's worth at a time. Each member sends all of it to all, and adds it up; or, where that
   would be more traffic, each adds up one share, and a second round hands the shares around. */

static bool is_shared_out(const lt_call *call) {
  return plan_of(call)->group.size > 2 && lt_tensor_count(call->inputs[0]) >= LEAST_SHARED_SUM;
}

static span chunk_of(const lt_call *call, int64_t tile) {
  span all = {0, lt_tensor_count(call->inputs[0])};
  return part_of(all, MESSAGE_FLOATS, is_shared_out(call) ? tile / 2 : tile);
}

static span share_of(const lt_call *call, int64_t tile, int member) {
  span chunk = chunk_of(call, tile);
  return is_shared_out(call) ? part_of(chunk, lt_divide_up(chunk.count, plan_of(call)->group.size), member)
                             : chunk;
}

static bool hands_around(const lt_call *call, int64_t tile) {
  return is_shared_out(call) && tile % 2 == 1;
}

static lt_round sum_round(const lt_call *call, int64_t tile) {
  bool summed = hands_around(call, tile);
  const float *source = summed ? call->outputs[0]->data : call->inputs[0]->data;
  span sent = summed ? share_of(call, tile, plan_of(call)->member) : chunk_of(call, tile);
  lt_round round = round_of(call, source + sent.first, sent.count * (int64_t)sizeof(float));
  if (is_shared_out(call) && !summed) round.share = (size_t)share_of(call, tile, 0).count * sizeof(float);
  return round;
}

static void add_up(const lt_call *call, span share) {
  const lt_elementwise_kernels *kernels = lt_elementwise_kernels_for(call->cpu->isa);
  const float *own = (const float *)call->inputs[0]->data + share.first;
  float *result = (float *)call->outputs[0]->data + share.first, block[BLOCK_FLOATS];
  int last = plan_of(call)->group.size - 1;
  for (int64_t done = 0; done < share.count; done += BLOCK_FLOATS) {
    const float *sum = (const float *)sent_by(call, 0, own) + done;
    for (int member = 1; member <= last; member++, sum = block) {
      const float *term = (const float *)sent_by(call, member, own) + done;
      kernels->map(LT_FN_ADD, member == last ? result + done : block, sum, term, term,
                   lt_min(BLOCK_FLOATS, share.count - done));
    }
  }
}

static void take_shares(const lt_call *call, int64_t tile) {
  for (int member = 0; member < plan_of(call)->group.size; member++) {
    span share = share_of(call, tile, member);
    float *place = (float *)call->outputs[0]->data + share.first;
    memmove(place, sent_by(call, member, place), (size_t)share.count * sizeof(float));
  }
}

static void run_sum(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  if (hands_around(call, tile))
    take_shares(call, tile);
  else
    add_up(call, share_of(call, tile, plan_of(call)->member));
}

static lt_status prepare_sum(lt_call *call, lt_error *error) {
  LT_TRY(prepare_group(call, "a sum", error));
  const lt_tensor *x = call->inputs[0];
  LT_REQUIRE(x->dtype == LT_FLOAT32 && lt_same_shape(x, call->outputs[0]), error);
  LT_REQUIRE(plan_of(call)->group.size > 1, error);
  int64_t chunks = lt_max(1, lt_divide_up(lt_tensor_count(x), MESSAGE_FLOATS));
  call->tiles[0] = is_shared_out(call) ? 2 * chunks : chunks;
  call->round = sum_round;
  return LT_OK;
}

/* all_gather(piece) -> whole. After the group come the axis, from 0, and then ranges that cover it in order,
   each a member and a count. A member's piece is its ranges, laid end to end. */

typedef struct {
  int64_t member, count;
} range;

static const range *ranges_of(const lt_call *call) {
  return (const range *)(call->integers + GROUP_INTEGERS + 1);
}

static int range_count(const lt_call *call) {
  return (call->integer_count - GROUP_INTEGERS - 1) / 2;
}

static int64_t piece_row_bytes(const lt_call *call, int member) {
  int64_t positions = 0;
  for (int i = 0; i < range_count(call); i++)
    if (ranges_of(call)[i].member == member) positions += ranges_of(call)[i].count;
  return positions * plan_of(call)->position_bytes;
}

/* The bytes of a member's piece that travel in this round. */
static span message_of(const lt_call *call, int member, int64_t tile) {
  return part_of((span){0, plan_of(call)->rows * piece_row_bytes(call, member)}, LT_MESSAGE_BYTES, tile);
}

static lt_round gather_round(const lt_call *call, int64_t tile) {
  span sent = message_of(call, plan_of(call)->member, tile);
  return round_of(call, (const char *)call->inputs[0]->data + sent.first, sent.count);
}

static void place_message(const lt_call *call, int member, span message, const char *data) {
  int64_t row_bytes = piece_row_bytes(call, member), past = message.first + message.count;
  int64_t row = message.first / row_bytes, in_piece = row * row_bytes;
  char *in_whole =
      (char *)call->outputs[0]->data + row * (byte_count(call->outputs[0]) / plan_of(call)->rows);
  for (int i = 0; in_piece < past; i = (i + 1) % range_count(call)) {
    int64_t bytes = ranges_of(call)[i].count * plan_of(call)->position_bytes;
    if (ranges_of(call)[i].member == member) {
      int64_t from = lt_max(in_piece, message.first), to = lt_min(in_piece + bytes, past);
      if (to > from) memcpy(in_whole + (from - in_piece), data + (from - message.first), (size_t)(to - from));
      in_piece += bytes;
    }
    in_whole += bytes;
  }
}

static void run_gather(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  for (int member = 0; member < plan_of(call)->group.size; member++) {
    span message = message_of(call, member, tile);
    if (message.count == 0) continue;
    place_message(call, member, message, sent_by(call, member, gather_round(call, tile).data));
  }
}

static lt_status check_ranges(const lt_call *call, int64_t length, lt_error *error) {
  for (int i = 0; i < range_count(call); i++) {
    range each = ranges_of(call)[i];
    LT_REQUIRE(each.member >= 0 && each.member < plan_of(call)->group.size, error);
    LT_REQUIRE(each.count >= 0 && each.count <= length, error);
    length -= each.count;
  }
  LT_REQUIRE(length == 0, error);
  return LT_OK;
}

static lt_status prepare_gather(lt_call *call, lt_error *error) {
  LT_TRY(prepare_group(call, "a gather", error));
  const lt_tensor *whole = call->outputs[0];
  LT_REQUIRE(call->integer_count > GROUP_INTEGERS, error);
  int64_t axis = call->integers[GROUP_INTEGERS];
  LT_REQUIRE(axis >= 0 && axis < whole->rank, error);
  LT_TRY(check_ranges(call, whole->shape[axis], error));
  plan *made = (plan *)call->plan;
  made->rows = 1;
  made->position_bytes = (int64_t)lt_dtype_size(whole->dtype);
  for (int other = 0; other < whole->rank; other++)
    if (other != axis) *(other < axis ? &made->rows : &made->position_bytes) *= whole->shape[other];
  LT_REQUIRE(byte_count(call->inputs[0]) == made->rows * piece_row_bytes(call, made->member), error);
  int64_t longest = 1;
  for (int member = 0; member < made->group.size; member++)
    longest = lt_max(longest, made->rows * piece_row_bytes(call, member));
  call->tiles[0] = lt_divide_up(longest, LT_MESSAGE_BYTES);
  call->round = gather_round;
  return LT_OK;
}

/* witness(x) -> a copy, in int64. It sends nothing, but the next round with a member that had another x
 * fails. */

static void run_witness(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)tile, (void)scratch;
  const plan *self = plan_of(call);
  const int64_t *x = call->inputs[0]->data;
  int64_t *y = call->outputs[0]->data, count = lt_tensor_count(call->inputs[0]);
  uint64_t hash = self->stamp.layout;
  for (int64_t i = 0; i < count; i++) {
    y[i] = x[i];
    hash = lt_random_fold(hash, (uint64_t)x[i]);
  }
  for (int member = 0; member < self->group.size; member++)
    call->transport->witnessed[lt_group_process(self->group, member)] += hash;
}

static lt_status prepare_witness(lt_call *call, lt_error *error) {
  LT_TRY(prepare_group(call, "", error));
  LT_REQUIRE(call->inputs[0]->dtype == LT_INT64 && lt_same_shape(call->inputs[0], call->outputs[0]), error);
  call->tiles[0] = 1;
  return LT_OK;
}

static const lt_op all_reduce = {"all_reduce", prepare_sum, run_sum};
static const lt_op all_gather = {"all_gather", prepare_gather, run_gather};
static const lt_op witness = {"witness", prepare_witness, run_witness};

const lt_op *const lt_collective_ops[] = {&all_reduce, &all_gather, &witness, NULL};
