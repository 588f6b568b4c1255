#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace chatcore {

// Fork and join, for one caller at a time. The caller is one of the threads. A round ends when its
// tasks have, so it does not wait for a worker that the system is not running and that holds none.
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
        // The end is in the high half and the next task in the low, so that one step claims a task.
        std::atomic<uint64_t> range{0};
    };
    // A thread spins for a while before it sleeps, and is woken only if it does sleep.
    struct Waiting {
        std::atomic<int> num_sleeping{0};
        std::mutex mutex;
        std::condition_variable wake;

        template <class Condition>
        void until(int patience_microseconds, const Condition& condition);
        void notify();
    };

    void run(int num_tasks, const void* context, Task task);
    void serve(int thread);
    void work(int thread);
    void stop();

    std::vector<Share> shares_;
    std::vector<std::thread> workers_;
    // A worker reads these only while it holds a task, and the round cannot end then.
    Task task_ = nullptr;
    const void* context_ = nullptr;
    std::atomic<bool> is_stopping_{false};
    alignas(128) std::atomic<uint64_t> round_{0};
    alignas(128) std::atomic<int> num_unfinished_{0};
    alignas(128) Waiting for_round_;
    Waiting for_end_;
};

}  // namespace chatcore
