from tests.support.assignment import lab, serve
from tests.support.redis import redis_server

__all__ = ["lab", "redis_server", "serve"]
