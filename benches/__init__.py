"""The benchmarks, which `scripts/bench` runs. `docs/performance.md` gives the method of each."""
