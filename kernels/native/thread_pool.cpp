#include "thread_pool.h"

#include <chrono>

namespace chatcore {
namespace {

// This is longer than the gap between two steps, so a decoding engine never waits for a wake-up.
constexpr int kWorkerPatience = 2000;
// A task that takes much longer has lost its core. The caller's sleep then frees one for it.
constexpr int kCallerPatience = 150;

void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

}  // namespace

template <class Condition>
void ThreadPool::Waiting::until(int patience_microseconds, const Condition& condition) {
    using Clock = std::chrono::steady_clock;
    if (condition()) return;
    const auto start = Clock::now();
    for (int spins = 1; !condition(); ++spins) {
        relax();
        if (spins % 64) continue;
        const auto waited = std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - start).count();
        if (waited > patience_microseconds) {
            std::unique_lock<std::mutex> lock(mutex);
            ++num_sleeping;
            wake.wait(lock, condition);
            --num_sleeping;
        } else if (waited > kCallerPatience) {
            std::this_thread::yield();  // Between steps, Python's other threads need this core.
        }
    }
}

void ThreadPool::Waiting::notify() {
    if (num_sleeping > 0) {
        { std::lock_guard<std::mutex> lock(mutex); }
        wake.notify_all();
    }
}

ThreadPool::ThreadPool(int num_threads) : shares_(num_threads) {
    try {
        for (int thread = 1; thread < num_threads; ++thread)
            workers_.emplace_back([this, thread] { serve(thread); });
    } catch (...) {
        stop();
        throw;
    }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
    is_stopping_ = true;
    ++round_;
    for_round_.notify();
    for (auto& worker : workers_) worker.join();
}

void ThreadPool::run(int num_tasks, const void* context, Task task) {
    if (num_tasks == 0) return;
    if (num_tasks == 1) return task(context, 0);
    task_ = task;
    context_ = context;
    num_unfinished_.store(num_tasks, std::memory_order_relaxed);
    const uint64_t num_threads = shares_.size();
    for (uint64_t thread = 0; thread < num_threads; ++thread) {
        const uint64_t first = num_tasks * thread / num_threads, end = num_tasks * (thread + 1) / num_threads;
        shares_[thread].range.store(end << 32 | first, std::memory_order_release);
    }
    ++round_;
    for_round_.notify();
    work(0);
    for_end_.until(kCallerPatience, [this] { return num_unfinished_ == 0; });
}

void ThreadPool::serve(int thread) {
    for (uint64_t seen = 0;; work(thread)) {
        for_round_.until(kWorkerPatience, [&] { return round_ != seen; });
        seen = round_;
        if (is_stopping_) return;
    }
}

void ThreadPool::work(int thread) {
    int num_done = 0;
    for (size_t turn = 0; turn < shares_.size(); ++turn) {
        Share& share = shares_[(thread + turn) % shares_.size()];
        for (;; ++num_done) {
            const uint64_t range = share.range.fetch_add(1, std::memory_order_acquire);
            if (uint32_t(range) >= range >> 32) break;
            task_(context_, int(uint32_t(range)));
        }
    }
    if (num_done && (num_unfinished_ -= num_done) == 0) for_end_.notify();
}

}  // namespace chatcore
