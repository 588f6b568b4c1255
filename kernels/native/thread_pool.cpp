#include "thread_pool.h"

#include <chrono>

namespace chatcore {
namespace {

constexpr int kSpinsBeforeYield = 256;
// Longer than the gap between two steps, so that a decoding engine never waits for a wake-up.
constexpr auto kPatience = std::chrono::milliseconds(2);

void relax(int spins) {
    if (spins >= kSpinsBeforeYield) return std::this_thread::yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

}  // namespace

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
    task_ = nullptr;
    start_round();
    for (auto& worker : workers_) worker.join();
}

void ThreadPool::run(int num_tasks, const void* context, Task task) {
    if (num_tasks == 0) return;
    if (num_tasks == 1) return task(context, 0);
    const int64_t num_threads = shares_.size();
    for (int64_t thread = 0; thread < num_threads; ++thread) {
        shares_[thread].next.store(num_tasks * thread / num_threads, std::memory_order_relaxed);
        shares_[thread].end = num_tasks * (thread + 1) / num_threads;
    }
    task_ = task;
    context_ = context;
    busy_.store(num_threads - 1, std::memory_order_relaxed);
    start_round();
    work(0);
    for (int spins = 0; busy_.load(std::memory_order_acquire) != 0; spins += spins < kSpinsBeforeYield)
        relax(spins);
}

void ThreadPool::start_round() {
    ++round_;
    if (sleeping_ > 0) {
        std::lock_guard<std::mutex> lock(mutex_);
        wake_.notify_all();
    }
}

void ThreadPool::serve(int thread) {
    for (uint64_t round = 1;; ++round) {
        await_round(round);
        if (!task_) return;
        work(thread);
        busy_.fetch_sub(1, std::memory_order_release);
    }
}

void ThreadPool::await_round(uint64_t round) {
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    for (int spins = 0; round_ < round; ++spins) {
        relax(spins);
        if (spins > kSpinsBeforeYield && std::chrono::steady_clock::now() > deadline) {
            std::unique_lock<std::mutex> lock(mutex_);
            ++sleeping_;
            wake_.wait(lock, [&] { return round_ >= round; });
            --sleeping_;
        }
    }
}

void ThreadPool::work(int thread) {
    for (size_t turn = 0; turn < shares_.size(); ++turn) {
        Share& share = shares_[(thread + turn) % shares_.size()];
        for (int task; (task = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;)
            task_(context_, task);
    }
}

}  // namespace chatcore
