/* os.h for Windows 7 and later. Files are opened so that others may rename or remove them meanwhile, as on
   POSIX. */
#include "os/os.h"

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <bcrypt.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#define SHARE_ALL (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)
#define LONG_PREFIX L"\\\\?\\"

enum {
  LARGEST_TRANSFER = 1 << 30,
  /* Virus scanners and indexers hold a new file for a moment, during which it cannot be renamed. */
  RENAME_TRIES = 10,
  RENAME_WAIT_MILLISECONDS = 20
};

const char lt_os_name[] = "windows";

/* Passes on whether a call succeeded, and if not, sets errno from the last error. */
static bool checked(bool succeeded) {
  if (succeeded) return true;
  switch (GetLastError()) {
  case ERROR_FILE_NOT_FOUND:
  case ERROR_PATH_NOT_FOUND:
  case ERROR_INVALID_NAME:
  case ERROR_INVALID_DRIVE:
  case ERROR_BAD_NETPATH:
  case ERROR_BAD_PATHNAME: errno = ENOENT; break;
  case ERROR_FILE_EXISTS:
  case ERROR_ALREADY_EXISTS: errno = EEXIST; break;
  case ERROR_ACCESS_DENIED:
  case ERROR_WRITE_PROTECT:
  case ERROR_PRIVILEGE_NOT_HELD: errno = EACCES; break;
  case ERROR_SHARING_VIOLATION:
  case ERROR_LOCK_VIOLATION:
  case ERROR_USER_MAPPED_FILE: errno = EBUSY; break;
  case ERROR_DISK_FULL:
  case ERROR_HANDLE_DISK_FULL: errno = ENOSPC; break;
  case ERROR_NOT_ENOUGH_MEMORY:
  case ERROR_COMMITMENT_LIMIT: errno = ENOMEM; break;
  case ERROR_DIRECTORY: errno = ENOTDIR; break;
  case ERROR_DIR_NOT_EMPTY: errno = ENOTEMPTY; break;
  case ERROR_NOT_SAME_DEVICE: errno = EXDEV; break;
  case ERROR_NO_UNICODE_TRANSLATION: errno = EILSEQ; break;
  case ERROR_INSUFFICIENT_BUFFER:
  case ERROR_FILENAME_EXCED_RANGE: errno = ENAMETOOLONG; break;
  default: errno = EIO;
  }
  return false;
}

static bool fail(int reason) {
  errno = reason;
  return false;
}

static bool to_wide(const char *text, wchar_t wide[LT_OS_LONGEST_PATH]) {
  return checked(MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide, LT_OS_LONGEST_PATH));
}

/* Returns the bytes that the text takes, with its zero. With no capacity it only counts. */
static int to_utf8(const wchar_t *wide, char *text, size_t capacity) {
  return WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, (int)capacity, NULL, NULL);
}

/* Past 248 characters a path must be absolute and carry a prefix. */
static bool to_path(const char *path, wchar_t wide[LT_OS_LONGEST_PATH]) {
  enum { LONGEST_PLAIN = 247, SPARE = 8 };
  wchar_t full[LT_OS_LONGEST_PATH - SPARE];
  if (!to_wide(path, wide)) return false;
  DWORD length = GetFullPathNameW(wide, ARRAYSIZE(full), full, NULL);
  if (length >= ARRAYSIZE(full)) return fail(ENAMETOOLONG);
  if (length <= LONGEST_PLAIN || wcsncmp(full, LONG_PREFIX, 4) == 0) return true;
  bool on_network = full[0] == L'\\';
  wcscat(wcscpy(wide, on_network ? LONG_PREFIX L"UNC" : LONG_PREFIX), full + on_network);
  return true;
}

static bool open_handle(const char *path, DWORD access, DWORD disposition, DWORD flags, HANDLE *handle) {
  wchar_t wide[LT_OS_LONGEST_PATH];
  if (!to_path(path, wide)) return false;
  *handle = CreateFileW(wide, access, SHARE_ALL, NULL, disposition, flags, NULL);
  if (checked(*handle != INVALID_HANDLE_VALUE)) return true;
  DWORD attributes = GetFileAttributesW(wide);
  bool is_folder = attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY);
  return fail(is_folder && errno == EACCES ? EISDIR : errno);
}

