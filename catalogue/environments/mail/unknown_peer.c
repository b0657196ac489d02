// Preloaded into Dovecot. gVisor answers SO_PEERCRED with the caller's own process id, which makes
// Dovecot refuse every login. It accepts an unknown id, as on systems that cannot tell.

#define _GNU_SOURCE
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int getsockopt(int socket, int level, int name, void *value, socklen_t *length) {
    int status = (int)syscall(SYS_getsockopt, socket, level, name, value, length);
    if (status == 0 && level == SOL_SOCKET && name == SO_PEERCRED) {
        ((struct ucred *)value)->pid = -1;
    }
    return status;
}
