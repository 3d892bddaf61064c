/* Preloaded, this sets one process's wall clock back a day once the file `set-back` exists. */

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int failed = syscall(SYS_clock_gettime, clock, time);
    if (!failed && clock == CLOCK_REALTIME && access("set-back", F_OK) == 0) {
        time->tv_sec -= 24 * 60 * 60;
    }
    return failed;
}
