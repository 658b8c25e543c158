/* Gives each of MXNet's buffers pages of its own, so that a stray access ends the process.
 *
 * A buffer ends at most 63 bytes before a page that cannot be touched, and its pages are never
 * used again once it is freed. The gaps on both sides hold a pattern, which every call verifies.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 64, PAGE = 4096, GUARD = 16 * PAGE, PATTERN = 0x55, MOST_LIVE = 1 << 14 };
static const size_t ARENA = 1ULL << 42;
static const int RESERVED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

extern void *__libc_memalign(size_t, size_t);
extern void __libc_free(void *);

typedef struct { char *pages, *data; size_t size, span; } Buffer;

static char *arena;
static size_t used;
static Buffer live[MOST_LIVE];
static int count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static size_t rounded_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

static void verify_gap(const char *from, const char *to, size_t size) {
    for (; from < to; from++)
        if (*from != PATTERN) {
            fprintf(stderr, "corrupt: a write beside a buffer of %zu bytes\n", size);
            abort();
        }
}

static void verify_all(void) {
    for (Buffer *b = live; b < live + count; b++) {
        verify_gap(b->data - ALIGNMENT, b->data, b->size);
        verify_gap(b->data + b->size, b->pages + b->span, b->size);
    }
}

int posix_memalign(void **result, size_t alignment, size_t size) {
    size_t padded = rounded_up(size, ALIGNMENT), span = rounded_up(padded + ALIGNMENT, PAGE);
    pthread_mutex_lock(&lock);
    verify_all();
    if (!arena) arena = mmap(NULL, ARENA, PROT_NONE, RESERVED, -1, 0);
    int fits = alignment == ALIGNMENT && count < MOST_LIVE && used + span < ARENA;
    if (fits && mprotect(arena + used, span, PROT_READ | PROT_WRITE) == 0) {
        char *data = arena + used + span - padded;
        memset(data - ALIGNMENT, PATTERN, ALIGNMENT + padded);
        live[count++] = (Buffer){arena + used, data, size, span};
        used += span + GUARD;
        *result = data;
    } else {
        *result = __libc_memalign(alignment, size);
    }
    pthread_mutex_unlock(&lock);
    return *result == NULL;
}

void free(void *data) {
    if (!arena || (char *)data < arena || (char *)data >= arena + ARENA) {
        __libc_free(data);
        return;
    }
    pthread_mutex_lock(&lock);
    verify_all();
    for (Buffer *b = live; b < live + count; b++)
        if (b->data == data) {
            mmap(b->pages, b->span, PROT_NONE, RESERVED | MAP_FIXED, -1, 0);
            *b = live[--count];
        }
    pthread_mutex_unlock(&lock);
}
