/* Preloaded into a program, this counts its requests for memory, and prints the count when it ends. */
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* memory, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

atomic_long allocations;

static void* counted(void* memory) {
  ++allocations;
  return memory;
}

void* malloc(size_t bytes) { return counted(__libc_malloc(bytes)); }
void* calloc(size_t count, size_t bytes) { return counted(__libc_calloc(count, bytes)); }
void* realloc(void* memory, size_t bytes) { return counted(__libc_realloc(memory, bytes)); }
void* aligned_alloc(size_t alignment, size_t bytes) { return counted(__libc_memalign(alignment, bytes)); }

int posix_memalign(void** memory, size_t alignment, size_t bytes) {
  *memory = aligned_alloc(alignment, bytes);
  return *memory == NULL;
}

void* mmap(void* place, size_t bytes, int protection, int flags, int file, off_t offset) {
  return counted((void*)syscall(SYS_mmap, place, bytes, protection, flags, file, offset));
}

__attribute__((destructor)) static void report(void) { fprintf(stderr, "%ld\n", (long)allocations); }
