/* Faults for LD_PRELOAD. Build: gcc -shared -fPIC -o io_faults.so io_faults.c -ldl
 *   IO_FAULT_NO_LOCKS=1   flock fails with ENOLCK, as on an NFS mount without a lock daemon
 *   ioFaultKillAt(n)      SIGKILL in place of the nth pwrite or ftruncate from now */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define NEXT(name, type, ...) ((type(*)(__VA_ARGS__))dlsym(RTLD_NEXT, name))

static long writes_left;

void ioFaultKillAt(long n) { writes_left = n; }
static void count_write(void) { if (writes_left && !--writes_left) raise(SIGKILL); }

int flock(int fd, int operation) {
    if (getenv("IO_FAULT_NO_LOCKS")) { errno = ENOLCK; return -1; }
    return NEXT("flock", int, int, int)(fd, operation);
}
ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
    count_write();
    return NEXT("pwrite64", ssize_t, int, const void *, size_t, off64_t)(fd, data, size, at);
}
ssize_t pwrite(int fd, const void *data, size_t size, off_t at) { return pwrite64(fd, data, size, at); }
int ftruncate64(int fd, off64_t size) {
    count_write();
    return NEXT("ftruncate64", int, int, off64_t)(fd, size);
}
int ftruncate(int fd, off_t size) { return ftruncate64(fd, size); }
