/* The system calls behind util/files.lua, which a host that hides Lua's `io` still needs. */
#include "bind/bind.h"
#include "os/os.h"

#include <errno.h>
#include <stdio.h>

#define FILE_CLASS "lunatensor.File"
#define LISTING_CLASS "lunatensor.Listing"

typedef struct {
  lt_os_file handle;
  bool open;
  bool draft; /* removed when closed, so that one that is abandoned leaves nothing behind */
  char path[];
} file;

static const char *check_path(lua_State *L, int index) {
  size_t length = 0;
  const char *path = luaL_checklstring(L, index, &length);
  if (strlen(path) != length) lt_bind_raise(L, "a path cannot hold a zero byte, as the one after '%s'", path);
  return path;
}

static void check_call(lua_State *L, bool succeeded, const char *verb, const char *path) {
  if (!succeeded) lt_bind_raise(L, "cannot %s '%s': %s", verb, path, strerror(errno));
}

static file *check_file(lua_State *L) {
  file *self = luaL_checkudata(L, 1, FILE_CLASS);
  if (!self->open) lt_bind_raise(L, "the file '%s' is closed", self->path);
  return self;
}

static file *push_file(lua_State *L, const char *path) {
  size_t bytes = strlen(path) + 1;
  file *self = lt_lua_new_object(L, FILE_CLASS, sizeof *self + bytes);
  memcpy(self->path, path, bytes);
  return self;
}

static int open_file(lua_State *L) {
  static const char *const modes[] = {"read", "append", NULL};
  lt_os_mode mode = luaL_checkoption(L, 2, NULL, modes) == 0 ? LT_OS_READ : LT_OS_APPEND;
  file *self = push_file(L, check_path(L, 1));
  self->open = lt_os_open(self->path, mode, &self->handle);
  check_call(L, self->open, mode == LT_OS_READ ? "read" : "write", self->path);
  return 1;
}

/* open_draft(path, target): a new file with the permissions of `target`, if that exists. */
static int open_draft(lua_State *L) {
  const char *target = check_path(L, 2);
  file *self = push_file(L, check_path(L, 1));
  self->open = self->draft = lt_os_open(self->path, LT_OS_CREATE, &self->handle);
  check_call(L, self->open, "write", target);
  (void)lt_os_copy_permissions(target, self->path);
  return 1;
}

static int close_file(lua_State *L) {
  file *self = luaL_checkudata(L, 1, FILE_CLASS);
  if (self->open) lt_os_close(self->handle);
  if (self->draft) lt_os_remove(self->path);
  self->open = self->draft = false;
  return 0;
}

/* file:read(count): up to that many bytes, fewer only at the end. */
static int read_file(lua_State *L) {
  lua_Integer count = luaL_checkinteger(L, 2);
  luaL_argcheck(L, count >= 0, 2, "negative");
  char *bytes = lt_lua_new_block(L, (size_t)count);
  file *self = check_file(L);
  size_t got = 0;
  check_call(L, lt_os_read(self->handle, bytes, (size_t)count, &got), "read", self->path);
  lua_pushlstring(L, bytes, got);
  return 1;
}

static int write_file(lua_State *L) {
  size_t count = 0;
  const char *bytes = luaL_checklstring(L, 2, &count);
  file *self = check_file(L);
  check_call(L, lt_os_write(self->handle, bytes, count), "write", self->path);
  return 0;
}

static int sync_file(lua_State *L) {
  file *self = check_file(L);
  check_call(L, lt_os_sync(self->handle), "write", self->path);
  return 0;
}

/* draft:keep(target): renames it. */
static int keep_file(lua_State *L) {
  const char *target = check_path(L, 2);
  file *self = check_file(L);
  check_call(L, lt_os_rename(self->path, target), "write", target);
  self->draft = false;
  return close_file(L);
}

/* file:try_lock(): true if it has the lock, false if another has, and nil if the file system has no locks. */
static int try_lock_file(lua_State *L) {
  file *self = check_file(L);
  bool locked = false;
  bool tried = lt_os_try_lock(self->handle, &locked);
  if (!tried && errno == ENOLCK) return 0;
  check_call(L, tried, "lock", self->path);
  lua_pushboolean(L, locked);
  return 1;
}

/* file_status(path, follow_links): its kind, size and time of change, or nothing if it is not there. */
static int file_status(lua_State *L) {
  static const char *const kinds[] = {
      [LT_OS_FILE] = "file", [LT_OS_FOLDER] = "folder", [LT_OS_LINK] = "link"};
  const char *path = check_path(L, 1);
  lt_os_status status;
  check_call(L, lt_os_describe(path, lua_toboolean(L, 2), &status), "read", path);
  if (status.kind == LT_OS_MISSING) return 0;
  lua_pushstring(L, kinds[status.kind]);
  lua_pushinteger(L, status.bytes);
  lua_pushnumber(L, status.modified);
  return 3;
}

static int close_listing(lua_State *L) {
  lt_os_listing **listing = luaL_checkudata(L, 1, LISTING_CLASS);
  if (*listing) lt_os_close_listing(*listing);
  *listing = NULL;
  return 0;
}

