"""Counts the primes below ten million, on two workers.

Run it with `python examples/map/primes.py`, after installing aloft's wheel.
"""

import math

import aloft

STEP = 100_000


def count_primes(start: int) -> int:
    """Sieves the STEP numbers from start. It runs on a worker."""
    end = start + STEP
    is_prime = [number > 1 for number in range(start, end)]
    for factor in range(2, math.isqrt(end) + 1):
        for multiple in range(max(factor, math.ceil(start / factor)) * factor, end, factor):
            is_prime[multiple - start] = False
    return sum(is_prime)


if __name__ == "__main__":
    counts = aloft.map(count_primes, range(0, 10_000_000, STEP), resources=aloft.Resources(cpus=1), workers=2)
    print(f"There are {sum(counts):,} primes below ten million.")
