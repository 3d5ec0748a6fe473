"""Tunes the collector of cycles, in a worker or a consumer."""

import gc


def collect_garbage_seldom() -> None:
    """By default it runs every 700 objects, and so walks large definitions and batches again and again."""
    gc.set_threshold(50_000)
