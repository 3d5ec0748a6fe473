from tests.support.assignment import lab
from tests.support.redis import redis_server

__all__ = ["lab", "redis_server"]