static int list_folder(lua_State *L) {
  const char *path = check_path(L, 1);
  lt_os_listing **listing = lt_lua_new_object(L, LISTING_CLASS, sizeof(lt_os_listing *));
  *listing = lt_os_open_listing(path);
  check_call(L, *listing != NULL, "list", path);
  lua_newtable(L);
  int count = 0;
  for (const char *name; (name = lt_os_next_name(*listing));) {
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0) continue;
    lua_pushstring(L, name);
    lua_rawseti(L, -2, ++count);
  }
  check_call(L, errno == 0, "list", path);
  lt_os_close_listing(*listing);
  *listing = NULL;
  return 1;
}

/* make_folder(path, private): false if something of that name is there already. */
static int make_folder(lua_State *L) {
  const char *path = check_path(L, 1);
  bool made = lt_os_make_folder(path, lua_toboolean(L, 2));
  check_call(L, made || errno == EEXIST, "make the folder", path);
  lua_pushboolean(L, made);
  return 1;
}

static int sync_folder(lua_State *L) {
  const char *path = check_path(L, 1);
  check_call(L, lt_os_sync_folder(path), "write", path);
  return 0;
}

/* copy_permissions(model, path): false if that could not be done, as when there is no `model`. */
static int copy_permissions(lua_State *L) {
  lua_pushboolean(L, lt_os_copy_permissions(check_path(L, 1), check_path(L, 2)));
  return 1;
}

static int remove_path(lua_State *L) {
  const char *path = check_path(L, 1);
  check_call(L, lt_os_remove(path) || errno == ENOENT, "remove", path);
  return 0;
}

static int rename_path(lua_State *L) {
  const char *target = check_path(L, 2);
  check_call(L, lt_os_rename(check_path(L, 1), target), "write", target);
  return 0;
}

static int make_link(lua_State *L) {
  const char *path = check_path(L, 2);
  check_call(L, lt_os_make_link(check_path(L, 1), path), "make the link", path);
  return 0;
}

static int real_path(lua_State *L) {
  char resolved[LT_OS_LONGEST_PATH];
  const char *path = check_path(L, 1);
  check_call(L, lt_os_real_path(path, resolved), "find", path);
  lua_pushstring(L, resolved);
  return 1;
}

/* A word that no other process or moment gives. It leaves every random stream alone. */
static int unique_word(lua_State *L) {
  uint64_t bits = 0;
  check_call(L, lt_os_random(&bits, sizeof bits), "read", "the system's random source");
  char word[17];
  (void)snprintf(word, sizeof word, "%016llx", (unsigned long long)bits);
  lua_pushstring(L, word);
  return 1;
}

static int environment(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  ptrdiff_t length = lt_os_environment(name, NULL, 0);
  char *value = length < 0 ? NULL : lt_lua_new_block(L, (size_t)length + 1);
  lua_pushstring(L, value && lt_os_environment(name, value, (size_t)length + 1) >= 0 ? value : NULL);
  return 1;
}

/* cpu_quota(root): for tests, which lay out /proc and /sys under a folder. */
static int cpu_quota(lua_State *L) {
  lua_pushnumber(L, lt_os_cpu_quota(check_path(L, 1)));
  return 1;
}

static int sleep_for(lua_State *L) {
  double seconds = luaL_checknumber(L, 1);
  if (seconds > 0) lt_os_sleep(seconds < 1 ? (int)(seconds * 1000) : 1000);
  return 0;
}

/* The columns of standard error, or nothing if it is no terminal. */
static int terminal_width(lua_State *L) {
  int columns = lt_os_terminal_width();
  if (columns == 0) return 0;
  lua_pushinteger(L, columns);
  return 1;
}

static int write_stderr(lua_State *L) {
  size_t count = 0;
  const char *bytes = luaL_checklstring(L, 1, &count);
  lt_os_write(lt_os_standard_error(), bytes, count);
  return 0;
}

void lt_open_files(lua_State *L) {
  static const luaL_Reg none[] = {{NULL, NULL}};
  static const luaL_Reg methods[] = {{"read", read_file}, {"write", write_file},       {"sync", sync_file},
                                     {"keep", keep_file}, {"try_lock", try_lock_file}, {NULL, NULL}};
  static const luaL_Reg functions[] = {
      {"open_file", open_file},
      {"open_draft", open_draft},
      {"file_status", file_status},
      {"list_folder", list_folder},
      {"make_folder", make_folder},
      {"remove_path", remove_path},
      {"rename_path", rename_path},
      {"make_link", make_link},
      {"real_path", real_path},
      {"unique_word", unique_word},
      {"environment", environment},
      {"sleep", sleep_for},
      {"write_stderr", write_stderr},
      {"terminal_width", terminal_width},
      {"cpu_quota", cpu_quota},
      {"sync_folder", sync_folder},
      {"copy_permissions", copy_permissions},
      {NULL, NULL},
  };
  lt_lua_define_class(L, FILE_CLASS, methods, close_file);
  lt_lua_define_class(L, LISTING_CLASS, none, close_listing);
  lt_lua_set_functions(L, functions);
  lua_pushstring(L, lt_os_name);
  lua_setfield(L, -2, "system");
}
