/* lunatensor.terminal: signals for the command, since the interpreter's own handler works only once.
   A signal belongs to the process, so this is no part of the core, and only the command loads it. */
#include "bind/lua_api.h"

#include <poll.h>
#include <signal.h>
#include <unistd.h>

static lua_State *volatile main_thread; /* for the handler */

static void stop(lua_State *L, lua_Debug *unused) {
  (void)unused;
  lua_sethook(L, NULL, 0, 0);
  lua_pushliteral(L, "interrupted");
  lua_error(L);
}

/* If the last Ctrl-C has not been acted on, the code is out of the hook's reach, and this one ends it. */
static void request_stop(int number) {
  if (lua_gethook(main_thread) == stop) _exit(128 + number);
  lua_sethook(main_thread, stop, LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT, 1);
}

/* From now on, each Ctrl-C raises "interrupted" in the calling thread, which must be the main one. */
static int catch_interrupts(lua_State *L) {
  struct sigaction action = {.sa_handler = request_stop};
  main_thread = L;
  sigaction(SIGINT, &action, NULL);
  return 0;
}

static volatile sig_atomic_t terminating;

static void note_termination(int number) {
  (void)number;
  terminating = 1;
}

/* From now on, SIGTERM only makes is_terminating() true. A second one ends the process. */
static int catch_termination(lua_State *L) {
  (void)L;
  struct sigaction action = {.sa_handler = note_termination, .sa_flags = (int)SA_RESETHAND};
  sigaction(SIGTERM, &action, NULL);
  return 0;
}

static int is_terminating(lua_State *L) {
  lua_pushboolean(L, terminating);
  return 1;
}

/* await_input(): returns when standard input can be read, or at a signal. Tells which. */
static int await_input(lua_State *L) {
  struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
  lua_pushboolean(L, poll(&input, 1, -1) > 0);
  return 1;
}

/* Whether standard input and output are both a terminal. */
static int is_interactive(lua_State *L) {
  lua_pushboolean(L, isatty(STDIN_FILENO) && isatty(STDOUT_FILENO));
  return 1;
}

LT_EXPORT int luaopen_lunatensor_terminal(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"catch_interrupts", catch_interrupts}, {"catch_termination", catch_termination},
      {"is_terminating", is_terminating},     {"await_input", await_input},
      {"is_interactive", is_interactive},     {NULL, NULL}};
  lua_newtable(L);
  lt_lua_set_functions(L, functions);
  return 1;
}
