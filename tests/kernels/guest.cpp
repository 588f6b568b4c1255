// Calls the kernels for a test that runs on another kind of processor. See tests/guest.py.
#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

namespace {

using Word = uint64_t;
constexpr Word kPageBytes = 4096;
enum Message : Word { kWantsPage, kReturnsPage, kResult };

void* pages[1 << 20];
volatile int num_pages;

template <class Function>
void transfer(Function function, int file, void* data, size_t size) {
    for (ssize_t done; size; size -= done, data = static_cast<char*>(data) + done)
        if ((done = function(file, data, size)) <= 0) _exit(0);
}

void send(Message message, Word value) {
    Word words[] = {message, value};
    transfer(write, STDOUT_FILENO, words, sizeof words);
}

void fetch_page(int, siginfo_t* fault, void*) {
    const Word address = Word(fault->si_addr) / kPageBytes * kPageBytes;
    send(kWantsPage, address);
    void* page = mmap((void*)address, kPageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    transfer(read, STDIN_FILENO, pages[num_pages++] = page, kPageBytes);
}

}  // namespace

// The kernels get this one. The C library's zeroes with `dc zva`, which qemu does not resume correctly after a fault.
extern "C" void* memset(void* target, int value, size_t size) noexcept {
    for (size_t index = 0; index < size; ++index) static_cast<volatile char*>(target)[index] = value;
    return target;
}

int main(int, char** arguments) {
    void* library = dlopen(arguments[1], RTLD_NOW);
    if (!library) return 1;
    struct sigaction action {};
    action.sa_sigaction = fetch_page;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, nullptr);
    for (;;) {
        struct {
            char name[32];
            Word given[6];
        } call;
        transfer(read, STDIN_FILENO, &call, sizeof call);
        const auto function = reinterpret_cast<Word (*)(Word, Word, Word, Word, Word, Word)>(dlsym(library, call.name));
        const Word* given = call.given;
        const Word result = function(given[0], given[1], given[2], given[3], given[4], given[5]);
        while (num_pages) {
            void* page = pages[--num_pages];
            send(kReturnsPage, Word(page));
            transfer(write, STDOUT_FILENO, page, kPageBytes);
            munmap(page, kPageBytes);
        }
        send(kResult, result);
    }
}
