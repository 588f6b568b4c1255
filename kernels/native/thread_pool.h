#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace chatcore {

// Fork and join, for one caller at a time. The caller is one of the threads.
class ThreadPool {
public:
    explicit ThreadPool(int num_threads);
    ~ThreadPool();

    // Each thread walks its own run of the tasks in order, which keeps its reads sequential, and
    // then helps with the others' runs, which evens out slow or interrupted cores.
    template <class Function>
    void for_each(int num_tasks, const Function& function) {
        run(num_tasks, &function,
            [](const void* context, int task) { (*static_cast<const Function*>(context))(task); });
    }

private:
    using Task = void (*)(const void* context, int task);
    struct alignas(128) Share {
        std::atomic<int> next{0};
        int end = 0;
    };

    void run(int num_tasks, const void* context, Task task);
    void serve(int thread);
    void await_round(uint64_t round);
    void work(int thread);
    void start_round();
    void stop();

    std::vector<Share> shares_;
    std::vector<std::thread> workers_;
    Task task_ = nullptr;  // Null in a round tells the workers to exit.
    const void* context_ = nullptr;
    alignas(128) std::atomic<uint64_t> round_{0};
    alignas(128) std::atomic<int> busy_{0};
    std::atomic<int> sleeping_{0};
    std::mutex mutex_;
    std::condition_variable wake_;
};

}  // namespace chatcore
