"""Run each as `python -m benchmarks.NAME`, or all with `make bench`."""
