"""One module for each table of docs/performance.md.

Each contender has a process of its own, held to as many CPUs as it has threads. They take short
turns in rotating order, and a turn's time is the median of its calls: see bench/race.py. A peer is
stopped outside its turn, so its threads may spin as they like. Each contender's last result is
checked, against NumPy unless the suite says otherwise. A target is judged before rounding.

Peers are warm, keep their freed memory, and get preallocated outputs where they allow it. Where a
suite times bare kernels, a peer's call overhead is timed on one element and subtracted.
"""
