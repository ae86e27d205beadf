/* A small game engine: a window, a 60 Hz loop, and a Lua script that has lunatensor linked in.

     game SCRIPT MODEL [--demo] [--headless] [--screenshot FILE.bmp]

   The script returns the functions update, draw, type and press. With --demo it plays by itself, and
   --headless does that without a display. */
#include <SDL.h>
#include <SDL_ttf.h>
#include <dlpack/dlpack.h>
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <lunatensor.h>
#include <stdbool.h>

enum { WIDTH = 800, HEIGHT = 480, FRAMES_KEPT = 240, FONT_POINTS = 16 };
#define FRAME_SECONDS (1.0 / 60)

typedef struct {
  const char *script, *model, *screenshot;
  bool demo, headless;
  SDL_Renderer *renderer;
  TTF_Font *font;
  float work_times[FRAMES_KEPT]; /* seconds of each frame's update, the newest last */
  DLManagedTensor lent_times;
} engine;

typedef struct {
  SDL_Texture *texture;
  int width, height;
} label;

static double now(void) {
  return (double)SDL_GetPerformanceCounter() / (double)SDL_GetPerformanceFrequency();
}

static engine *engine_of(lua_State *L) {
  return lua_touserdata(L, lua_upvalueindex(1));
}

static SDL_Color check_color(lua_State *L, int index) {
  lua_Integer rgb = luaL_checkinteger(L, index);
  return (SDL_Color){(Uint8)(rgb >> 16), (Uint8)(rgb >> 8), (Uint8)rgb, SDL_ALPHA_OPAQUE};
}

static float check_float(lua_State *L, int index) {
  return (float)luaL_checknumber(L, index);
}

/* engine.fill(x, y, width, height, color) */
static int fill(lua_State *L) {
  SDL_FRect area = {check_float(L, 1), check_float(L, 2), check_float(L, 3), check_float(L, 4)};
  SDL_Color color = check_color(L, 5);
  SDL_SetRenderDrawColor(engine_of(L)->renderer, color.r, color.g, color.b, color.a);
  SDL_RenderFillRectF(engine_of(L)->renderer, &area);
  return 0;
}

/* engine.label(text, color, width): the text, wrapped and ready to show, and its height. */
static int new_label(lua_State *L) {
  label *made = lua_newuserdatauv(L, sizeof *made, 0);
  *made = (label){0};
  luaL_setmetatable(L, "label");
  SDL_Surface *surface = TTF_RenderUTF8_Blended_Wrapped(engine_of(L)->font, luaL_checkstring(L, 1),
                                                        check_color(L, 2), (Uint32)luaL_checkinteger(L, 3));
  if (surface)
    *made = (label){SDL_CreateTextureFromSurface(engine_of(L)->renderer, surface), surface->w, surface->h};
  SDL_FreeSurface(surface);
  lua_pushinteger(L, made->height);
  return 2;
}

static int free_label(lua_State *L) {
  SDL_DestroyTexture(((label *)lua_touserdata(L, 1))->texture);
  return 0;
}

/* engine.show(label, x, y) */
static int show(lua_State *L) {
  const label *shown = luaL_checkudata(L, 1, "label");
  SDL_FRect area = {check_float(L, 2), check_float(L, 3), (float)shown->width, (float)shown->height};
  SDL_RenderCopyF(engine_of(L)->renderer, shown->texture, NULL, &area);
  return 0;
}

/* The script sees the engine's own array as a tensor. The engine outlives the state, so there is no deleter.
 */
