/* All that the core asks of the operating system, beyond C11 and POSIX threads. posix.c and windows.c supply
   it. Paths are UTF-8. A call that fails returns false or NULL, and leaves the reason in errno. */
#ifndef LT_OS_OS_H
#define LT_OS_OS_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* "linux", "macos", "windows", or "posix" for any other. */
extern const char lt_os_name[];

/* The process. */

/* Keeps this module loaded when the host unloads it, since a worker may still be leaving its code. */
void lt_os_pin_module(void);

/* Never 0. It changes in a child of fork, which has lost its threads. */
int64_t lt_os_process(void);

/* Copies a variable's value, cut to fit, and returns its whole length; or -1 if it is not set. */
ptrdiff_t lt_os_environment(const char *name, char *value, size_t capacity);

bool lt_os_random(void *bytes, size_t count);

/* The columns of standard error, or 0 if it is no terminal. */
int lt_os_terminal_width(void);

/* Processors, threads and time. */

/* The number of processors that this process may use, within its container's quota. */
int lt_os_processors(void);

/* The processors' worth of time that Linux's control groups allow this process, or 0 if there is no limit.
   /proc and /sys are looked for under `root`. */
double lt_os_cpu_quota(const char *root);

/* Whether a 64-bit ARM processor has the int8 dot product (sdot). */
bool lt_os_has_arm_dot_product(void);

/* Starts a thread that receives no signals. */
bool lt_thread_start(pthread_t *thread, void *(*body)(void *), void *argument);

void lt_os_yield(void);
void lt_os_sleep(int milliseconds);

/* Seconds on a monotonic clock. */
double lt_clock(void);

/* The seconds for which the calling thread has run. */
double lt_os_thread_clock(void);

/* Memory. */

/* Whether the system would grant that much memory now. */
bool lt_os_has_room(size_t bytes);

void lt_os_prefer_huge_pages(void *start, size_t bytes);

/* Maps a whole regular file, copy-on-write. An empty one gives no mapping, and NULL in `data`. */
bool lt_os_map(const char *path, void **data, size_t *bytes);
void lt_os_unmap(void *data, size_t bytes);

/* Lets go of the pages under part of a mapping that was never written to. They are read again if needed. */
void lt_os_release_pages(void *start, size_t bytes);

/* Open files. Child processes don't inherit them. */

typedef intptr_t lt_os_file;
typedef enum { LT_OS_READ, LT_OS_APPEND, LT_OS_CREATE /* fails if the file exists */ } lt_os_mode;

bool lt_os_open(const char *path, lt_os_mode mode, lt_os_file *file);
void lt_os_close(lt_os_file file);
lt_os_file lt_os_standard_error(void);

/* Reads fewer bytes than `count` only at the end of the file. */
bool lt_os_read(lt_os_file file, void *bytes, size_t count, size_t *got);
bool lt_os_write(lt_os_file file, const void *bytes, size_t count);

/* Returns once the contents are on the disk. */
bool lt_os_sync(lt_os_file file);

/* The same for the names in a folder. Windows has no such call, and journals them. */
bool lt_os_sync_folder(const char *path);

/* Takes an exclusive advisory lock, which lasts until the file is closed, unless another holds it. It fails
   with ENOLCK on a file system that has no locks. */
bool lt_os_try_lock(lt_os_file file, bool *locked);

/* Names. */

typedef enum { LT_OS_MISSING, LT_OS_FILE, LT_OS_FOLDER, LT_OS_LINK } lt_os_kind;

typedef struct {
  lt_os_kind kind;
  int64_t bytes;
  double modified; /* seconds since 1970 */
} lt_os_status;

/* A path that is not there is no failure. */
bool lt_os_describe(const char *path, bool follow_links, lt_os_status *status);

/* Gives `path` the permission bits of `model`. On Windows files take their folder's, and this does nothing.
 */
bool lt_os_copy_permissions(const char *model, const char *path);

bool lt_os_make_folder(const char *path, bool owner_only);

/* Removes a file, a link or an empty folder. */
bool lt_os_remove(const char *path);

/* Replaces any file at `to` in one step. Windows refuses if that file is mapped. */
bool lt_os_rename(const char *from, const char *to);

bool lt_os_make_link(const char *target, const char *path);

enum { LT_OS_LONGEST_PATH = 4096 };

/* The absolute form of a path that exists, with links resolved and with "/" between its names. */
bool lt_os_real_path(const char *path, char resolved[LT_OS_LONGEST_PATH]);

typedef struct lt_os_listing lt_os_listing;

lt_os_listing *lt_os_open_listing(const char *folder);
void lt_os_close_listing(lt_os_listing *listing);

/* The next name, "." and ".." among them, valid until the next call. At the end it gives NULL with errno 0.
 */
const char *lt_os_next_name(lt_os_listing *listing);

#endif