static int64_t joined(DWORD high, DWORD low) {
  return (int64_t)high << 32 | low;
}

static double seconds_of(FILETIME time) {
  return 1e-7 * (double)joined(time.dwHighDateTime, time.dwLowDateTime);
}

void lt_os_pin_module(void) {
  HMODULE module;
  GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, lt_os_name,
                     &module);
}

int64_t lt_os_process(void) {
  return GetCurrentProcessId();
}

ptrdiff_t lt_os_environment(const char *name, char *value, size_t capacity) {
  wchar_t wide_name[LT_OS_LONGEST_PATH], wide[LT_OS_LONGEST_PATH] = {0};
  char text[3 * LT_OS_LONGEST_PATH];
  if (!to_wide(name, wide_name)) return -1;
  DWORD length = GetEnvironmentVariableW(wide_name, wide, ARRAYSIZE(wide));
  if (length == 0 || length >= ARRAYSIZE(wide)) return -1;
  size_t bytes = (size_t)to_utf8(wide, text, sizeof text) - 1;
  if (capacity > 0) *(char *)mempcpy(value, text, bytes < capacity ? bytes : capacity - 1) = '\0';
  return (ptrdiff_t)bytes;
}

bool lt_os_random(void *bytes, size_t count) {
  return BCryptGenRandom(NULL, bytes, (ULONG)count, BCRYPT_USE_SYSTEM_PREFERRED_RNG) == 0 || fail(EIO);
}

int lt_os_terminal_width(void) {
  CONSOLE_SCREEN_BUFFER_INFO screen;
  if (!GetConsoleScreenBufferInfo(GetStdHandle(STD_ERROR_HANDLE), &screen)) return 0;
  return screen.srWindow.Right - screen.srWindow.Left + 1;
}

int lt_os_processors(void) {
  DWORD_PTR allowed = 0, all = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed)
    return __builtin_popcountll(allowed);
  return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

double lt_os_cpu_quota(const char *root) {
  (void)root;
  return 0;
}

bool lt_os_has_arm_dot_product(void) {
  return false;
}

bool lt_thread_start(pthread_t *thread, void *(*body)(void *), void *argument) {
  return pthread_create(thread, NULL, body, argument) == 0;
}

void lt_os_yield(void) {
  SwitchToThread();
}

void lt_os_sleep(int milliseconds) {
  Sleep((DWORD)milliseconds);
}

double lt_clock(void) {
  LARGE_INTEGER ticks, ticks_a_second;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&ticks_a_second);
  return (double)ticks.QuadPart / (double)ticks_a_second.QuadPart;
}

double lt_os_thread_clock(void) {
  FILETIME created, ended, kernel = {0}, user = {0};
  GetThreadTimes(GetCurrentThread(), &created, &ended, &kernel, &user);
  return seconds_of(kernel) + seconds_of(user);
}

bool lt_os_has_room(size_t bytes) {
  void *room = VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  return room && VirtualFree(room, 0, MEM_RELEASE);
}

/* Large pages need a privilege that games don't have. */
void lt_os_prefer_huge_pages(void *start, size_t bytes) {
  (void)start, (void)bytes;
}

static bool map_open_file(HANDLE file, void **data, size_t *bytes) {
  LARGE_INTEGER size;
  if (!checked(GetFileSizeEx(file, &size))) return false;
  *data = NULL, *bytes = (size_t)size.QuadPart;
  if (*bytes == 0) return true;
  HANDLE mapping = CreateFileMappingW(file, NULL, PAGE_WRITECOPY, 0, 0, NULL);
  if (!checked(mapping)) return false;
  *data = MapViewOfFile(mapping, FILE_MAP_COPY, 0, 0, 0);
  bool mapped = checked(*data);
  CloseHandle(mapping);
  return mapped;
}

bool lt_os_map(const char *path, void **data, size_t *bytes) {
  HANDLE file;
  if (!open_handle(path, GENERIC_READ, OPEN_EXISTING, 0, &file)) return false;
  bool mapped = map_open_file(file, data, bytes);
  CloseHandle(file);
  return mapped;
}

