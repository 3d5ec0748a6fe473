"""How many requests one worker handles at once.

A thread is held while a body crosses a slow network, and while a batch is made durable. granian starts
threads only as they are needed.
"""

THREADS = 256
THREADS_FOR_EVENTS = 192
