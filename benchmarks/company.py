"""The definitions of a large company, which use every feature at once, and its users."""

import random

from tapsplit_protocol.wire import AssignmentRequest

COUNTRIES = ["US", "DE", "FR", "GB", "JP", "BR", "IN", "NO", "SE", "CA", "MX", "ES", "IT", "KR", "AU"]
UNITS = ["user_id"] * 7 + ["device_id"] * 2 + ["account_id"]
METRICS, ALLOW_LISTS = 50, 2


def experiment(number: int) -> dict:
    draw = random.Random(number)
    screen = draw.choice(["feed", "checkout", "search", "profile", "onboarding"])
    targeting = {
        "platform": draw.choice([["ios", "android"], ["ios"], ["android"]]),
        "app_version": f">={draw.randrange(3, 6)}.{draw.randrange(20)}",
        "country": draw.choice([draw.sample(COUNTRIES, 10), {"not": draw.sample(COUNTRIES, 2)}]),
    }
    if number % 7 == 0:
        targeting["any"] = [{"plan": "pro"}, {"spend": f">={draw.randrange(500)}"}]
    if number % 25 == 3:
        targeting["audience"] = f"listed-{number % ALLOW_LISTS}"
    variants = [
        {
            "key": key,
            "parameters": {f"{screen}.size_{number}": draw.randrange(99), f"{screen}.text_{number}": key},
        }
        for key in ["control", "bold", "quiet", "dense"][: draw.choice([2, 2, 3, 4])]
    ]
    made = {
        "key": f"{screen}-{number}",
        "hypothesis": "A different layout makes people come back more often.",
        "owner": f"team-{number % 12}",
        "status": "running",
        "unit": draw.choice(UNITS),
        "targeting": targeting,
        "traffic": draw.choice([10, 50, 100, {"ios": 50, "android": 20}]),
        "variants": variants,
        "metrics": {"primary": [f"metric-{number % METRICS}"]},
    }
    if number % 4 == 1:
        made |= {"layer": f"layer-{number // 20}", "unit": "user_id", "traffic": 20}
    if number % 5 == 0:
        made["overrides"] = {f"tester-{draw.randrange(50)}": "bold" for _ in range(3)}
    if number % 20 == 2:
        made |= {"status": "finished", "rollout": "bold"}
    return made


def definitions(experiments: int, listed: int) -> dict:
    """`listed` is the number of ids on each allow-list."""
    return {
        "metrics": [{"key": f"metric-{n}", "type": "count", "event": f"event-{n}"} for n in range(METRICS)],
        "audiences": [
            {"key": f"listed-{n}", "targeting": {"user_id": [f"user-{(n + 2) * i}" for i in range(listed)]}}
            for n in range(ALLOW_LISTS)
        ],
        "layers": [{"key": f"layer-{n}"} for n in range(experiments // 20 + 1)],
        "holdouts": [{"key": f"holdout-{n}", "status": "running", "percent": 2} for n in range(2)],
        "experiments": [experiment(number) for number in range(experiments)],
    }


def users(count: int) -> list[AssignmentRequest]:
    draw = random.Random(2)
    return [
        AssignmentRequest(
            {"user_id": f"user-{n}", "device_id": f"{draw.getrandbits(128):032x}", "account_id": n // 3 + 1},
            {
                "platform": draw.choice(["ios", "android"]),
                "app_version": f"5.{draw.randrange(10, 25)}.{draw.randrange(3)}",
                "country": draw.choice(COUNTRIES),
                "plan": draw.choice(["free", "free", "pro"]),
                "spend": round(draw.expovariate(0.01), 2),
            },
        )
        for n in range(count)
    ]