void lt_os_unmap(void *data, size_t bytes) {
  (void)bytes;
  UnmapViewOfFile(data);
}

/* Unlocking pages that are not locked takes them out of the working set. */
void lt_os_release_pages(void *start, size_t bytes) {
  VirtualUnlock(start, bytes);
}

static HANDLE handle_of(lt_os_file file) {
  return (HANDLE)file; // NOLINT(performance-no-int-to-ptr): a handle is a number
}

bool lt_os_open(const char *path, lt_os_mode mode, lt_os_file *file) {
  static const DWORD dispositions[] = {OPEN_EXISTING, OPEN_ALWAYS, CREATE_NEW};
  HANDLE handle;
  if (!open_handle(path, mode == LT_OS_READ ? GENERIC_READ : GENERIC_WRITE, dispositions[mode], 0, &handle))
    return false;
  *file = (lt_os_file)handle;
  return true;
}

void lt_os_close(lt_os_file file) {
  CloseHandle(handle_of(file));
}

lt_os_file lt_os_standard_error(void) {
  return (lt_os_file)GetStdHandle(STD_ERROR_HANDLE);
}

static DWORD transfer_size(size_t left) {
  return left < LARGEST_TRANSFER ? (DWORD)left : LARGEST_TRANSFER;
}

bool lt_os_read(lt_os_file file, void *bytes, size_t count, size_t *got) {
  DWORD more = 1;
  for (*got = 0; *got < count && more > 0; *got += more)
    if (!ReadFile(handle_of(file), (char *)bytes + *got, transfer_size(count - *got), &more, NULL))
      return checked(GetLastError() == ERROR_BROKEN_PIPE);
  return true;
}

/* Every mode of writing writes at the end of the file, which this offset stands for. */
bool lt_os_write(lt_os_file file, const void *bytes, size_t count) {
  DWORD more = 0;
  for (size_t done = 0; done < count; done += more) {
    OVERLAPPED end = {.Offset = MAXDWORD, .OffsetHigh = MAXDWORD};
    OVERLAPPED *place = GetFileType(handle_of(file)) == FILE_TYPE_DISK ? &end : NULL;
    if (!checked(WriteFile(handle_of(file), (const char *)bytes + done, transfer_size(count - done), &more,
                           place)))
      return false;
  }
  return true;
}

bool lt_os_sync(lt_os_file file) {
  return checked(FlushFileBuffers(handle_of(file)));
}

bool lt_os_sync_folder(const char *path) {
  (void)path;
  return true;
}

/* Windows enforces its locks, so this takes a byte far beyond any that is read. */
bool lt_os_try_lock(lt_os_file file, bool *locked) {
  OVERLAPPED beyond = {.OffsetHigh = MAXLONG};
  *locked =
      LockFileEx(handle_of(file), LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, &beyond);
  if (!*locked && GetLastError() == ERROR_NOT_SUPPORTED) return fail(ENOLCK);
  return checked(*locked || GetLastError() == ERROR_LOCK_VIOLATION);
}

/* Cloud folders are reparse points too. Only symbolic links and junctions stand for another name. */
static bool is_link(HANDLE handle) {
  FILE_ATTRIBUTE_TAG_INFO tag;
  return GetFileInformationByHandleEx(handle, FileAttributeTagInfo, &tag, sizeof tag) &&
         (tag.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) && IsReparseTagNameSurrogate(tag.ReparseTag);
}

bool lt_os_describe(const char *path, bool follow_links, lt_os_status *status) {
  const double seconds_before_1970 = 11644473600;
  DWORD flags = FILE_FLAG_BACKUP_SEMANTICS | (follow_links ? 0 : FILE_FLAG_OPEN_REPARSE_POINT);
  HANDLE handle;
  *status = (lt_os_status){.kind = LT_OS_MISSING};
  if (!open_handle(path, FILE_READ_ATTRIBUTES, OPEN_EXISTING, flags, &handle))
    return errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG;
  BY_HANDLE_FILE_INFORMATION about;
  bool described = checked(GetFileInformationByHandle(handle, &about));
  if (described) {
    bool is_folder = about.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY;
    status->kind = !follow_links && is_link(handle) ? LT_OS_LINK : is_folder ? LT_OS_FOLDER : LT_OS_FILE;
    status->bytes = joined(about.nFileSizeHigh, about.nFileSizeLow);
    status->modified = seconds_of(about.ftLastWriteTime) - seconds_before_1970;
  }
  CloseHandle(handle);
  return described;
}

