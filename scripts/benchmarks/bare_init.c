// The init of the bare VMs: mounts the image under a write layer, then runs its arguments.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call) ((call) < 0 ? err(1, #call) : (void)0)

static int attach(const char *source, const char *target, const char *kind, unsigned long flags, const char *options) {
  mkdir(target, 0755);
  return mount(source, target, kind, flags, options);
}

int main(int, char **arguments) {
  glob_t modules;
  glob("/modules/*", 0, NULL, &modules);
  for (size_t i = 0; i < modules.gl_pathc; i++) MUST(syscall(SYS_finit_module, open(modules.gl_pathv[i], O_RDONLY), "", 0));

  MUST(attach("dev", "/dev", "devtmpfs", 0, ""));
  int image_is_first = attach("/dev/vda", "/image", "erofs", MS_RDONLY, "") == 0;
  if (!image_is_first) MUST(attach("/dev/vdb", "/image", "erofs", MS_RDONLY, ""));
  MUST(attach(image_is_first ? "/dev/vdb" : "/dev/vda", "/disk", "ext4", 0, "noinit_itable"));
  mkdir("/disk/upper", 0755);
  mkdir("/disk/work", 0755);
  MUST(attach("root", "/root", "overlay", 0, "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work"));
  MUST(chroot("/root"));
  MUST(chdir("/"));
  MUST(attach("dev", "/dev", "devtmpfs", 0, ""));
  MUST(attach("proc", "/proc", "proc", 0, ""));

  // The address that QEMU's user networking forwards to, and that bare_firecracker.py dials.
  int any = socket(AF_INET, SOCK_DGRAM, 0);
  struct ifreq link = {.ifr_name = "eth0"};
  *(struct sockaddr_in *)&link.ifr_addr = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {inet_addr("10.0.2.15")}};
  MUST(ioctl(any, SIOCSIFADDR, &link));
  link.ifr_flags = IFF_UP;
  MUST(ioctl(any, SIOCSIFFLAGS, &link));

  setenv("PATH", "/usr/local/bin:/usr/bin", 1);
  if (fork() == 0) MUST(execvp(arguments[1], arguments + 1));
  int status;
  if (wait(&status) < 0 || status != 0) errx(1, "the command failed");
  puts("the command has ended");
  pause();
}
