"""Background jobs: queues on disk, schedules, child processes that run the jobs, and a cache of results."""