bool lt_os_copy_permissions(const char *model, const char *path) {
  (void)model, (void)path;
  return true;
}

/* The folder for temporary files is the user's own already. */
bool lt_os_make_folder(const char *path, bool owner_only) {
  (void)owner_only;
  wchar_t wide[LT_OS_LONGEST_PATH];
  return to_path(path, wide) && checked(CreateDirectoryW(wide, NULL));
}

bool lt_os_remove(const char *path) {
  wchar_t wide[LT_OS_LONGEST_PATH];
  if (!to_path(path, wide)) return false;
  DWORD attributes = GetFileAttributesW(wide);
  if (!checked(attributes != INVALID_FILE_ATTRIBUTES)) return false;
  return checked(attributes & FILE_ATTRIBUTE_DIRECTORY ? RemoveDirectoryW(wide) : DeleteFileW(wide));
}

bool lt_os_rename(const char *from, const char *to) {
  wchar_t wide_from[LT_OS_LONGEST_PATH], wide_to[LT_OS_LONGEST_PATH];
  if (!to_path(from, wide_from) || !to_path(to, wide_to)) return false;
  for (int tries = 1; !checked(MoveFileExW(wide_from, wide_to, MOVEFILE_REPLACE_EXISTING)); tries++) {
    if (tries == RENAME_TRIES || (errno != EACCES && errno != EBUSY)) return false;
    Sleep(RENAME_WAIT_MILLISECONDS);
  }
  return true;
}

/* Symbolic links need a privilege, and the Hub's cache does without them. */
bool lt_os_make_link(const char *target, const char *path) {
  (void)target, (void)path;
  return fail(ENOSYS);
}

bool lt_os_real_path(const char *path, char resolved[LT_OS_LONGEST_PATH]) {
  wchar_t wide[LT_OS_LONGEST_PATH];
  HANDLE handle;
  if (!open_handle(path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, &handle)) return false;
  DWORD length = GetFinalPathNameByHandleW(handle, wide, ARRAYSIZE(wide), VOLUME_NAME_DOS);
  bool found = checked(length > 0) && (length < ARRAYSIZE(wide) || fail(ENAMETOOLONG));
  CloseHandle(handle);
  if (!found) return false;
  /* The prefix goes, and "UNC" after it gives way to the two slashes of a network path. */
  bool on_network = wcsncmp(wide, LONG_PREFIX L"UNC\\", 8) == 0;
  wchar_t *start = wide + (on_network ? 6 : 4);
  if (on_network) *start = L'/';
  for (wchar_t *slash = start; (slash = wcschr(slash, L'\\'));) *slash = L'/';
  return checked(to_utf8(start, resolved, LT_OS_LONGEST_PATH));
}

struct lt_os_listing {
  HANDLE search;
  WIN32_FIND_DATAW entry;
  bool entry_given;
  char name[3 * MAX_PATH];
};

lt_os_listing *lt_os_open_listing(const char *folder) {
  wchar_t pattern[LT_OS_LONGEST_PATH + 2];
  lt_os_listing *listing = to_path(folder, pattern) ? calloc(1, sizeof *listing) : NULL;
  if (!listing) return NULL;
  listing->search = FindFirstFileW(wcscat(pattern, L"\\*"), &listing->entry);
  if (checked(listing->search != INVALID_HANDLE_VALUE)) return listing;
  free(listing);
  return NULL;
}

void lt_os_close_listing(lt_os_listing *listing) {
  FindClose(listing->search);
  free(listing);
}

const char *lt_os_next_name(lt_os_listing *listing) {
  errno = 0;
  if (listing->entry_given && !FindNextFileW(listing->search, &listing->entry)) {
    checked(GetLastError() == ERROR_NO_MORE_FILES);
    return NULL;
  }
  listing->entry_given = true;
  return checked(to_utf8(listing->entry.cFileName, listing->name, sizeof listing->name)) ? listing->name
                                                                                         : NULL;
}
