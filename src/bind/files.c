/* The system calls behind util/files.lua, which a host that hides Lua's `io` still needs. */
#include "bind/bind.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_CLASS "lunatensor.File"
#define LISTING_CLASS "lunatensor.Listing"

typedef struct {
  int descriptor;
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
  static const int flags[] = {O_RDONLY, O_WRONLY | O_CREAT | O_APPEND};
  int mode = luaL_checkoption(L, 2, NULL, modes);
  file *self = push_file(L, check_path(L, 1));
  self->descriptor = open(self->path, flags[mode] | O_CLOEXEC, 0666);
  self->open = self->descriptor >= 0;
  check_call(L, self->open, mode == 0 ? "read" : "write", self->path);
  return 1;
}

/* open_draft(path, target): a new file with the permissions of `target`, if that exists. */
static int open_draft(lua_State *L) {
  const char *target = check_path(L, 2);
  file *self = push_file(L, check_path(L, 1));
  self->descriptor = open(self->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  self->open = self->draft = self->descriptor >= 0;
  check_call(L, self->open, "write", target);
  struct stat old;
  if (stat(target, &old) == 0) (void)fchmod(self->descriptor, old.st_mode & 0777);
  return 1;
}

static int close_file(lua_State *L) {
  file *self = luaL_checkudata(L, 1, FILE_CLASS);
  if (self->open) close(self->descriptor);
  if (self->draft) unlink(self->path);
  self->open = self->draft = false;
  return 0;
}

/* file:read(count): up to that many bytes, fewer only at the end. */
static int read_file(lua_State *L) {
  lua_Integer count = luaL_checkinteger(L, 2), filled = 0;
  luaL_argcheck(L, count >= 0, 2, "negative");
  char *bytes = lt_lua_new_block(L, (size_t)count);
  file *self = check_file(L);
  while (filled < count) {
    ssize_t got = read(self->descriptor, bytes + filled, (size_t)(count - filled));
    if (got == 0) break;
    check_call(L, got > 0 || errno == EINTR, "read", self->path);
    if (got > 0) filled += got;
  }
  lua_pushlstring(L, bytes, (size_t)filled);
  return 1;
}

static bool write_all(int descriptor, const char *bytes, size_t count) {
  while (count > 0) {
    ssize_t written = write(descriptor, bytes, count);
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes += written, count -= (size_t)written;
  }
  return true;
}

static int write_file(lua_State *L) {
  size_t count = 0;
  const char *bytes = luaL_checklstring(L, 2, &count);
  file *self = check_file(L);
  check_call(L, write_all(self->descriptor, bytes, count), "write", self->path);
  return 0;
}

/* EINVAL means a file system that has nothing to flush. */
static int sync_file(lua_State *L) {
  file *self = check_file(L);
  check_call(L, fsync(self->descriptor) == 0 || errno == EINVAL, "write", self->path);
  return 0;
}

/* draft:keep(target): renames it. */
static int keep_file(lua_State *L) {
  const char *target = check_path(L, 2);
  file *self = check_file(L);
  check_call(L, rename(self->path, target) == 0, "write", target);
  self->draft = false;
  return close_file(L);
}

static int try_lock_file(lua_State *L) {
  file *self = check_file(L);
  bool locked = flock(self->descriptor, LOCK_EX | LOCK_NB) == 0;
  check_call(L, locked || errno == EWOULDBLOCK || errno == EINTR, "lock", self->path);
  lua_pushboolean(L, locked);
  return 1;
}

static const char *kind_name(mode_t mode) {
  if (S_ISDIR(mode)) return "folder";
  return S_ISLNK(mode) ? "link" : "file";
}

/* file_status(path, follow_links): its kind and size, or nothing if it is not there. */
static int file_status(lua_State *L) {
  const char *path = check_path(L, 1);
  struct stat status;
  if (fstatat(AT_FDCWD, path, &status, lua_toboolean(L, 2) ? 0 : AT_SYMLINK_NOFOLLOW) != 0) {
    check_call(L, errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG, "read", path);
    return 0;
  }
  lua_pushstring(L, kind_name(status.st_mode));
  lua_pushinteger(L, status.st_size);
  return 2;
}

static int close_listing(lua_State *L) {
  DIR **listing = luaL_checkudata(L, 1, LISTING_CLASS);
  if (*listing) closedir(*listing);
  *listing = NULL;
  return 0;
}

static int list_folder(lua_State *L) {
  const char *path = check_path(L, 1);
  DIR **listing = lt_lua_new_object(L, LISTING_CLASS, sizeof(DIR *));
  DIR *folder = *listing = opendir(path);
  if (!folder) lt_bind_raise(L, "cannot list '%s': %s", path, strerror(errno));
  lua_newtable(L);
  int count = 0;
  for (struct dirent *entry; errno = 0, (entry = readdir(folder));) {
    if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
    lua_pushstring(L, entry->d_name);
    lua_rawseti(L, -2, ++count);
  }
  check_call(L, errno == 0, "list", path);
  *listing = NULL;
  closedir(folder);
  return 1;
}

/* make_folder(path, private): false if something of that name is there already. */
static int make_folder(lua_State *L) {
  const char *path = check_path(L, 1);
  bool made = mkdir(path, lua_toboolean(L, 2) ? 0700 : 0777) == 0;
  check_call(L, made || errno == EEXIST, "make the folder", path);
  lua_pushboolean(L, made);
  return 1;
}

static int remove_path(lua_State *L) {
  const char *path = check_path(L, 1);
  check_call(L, remove(path) == 0 || errno == ENOENT, "remove", path);
  return 0;
}

static int rename_path(lua_State *L) {
  const char *target = check_path(L, 2);
  check_call(L, rename(check_path(L, 1), target) == 0, "write", target);
  return 0;
}

static int make_link(lua_State *L) {
  const char *path = check_path(L, 2);
  check_call(L, symlink(check_path(L, 1), path) == 0, "make the link", path);
  return 0;
}

static int real_path(lua_State *L) {
  char resolved[PATH_MAX];
  const char *path = check_path(L, 1);
  check_call(L, realpath(path, resolved) != NULL, "find", path);
  lua_pushstring(L, resolved);
  return 1;
}

/* A word that no other process or moment gives. It leaves every random stream alone. */
static int unique_word(lua_State *L) {
  uint64_t bits = 0;
  check_call(L, getentropy(&bits, sizeof bits) == 0, "read", "the system's random source");
  char word[17];
  (void)snprintf(word, sizeof word, "%016llx", (unsigned long long)bits);
  lua_pushstring(L, word);
  return 1;
}

static int environment(lua_State *L) {
  lua_pushstring(L, getenv(luaL_checkstring(L, 1)));
  return 1;
}

static int sleep_for(lua_State *L) {
  double seconds = luaL_checknumber(L, 1);
  if (seconds > 0) poll(NULL, 0, seconds < 1 ? (int)(seconds * 1000) : 1000);
  return 0;
}

/* The columns of standard error, or nothing if it is no terminal. */
static int terminal_width(lua_State *L) {
  struct winsize size;
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  lua_pushinteger(L, size.ws_col > 0 ? size.ws_col : 80);
  return 1;
}

static int write_stderr(lua_State *L) {
  size_t count = 0;
  const char *bytes = luaL_checklstring(L, 1, &count);
  write_all(STDERR_FILENO, bytes, count);
  return 0;
}

void lt_open_files(lua_State *L) {
  static const luaL_Reg none[] = {{NULL, NULL}};
  static const luaL_Reg methods[] = {{"read", read_file}, {"write", write_file},       {"sync", sync_file},
                                     {"keep", keep_file}, {"try_lock", try_lock_file}, {NULL, NULL}};
  static const luaL_Reg functions[] = {
      {"open_file", open_file},       {"open_draft", open_draft},         {"file_status", file_status},
      {"list_folder", list_folder},   {"make_folder", make_folder},       {"remove_path", remove_path},
      {"rename_path", rename_path},   {"make_link", make_link},           {"real_path", real_path},
      {"unique_word", unique_word},   {"environment", environment},       {"sleep", sleep_for},
      {"write_stderr", write_stderr}, {"terminal_width", terminal_width}, {NULL, NULL},
  };
  lt_lua_define_class(L, FILE_CLASS, methods, close_file);
  lt_lua_define_class(L, LISTING_CLASS, none, close_listing);
  lt_lua_set_functions(L, functions);
}
