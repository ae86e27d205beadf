/* lunatensor.audio: sound files (libsndfile), resampling (soxr) and spectra (KISS FFT). It is private, and
   apart from the core so that a host without speech needs none of the three. Samples pass as strings of
   float32, a piece at a time, so that Lua can pause between the pieces. */
#include "bind/lua_api.h"

#include <kiss_fftr.h>
#include <math.h>
#include <sndfile.h>
#include <soxr.h>

#define SOUND_FILE "lunatensor.SoundFile"
#define RESAMPLER "lunatensor.Resampler"

enum { FLOATS_READ = 1 << 14, FLUSHED_AT_ONCE = 1 << 14, MAX_FRAME = 1 << 14 };

typedef struct {
  SNDFILE *file;
  int channels;
} sound_file;

typedef struct {
  soxr_t soxr;
  double ratio;
} resampler;

static int failure(lua_State *L, const char *reason) {
  lua_pushnil(L);
  lua_pushstring(L, reason);
  return 2;
}

/* An aligned copy of the string's floats. */
static float *check_samples(lua_State *L, int index, size_t *count) {
  size_t bytes = 0;
  const char *given = luaL_checklstring(L, index, &bytes);
  *count = bytes / sizeof(float);
  return memcpy(lt_lua_new_block(L, bytes), given, bytes);
}

static int push_samples(lua_State *L, const float *samples, size_t count) {
  lua_pushlstring(L, (const char *)samples, count * sizeof *samples);
  return 1;
}

/* open(path): the file and its sampling rate; or nil and the reason. */
static int open_file(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  sound_file *self = lt_lua_new_object(L, SOUND_FILE, sizeof *self);
  SF_INFO info = {0};
  self->file = sf_open(path, SFM_READ, &info);
  if (!self->file) return failure(L, sf_strerror(NULL));
  self->channels = info.channels;
  lua_pushinteger(L, info.samplerate);
  return 2;
}

/* file:read(): the next samples, as the mean of the channels, and "" at the end; or nil and the reason. */
static int read_file(lua_State *L) {
  sound_file *self = luaL_checkudata(L, 1, SOUND_FILE);
  luaL_argcheck(L, self->file, 1, "it is closed");
  float *samples = lt_lua_new_block(L, FLOATS_READ * sizeof *samples);
  sf_count_t frames = sf_readf_float(self->file, samples, FLOATS_READ / self->channels);
  if (sf_error(self->file) != SF_ERR_NO_ERROR) return failure(L, sf_strerror(self->file));
  for (sf_count_t frame = 0; frame < frames; frame++) {
    float sum = 0;
    for (int channel = 0; channel < self->channels; channel++)
      sum += samples[frame * self->channels + channel];
    samples[frame] = sum / (float)self->channels;
  }
  return push_samples(L, samples, (size_t)frames);
}

static int close_file(lua_State *L) {
  sound_file *self = luaL_checkudata(L, 1, SOUND_FILE);
  if (self->file) sf_close(self->file);
  self->file = NULL;
  return 0;
}

/* resampler(from, to): one for those rates; or nil and the reason. */
static int new_resampler(lua_State *L) {
  double from = luaL_checknumber(L, 1), to = luaL_checknumber(L, 2);
  luaL_argcheck(L, from >= 1 && to >= 1, 1, "a rate must be 1 or more");
  resampler *self = lt_lua_new_object(L, RESAMPLER, sizeof *self);
  soxr_error_t error = NULL;
  self->ratio = to / from;
  self->soxr = soxr_create(from, to, 1, &error, NULL, NULL, NULL);
  return error ? failure(L, error) : 1;
}

/* resampler:push(samples): those that are ready. Without any, some of those held back, and at last "". */
static int resample(lua_State *L) {
  resampler *self = luaL_checkudata(L, 1, RESAMPLER);
  luaL_argcheck(L, self->soxr, 1, "it is closed");
  size_t count = 0, made = 0;
  const float *samples = lua_isnoneornil(L, 2) ? NULL : check_samples(L, 2, &count);
  size_t room = (size_t)((double)count * self->ratio) + FLUSHED_AT_ONCE;
  float *resampled = lt_lua_new_block(L, room * sizeof *resampled);
  soxr_error_t error = soxr_process(self->soxr, samples, count, NULL, resampled, room, &made);
  return error ? failure(L, error) : push_samples(L, resampled, made);
}

static int close_resampler(lua_State *L) {
  resampler *self = luaL_checkudata(L, 1, RESAMPLER);
  if (self->soxr) soxr_delete(self->soxr);
  self->soxr = NULL;
  return 0;
}

/* power_spectra(samples, size, hop): [frames, size / 2 + 1], for each frame of `size` samples under a
   periodic Hann window. A frame starts every `hop` samples, for as long as a whole one fits. */
static int power_spectra(lua_State *L) {
  lua_Integer size = luaL_checkinteger(L, 2), hop = luaL_checkinteger(L, 3);
  luaL_argcheck(L, size >= 2 && size <= MAX_FRAME && size % 2 == 0 && hop >= 1, 2, "no size of a frame");
  size_t count = 0, plan_bytes = 0, bins = (size_t)size / 2 + 1;
  const float *samples = check_samples(L, 1, &count);
  size_t frames = count < (size_t)size ? 0 : (count - (size_t)size) / (size_t)hop + 1;
  (void)kiss_fftr_alloc((int)size, 0, NULL, &plan_bytes);
  kiss_fftr_cfg plan = kiss_fftr_alloc((int)size, 0, lt_lua_new_block(L, plan_bytes), &plan_bytes);
  kiss_fft_cpx *spectrum = lt_lua_new_block(L, bins * sizeof *spectrum);
  float *window = lt_lua_new_block(L, (2 * (size_t)size + frames * bins) * sizeof *window);
  float *frame = window + size, *powers = frame + size;
  for (lua_Integer i = 0; i < size; i++)
    window[i] = (float)(0.5 - 0.5 * cos(2 * M_PI * (double)i / (double)size));
  for (size_t f = 0; f < frames; f++) {
    for (lua_Integer i = 0; i < size; i++) frame[i] = samples[f * (size_t)hop + (size_t)i] * window[i];
    kiss_fftr(plan, frame, spectrum);
    for (size_t bin = 0; bin < bins; bin++)
      powers[f * bins + bin] = spectrum[bin].r * spectrum[bin].r + spectrum[bin].i * spectrum[bin].i;
  }
  return push_samples(L, powers, frames * bins);
}

LT_EXPORT int luaopen_lunatensor_audio(lua_State *L) {
  static const luaL_Reg file_methods[] = {{"read", read_file}, {NULL, NULL}};
  static const luaL_Reg resampler_methods[] = {{"push", resample}, {NULL, NULL}};
  static const luaL_Reg functions[] = {
      {"open", open_file}, {"resampler", new_resampler}, {"power_spectra", power_spectra}, {NULL, NULL}};
  lt_lua_define_class(L, SOUND_FILE, file_methods, close_file);
  lt_lua_define_class(L, RESAMPLER, resampler_methods, close_resampler);
  lua_newtable(L);
  lt_lua_set_functions(L, functions);
  return 1;
}
