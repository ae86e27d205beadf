/* os.h for Linux, macOS and their like. */
#include "os/os.h"
#include "os/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#if defined(__linux__)
#include <sys/auxv.h>
const char lt_os_name[] = "linux";
#elif defined(__APPLE__)
#include <dlfcn.h>
#include <sys/sysctl.h>
#define st_mtim st_mtimespec
const char lt_os_name[] = "macos";
#else
const char lt_os_name[] = "posix";
#endif

/* Elsewhere the linker's `-z nodelete` does it. */
void lt_os_pin_module(void) {
#ifdef __APPLE__
  Dl_info module;
  if (dladdr(lt_os_name, &module)) dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
#endif
}

int64_t lt_os_process(void) {
  return getpid();
}

ptrdiff_t lt_os_environment(const char *name, char *value, size_t capacity) {
  const char *found = getenv(name);
  return found ? snprintf(value, capacity, "%s", found) : -1;
}

bool lt_os_random(void *bytes, size_t count) {
  return getentropy(bytes, count) == 0;
}

int lt_os_terminal_width(void) {
  struct winsize size;
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

static int allowed_processors(void) {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  long count = sysconf(_SC_NPROCESSORS_ONLN);
  return count > 0 ? (int)count : 1;
}

int lt_os_processors(void) {
  double quota = ceil(lt_os_cpu_quota(""));
  int allowed = allowed_processors();
  return quota > 0 && quota < allowed ? (int)quota : allowed;
}

/* Reads the start of a small file as a string, which is empty if there is no such file. */
static char *read_text(const char *folder, const char *name, char *text, size_t capacity) {
  char path[PATH_MAX];
  lt_os_file file = 0;
  size_t length = 0;
  if (snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path &&
      lt_os_open(path, LT_OS_READ, &file)) {
    if (!lt_os_read(file, text, capacity - 1, &length)) length = 0;
    lt_os_close(file);
  }
  text[length] = '\0';
  return text;
}

/* Version 2 of control groups writes "quota period", or "max period"; version 1 has two files, and -1. */
static double quota_of_group(const char *folder, bool version_2) {
  char text[64], *after = NULL;
  const char *name = version_2 ? "cpu.max" : "cpu.cfs_quota_us";
  long long quota = strtoll(read_text(folder, name, text, sizeof text), &after, 10);
  if (!version_2) after = read_text(folder, "cpu.cfs_period_us", text, sizeof text);
  long long period = strtoll(after, NULL, 10);
  return quota > 0 && period > 0 ? (double)quota / (double)period : INFINITY;
}

/* The least quota of a group and its ancestors. A container often sees its own group as the topmost. */
static double quota_of_lineage(const char *root, const char *group, bool version_2) {
  char folder[PATH_MAX];
  int top = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s", root, version_2 ? "" : "/cpu");
  if (top >= (int)sizeof folder) return INFINITY;
  (void)snprintf(folder + top, sizeof folder - (size_t)top, "%s", group);
  double least = quota_of_group(folder, version_2);
  for (char *slash; (slash = strrchr(folder + top, '/'));) {
    *slash = '\0';
    least = fmin(least, quota_of_group(folder, version_2));
  }
  return least;
}

double lt_os_cpu_quota(const char *root) {
  char groups[8192], *rest = read_text(root, "proc/self/cgroup", groups, sizeof groups);
  double least = INFINITY;
  /* Each line is "number:controllers:group", and version 2 names no controllers. */
  for (char *line; (line = strsep(&rest, "\n"));) {
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    for (char *controller; line && (controller = strsep(&controllers, ","));)
      if (!*controller || strcmp(controller, "cpu") == 0)
        least = fmin(least, quota_of_lineage(root, line, !*controller));
  }
  return isinf(least) ? 0 : least;
}

bool lt_os_has_arm_dot_product(void) {
#if defined(__aarch64__) && defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__aarch64__) && defined(__APPLE__)
  int present = 0;
  size_t size = sizeof present;
  return sysctlbyname("hw.optional.arm.FEAT_DotProd", &present, &size, NULL, 0) == 0 && present;
#else
  return false;
#endif
}

bool lt_thread_start(pthread_t *thread, void *(*body)(void *), void *argument) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  bool started = pthread_create(thread, NULL, body, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return started;
}

void lt_os_yield(void) {
  sched_yield();
}

void lt_os_sleep(int milliseconds) {
  poll(NULL, 0, milliseconds);
}

static double seconds_of(struct timespec time) {
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return seconds_of(now);
}

double lt_clock(void) {
  return read_clock(CLOCK_MONOTONIC);
}

double lt_os_thread_clock(void) {
  return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

/* Asking malloc would move glibc's thresholds. */
bool lt_os_has_room(size_t bytes) {
  void *room = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return room != MAP_FAILED && munmap(room, bytes) == 0;
}

const void *lt_os_find_bytes(const void *bytes, size_t count, const void *wanted, size_t wanted_count) {
  return memmem(bytes, count, wanted, wanted_count);
}

void lt_os_prefer_huge_pages(void *start, size_t bytes) {
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#else
  (void)start, (void)bytes;
#endif
}

static bool map_open_file(int file, void **data, size_t *bytes) {
  struct stat about;
  if (fstat(file, &about) != 0) return false;
  if (!S_ISREG(about.st_mode)) {
    errno = S_ISDIR(about.st_mode) ? EISDIR : ENODEV;
    return false;
  }
  *bytes = (size_t)about.st_size;
  *data =
      *bytes > 0 ? mmap(NULL, *bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file, 0) : NULL;
  return *data != MAP_FAILED;
}

bool lt_os_map(const char *path, void **data, size_t *bytes) {
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return false;
  bool mapped = map_open_file(file, data, bytes);
  lt_os_close(file);
  return mapped;
}

void lt_os_unmap(void *data, size_t bytes) {
  munmap(data, bytes);
}

void lt_os_release_pages(void *start, size_t bytes) {
  size_t into_page = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
  madvise((char *)start - into_page, into_page + bytes, MADV_DONTNEED);
}

bool lt_os_open(const char *path, lt_os_mode mode, lt_os_file *file) {
  static const int flags[] = {O_RDONLY, O_WRONLY | O_CREAT | O_APPEND, O_WRONLY | O_CREAT | O_EXCL};
  *file = open(path, flags[mode] | O_CLOEXEC, 0666);
  return *file >= 0;
}

void lt_os_close(lt_os_file file) {
  int reason = errno;
  close((int)file);
  errno = reason;
}

lt_os_file lt_os_standard_error(void) {
  return STDERR_FILENO;
}

bool lt_os_read(lt_os_file file, void *bytes, size_t count, size_t *got) {
  for (*got = 0; *got < count;) {
    ssize_t more = read((int)file, (char *)bytes + *got, count - *got);
    if (more == 0) break;
    if (more < 0 && errno != EINTR) return false;
    if (more > 0) *got += (size_t)more;
  }
  return true;
}

bool lt_os_write(lt_os_file file, const void *bytes, size_t count) {
  for (size_t done = 0; done < count;) {
    ssize_t more = write((int)file, (const char *)bytes + done, count - done);
    if (more < 0 && errno != EINTR) return false;
    if (more > 0) done += (size_t)more;
  }
  return true;
}

/* EINVAL means a file system that has nothing to flush. */
bool lt_os_sync(lt_os_file file) {
  return fsync((int)file) == 0 || errno == EINVAL;
}

bool lt_os_sync_folder(const char *path) {
  lt_os_file folder = 0;
  if (!lt_os_open(path, LT_OS_READ, &folder)) return false;
  bool synced = lt_os_sync(folder);
  lt_os_close(folder);
  return synced;
}

bool lt_os_try_lock(lt_os_file file, bool *locked) {
  *locked = flock((int)file, LOCK_EX | LOCK_NB) == 0;
  if (!*locked && (errno == ENOTSUP || errno == ENOSYS)) errno = ENOLCK;
  return *locked || errno == EWOULDBLOCK || errno == EINTR;
}

bool lt_os_describe(const char *path, bool follow_links, lt_os_status *status) {
  struct stat about;
  *status = (lt_os_status){.kind = LT_OS_MISSING};
  if (fstatat(AT_FDCWD, path, &about, follow_links ? 0 : AT_SYMLINK_NOFOLLOW) != 0)
    return errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG;
  lt_os_kind kind = S_ISDIR(about.st_mode) ? LT_OS_FOLDER : S_ISLNK(about.st_mode) ? LT_OS_LINK : LT_OS_FILE;
  *status = (lt_os_status){kind, about.st_size, seconds_of(about.st_mtim)};
  return true;
}

bool lt_os_copy_permissions(const char *model, const char *path) {
  struct stat about;
  return stat(model, &about) == 0 && chmod(path, about.st_mode & 0777) == 0;
}

bool lt_os_make_folder(const char *path, bool owner_only) {
  return mkdir(path, owner_only ? 0700 : 0777) == 0;
}

bool lt_os_remove(const char *path) {
  return remove(path) == 0;
}

bool lt_os_rename(const char *from, const char *to) {
  return rename(from, to) == 0;
}

bool lt_os_make_link(const char *target, const char *path) {
  return symlink(target, path) == 0;
}

bool lt_os_real_path(const char *path, char resolved[LT_OS_LONGEST_PATH]) {
  _Static_assert(LT_OS_LONGEST_PATH >= PATH_MAX, "realpath writes up to PATH_MAX bytes");
  return realpath(path, resolved) != NULL;
}

lt_os_listing *lt_os_open_listing(const char *folder) {
  return (lt_os_listing *)opendir(folder);
}

void lt_os_close_listing(lt_os_listing *listing) {
  closedir((DIR *)listing);
}

const char *lt_os_next_name(lt_os_listing *listing) {
  errno = 0;
  const struct dirent *entry = readdir((DIR *)listing);
  return entry ? entry->d_name : NULL;
}

lt_os_decoder *lt_os_open_decoder(const char *encoding) {
  iconv_t decoder = iconv_open("UTF-8", encoding);
  return (intptr_t)decoder == -1 ? NULL : (lt_os_decoder *)decoder;
}

void lt_os_close_decoder(lt_os_decoder *decoder) {
  iconv_close((iconv_t)decoder);
}

int lt_os_decode(lt_os_decoder *decoder, char **input, size_t *unread, char **output, size_t *room) {
  return iconv((iconv_t)decoder, input, unread, output, room) == (size_t)-1 ? errno : 0;
}