static void push_work_times(lua_State *L, engine *self) {
  static int64_t shape[] = {FRAMES_KEPT};
  self->lent_times.dl_tensor =
      (DLTensor){self->work_times, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
  if (lunatensor_push_tensor(L, &self->lent_times) != LUA_OK) lua_error(L);
}

/* Runs the script with the engine's table, and leaves its callbacks on top of the stack. */
static void start_script(lua_State *L, engine *self) {
  static const luaL_Reg functions[] = {{"fill", fill}, {"label", new_label}, {"show", show}, {NULL, NULL}};
  luaL_openlibs(L);
  if (lunatensor_preload(L) != LUA_OK || luaL_loadfile(L, self->script) != LUA_OK) lua_error(L);
  luaL_newmetatable(L, "label");
  lua_pushcfunction(L, free_label);
  lua_setfield(L, -2, "__gc");
  lua_pop(L, 1);
  lua_newtable(L);
  lua_pushlightuserdata(L, self);
  luaL_setfuncs(L, functions, 1);
  push_work_times(L, self);
  lua_setfield(L, -2, "work_times");
  lua_pushstring(L, self->model);
  lua_pushboolean(L, self->demo);
  lua_call(L, 3, 1);
}

/* Calls one of the script's functions, with a text or nil, and tells whether it returned true. */
static bool call(lua_State *L, const char *name, const char *text) {
  lua_getfield(L, -1, name);
  lua_pushstring(L, text);
  lua_call(L, 1, 1);
  bool result = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return result;
}

/* False if the player has left. */
static bool pass_events(lua_State *L) {
  for (SDL_Event event; SDL_PollEvent(&event);) {
    if (event.type == SDL_QUIT) return false;
    if (event.type == SDL_TEXTINPUT) call(L, "type", event.text.text);
    if (event.type == SDL_KEYDOWN) call(L, "press", SDL_GetKeyName(event.key.keysym.sym));
  }
  return true;
}

static void save_screenshot(lua_State *L, const engine *self) {
  SDL_Surface *picture = SDL_CreateRGBSurfaceWithFormat(0, WIDTH, HEIGHT, 24, SDL_PIXELFORMAT_RGB24);
  call(L, "draw", NULL);
  bool saved =
      picture &&
      !SDL_RenderReadPixels(self->renderer, NULL, SDL_PIXELFORMAT_RGB24, picture->pixels, picture->pitch) &&
      !SDL_SaveBMP(picture, self->screenshot);
  SDL_FreeSurface(picture);
  if (!saved) luaL_error(L, "cannot save the screenshot: %s", SDL_GetError());
}

static int play(lua_State *L) {
  engine *self = lua_touserdata(L, 1);
  start_script(L, self);
  for (bool over = false; !over && pass_events(L);) {
    double start = now();
    over = call(L, "update", NULL);
    SDL_memmove(self->work_times, self->work_times + 1, sizeof self->work_times - sizeof(float));
    self->work_times[FRAMES_KEPT - 1] = (float)(now() - start);
    call(L, "draw", NULL);
    SDL_RenderPresent(self->renderer);
    SDL_Delay((Uint32)SDL_max(0, (start + FRAME_SECONDS - now()) * 1000));
  }
  if (self->screenshot) save_screenshot(L, self);
  return 0;
}

static bool read_arguments(engine *self, int count, char **words) {
  if (count < 3) return false;
  self->script = words[1];
  self->model = words[2];
  for (int i = 3; i < count; i++) {
    if (!SDL_strcmp(words[i], "--demo"))
      self->demo = true;
    else if (!SDL_strcmp(words[i], "--headless"))
      self->demo = self->headless = true;
    else if (!SDL_strcmp(words[i], "--screenshot") && i + 1 < count)
      self->screenshot = words[++i];
    else
      return false;
  }
  return true;
}

static bool open_window(engine *self) {
  if (self->headless) SDL_SetHintWithPriority(SDL_HINT_VIDEODRIVER, "dummy", SDL_HINT_OVERRIDE);
  if (SDL_Init(SDL_INIT_VIDEO) || TTF_Init()) return false;
  SDL_Window *window =
      SDL_CreateWindow("The North Gate", SDL_WINDOWPOS_CENTERED, SDL_WINDOWPOS_CENTERED, WIDTH, HEIGHT, 0);
  self->renderer = window ? SDL_CreateRenderer(window, -1, 0) : NULL;
  self->font = self->renderer ? TTF_OpenFont(GAME_FONT, FONT_POINTS) : NULL;
  return self->font;
}

int main(int count, char **words) {
  engine self = {0};
  if (!read_arguments(&self, count, words)) {
    fputs("usage: game SCRIPT MODEL [--demo] [--headless] [--screenshot FILE.bmp]\n", stderr);
    return 2;
  }
  lua_State *L = open_window(&self) ? luaL_newstate() : NULL;
  if (!L) {
    fprintf(stderr, "game: cannot start: %s\n", SDL_GetError());
    return 1;
  }
  lua_pushcfunction(L, play);
  lua_pushlightuserdata(L, &self);
  int status = lua_pcall(L, 1, 0, 0);
  if (status != LUA_OK) fprintf(stderr, "game: %s\n", lua_tostring(L, -1));
  lua_close(L); /* It cancels any job, and joins the library's threads. */
  TTF_CloseFont(self.font);
  TTF_Quit();
  SDL_Quit();
  return status != LUA_OK;
}
