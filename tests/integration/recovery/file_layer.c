/* A library to preload into the server, which stands between it and its data folder. See file_layer.rs.
 *
 * A flush of a file copies its contents to `<notes>/<inode>`. A flush of a folder writes its names there, as lines of
 * `<inode> <d or f> <name>`. Nothing else makes anything last: not a close, not a rename, not O_SYNC. All that the
 * folder holds when the process starts counts as flushed. */

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define MAX_PINNED 65536

/* The file `<notes>/controls`, which the test reads and writes while the server runs. */
static volatile struct {
    uint64_t flushes;
    uint64_t delay_micros;
    uint64_t capacity; /* In bytes. With 0 there is no limit. */
} *controls;

static const char *data;
static const char *notes;
static pthread_mutex_t noting = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t growing = PTHREAD_MUTEX_INITIALIZER;

static void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        abort();
    }
}

static int reopen(int fd, int flags) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    int copy = open(link, flags | O_CLOEXEC);
    require(copy >= 0, "file layer: reopen");
    return copy;
}

static int is_in_data_folder(int fd) {
    char link[32];
    char path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    size_t length = strlen(data);
    return readlink(link, path, sizeof path - 1) > 0 && !strncmp(path, data, length) &&
           (path[length] == '/' || path[length] == '\0');
}

static struct dirent *next_entry(DIR *folder) {
    struct dirent *entry;
    do entry = readdir(folder);
    while (entry && (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")));
    return entry;
}

/* Holds a file open for good, so that no later file gets its inode and, with that, its notes. */
static void pin(int fd, ino_t inode) {
    static ino_t pinned[MAX_PINNED];
    static size_t count;
    for (size_t at = 0; at < count; at++)
        if (pinned[at] == inode) return;
    require(count < MAX_PINNED, "file layer: too many files");
    pinned[count++] = inode;
    reopen(fd, O_PATH);
}

static void note_contents(int fd, FILE *note) {
    static char buffer[1 << 16];
    /* Closing a second descriptor would release SQLite's locks on the file, so its own is used. */
    int source = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY ? reopen(fd, O_RDONLY) : fd;
    ssize_t length;
    for (off_t at = 0; (length = pread(source, buffer, sizeof buffer, at)) > 0; at += length)
        fwrite(buffer, 1, length, note);
    require(length == 0, "file layer: read");
    if (source != fd) close(source);
}

static void note_names(int fd, FILE *note) {
    DIR *folder = fdopendir(reopen(fd, O_RDONLY));
    for (struct dirent *entry; (entry = next_entry(folder));) {
        struct stat status;
        int child = openat(fd, entry->d_name, O_PATH | O_CLOEXEC);
        if (child < 0) continue;
        fstat(child, &status);
        pin(child, status.st_ino);
        fprintf(note, "%ju %c %s\n", (uintmax_t)status.st_ino, S_ISDIR(status.st_mode) ? 'd' : 'f', entry->d_name);
        close(child);
    }
    closedir(folder);
}

/* Notes a file or a folder as it is now. A kill leaves the earlier note or this one, whole. */
static void note(int fd) {
    struct stat status;
    char partial[PATH_MAX];
    char path[PATH_MAX];
    fstat(fd, &status);
    snprintf(partial, sizeof partial, "%s/partial", notes);
    snprintf(path, sizeof path, "%s/%ju", notes, (uintmax_t)status.st_ino);
    pthread_mutex_lock(&noting);
    pin(fd, status.st_ino);
    FILE *file = fopen(partial, "we");
    require(file != NULL, "file layer: create a note");
    (S_ISDIR(status.st_mode) ? note_names : note_contents)(fd, file);
    require(!fclose(file) && !rename(partial, path), "file layer: save a note");
    pthread_mutex_unlock(&noting);
}

static void note_tree(int parent, const char *name) {
    int fd = openat(parent, name, O_RDONLY | O_CLOEXEC);
    require(fd >= 0, name);
    note(fd);
    DIR *folder = fdopendir(fd);
    if (!folder) {
        close(fd);
        return;
    }
    for (struct dirent *entry; (entry = next_entry(folder));) note_tree(fd, entry->d_name);
    closedir(folder);
}

__attribute__((constructor)) static void start(void) {
    char path[PATH_MAX];
    data = getenv("FILE_LAYER_DATA");
    notes = getenv("FILE_LAYER_NOTES");
    snprintf(path, sizeof path, "%s/controls", notes);
    controls = mmap(NULL, sizeof *controls, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR | O_CLOEXEC), 0);
    require(controls != MAP_FAILED, path);
    note_tree(AT_FDCWD, data);
}

/* The real disk is not asked, since the power is never really cut. */
int fsync(int fd) {
    if (is_in_data_folder(fd)) {
        __atomic_add_fetch(&controls->flushes, 1, __ATOMIC_SEQ_CST);
        usleep(controls->delay_micros);
        note(fd);
    }
    return 0;
}

int fdatasync(int fd) { return fsync(fd); }

/* The bytes of a file, or of all those under a folder. The names of one file share its bytes. */
static uint64_t size_of(int parent, const char *name) {
    struct stat status;
    if (fstatat(parent, name, &status, 0) || !status.st_nlink) return 0;
    if (!S_ISDIR(status.st_mode)) return status.st_size / status.st_nlink;
    DIR *folder = fdopendir(openat(parent, name, O_RDONLY | O_CLOEXEC));
    if (!folder) return 0;
    uint64_t size = 0;
    for (struct dirent *entry; (entry = next_entry(folder));) size += size_of(dirfd(folder), entry->d_name);
    closedir(folder);
    return size;
}

static int has_room(int fd, off64_t end) {
    struct stat status;
    fstat(fd, &status);
    return end <= status.st_size || size_of(AT_FDCWD, data) + (end - status.st_size) <= controls->capacity;
}

static off64_t position(int fd) { return lseek64(fd, 0, fcntl(fd, F_GETFL) & O_APPEND ? SEEK_END : SEEK_CUR); }

/* Returns what `call` does, or `failure` if there is no room for the file to reach the offset `end`. */
#define RETURN_IF_ROOM(end, call, failure)                                          \
    if (!controls || !controls->capacity || !is_in_data_folder(fd)) return call;    \
    pthread_mutex_lock(&growing);                                                   \
    ssize_t result = has_room(fd, end) ? call : (errno = ENOSPC, failure);          \
    pthread_mutex_unlock(&growing);                                                 \
    return result

ssize_t write(int fd, const void *bytes, size_t length) {
    RETURN_IF_ROOM(position(fd) + length, REAL(write)(fd, bytes, length), -1);
}

ssize_t writev(int fd, const struct iovec *parts, int count) {
    size_t length = 0;
    for (int at = 0; at < count; at++) length += parts[at].iov_len;
    RETURN_IF_ROOM(position(fd) + length, REAL(writev)(fd, parts, count), -1);
}

ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset) {
    RETURN_IF_ROOM(offset + length, REAL(pwrite64)(fd, bytes, length, offset), -1);
}

int ftruncate64(int fd, off64_t length) { RETURN_IF_ROOM(length, REAL(ftruncate64)(fd, length), -1); }

int fallocate(int fd, int mode, off_t offset, off_t length) {
    RETURN_IF_ROOM(offset + length, REAL(fallocate)(fd, mode, offset, length), -1);
}

int posix_fallocate(int fd, off_t offset, off_t length) {
    RETURN_IF_ROOM(offset + length, REAL(posix_fallocate)(fd, offset, length), ENOSPC);
}
