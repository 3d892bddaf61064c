/* Preloaded, this keeps a process's wall clock from advancing more than 6 ms between two readings.
   So a busy machine makes a fast clock run slower, and cannot make it skip ahead.
   The file `now` holds the time in nanoseconds, for the test to set at the start and then to read. */

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const long long SECOND = 1000000000, MAX_STEP = 6000000;
static atomic_llong *now, last_reading;

__attribute__((constructor)) static void share(void) {
    now = mmap(0, sizeof *now, PROT_READ | PROT_WRITE, MAP_SHARED, open("now", O_RDWR), 0);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int failed = syscall(SYS_clock_gettime, clock, time);
    if (!failed && clock == CLOCK_REALTIME) {
        long long reading = time->tv_sec * SECOND + time->tv_nsec;
        long long passed = reading - atomic_exchange(&last_reading, reading);
        long long shown = *now += passed < 0 ? 0 : passed < MAX_STEP ? passed : MAX_STEP;
        *time = (struct timespec){shown / SECOND, shown % SECOND};
    }
    return failed;
}
