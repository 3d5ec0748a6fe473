"""Simulates how phones take up releases, and how their owners use the app.

Nothing here knows of any estimator. A phone installs a release on its own, on Wi-Fi or by hand,
and the app learns of it only at the next visit. Keenness is hidden, and drives both.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import expit

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

PLATFORMS = ("ios", "android")
_OS_VERSIONS = ("18.1", "17.4", "16.7", "15", "14", "12")
_COUNTRIES = ("US", "DE", "BR", "IN", "JP")
_AUTOMATIC, _WIFI, _BY_HAND = range(3)
_NEVER = 10**6


@dataclass(frozen=True)
class Population:
    users: int = 20_000
    android_share: float = 0.55
    # Shares of phones that update automatically, on Wi-Fi only, and by hand.
    update_modes: tuple[float, float, float] = (0.3, 0.45, 0.25)
    # Log-odds that a typical user visits on a given day, and how much keenness moves them.
    visit_level: float = -0.9
    visit_spread: float = 1.1
    # How much keenness moves the log-odds of installing an update.
    keen_updating: float = 0.6
    # Size of the moods that last about a week, and move visits, use and updating by hand together.
    mood: float = 0.3
    weekly_rhythm: float = 0.2
    # Change in everyone's log-odds of a visit over 100 days, and the size of shared daily shocks.
    drift: float = 0.2
    daily_shock: float = 0.04
    # Share of the users who install the app during the simulated days.
    newcomers: float = 0.08


@dataclass(frozen=True)
class Release:
    version: str
    # Days after the start. 0 is the first simulated day.
    day: int
    # Percent of phones that the app store offers it to: on launch day, the day after, ... and from then on.
    rollout: float | tuple[float, ...] = 100
    # Share of users who get it five days early.
    beta: float = 0


@dataclass(frozen=True)
class Planted:
    """What one release, and every later one, changes. The other releases change nothing."""

    version: str
    # Relative change in pageviews on a visit.
    pageviews: float = 0
    # Relative change in the chance of coming back, once the user has seen the release.
    visits: float = 0
    # Days after a user first sees the release in which both changes halve. None: they last.
    half_life: float | None = None


@dataclass(frozen=True)
class Simulation:
    unit_days: pa.Table
    # For each metric, the true cumulative lift on adopters on days 1, 2, ... of the planted release.
    true_lift: dict[str, list[float]]


@dataclass(frozen=True)
class _Users:
    keenness: Floats
    appetite: Floats
    weekend_taste: Floats
    android: NDArray[np.bool_]
    os_age: Integers
    country: Integers
    update_mode: Integers
    update_level: Floats
    arrival: Integers


def simulate(
    population: Population,
    releases: Sequence[Release],
    planted: Planted,
    *,
    days: int,
    start: date = date(2026, 1, 5),
    first_version: str = "4.6",
    seed: int = 0,
) -> Simulation:
    """A row for each day on which a user visited. `releases` are in the order of their launch."""
    random = np.random.default_rng(seed)
    users = _draw_users(population, days, random)
    versions = [first_version, *(release.version for release in releases)]
    planted_rank = versions.index(planted.version)
    truth = _Truth(releases[planted_rank - 1].day, population.users)
    app_store = _AppStore(releases, users, random)
    first_saw = np.full(population.users, _NEVER)
    rows: list[tuple[Integers, ...]] = []

    for day, mood in enumerate(_moods(population, days, random)):
        weekend = (start.weekday() + day) % 7 >= 5
        shared = population.drift * day / 100 + population.daily_shock * random.normal()
        climate = shared + weekend * population.weekly_rhythm * users.weekend_taste + mood
        chance = expit(population.visit_level + population.visit_spread * users.keenness + climate)
        chance = np.where(users.arrival < day, chance, users.arrival == day)
        strength = 0.5 ** (np.maximum(day - first_saw, 0) / (planted.half_life or np.inf))
        luck = random.random(population.users)
        visits = luck < chance * (1 + planted.visits * strength * (first_saw < day))
        would_visit = luck < chance

        installed = app_store.update(day, mood, visits)
        first_saw[visits & (installed >= planted_rank) & (first_saw == _NEVER)] = day
        who = np.flatnonzero(visits | would_visit)
        sessions = 1 + random.poisson(0.6 * np.exp(0.4 * users.keenness[who] + 0.3 * climate[who]))
        expected = sessions * users.appetite[who] * random.gamma(6, 1 / 6, len(who))
        plain = random.poisson(expected)
        change = planted.pageviews * strength[who] * (installed[who] >= planted_rank)
        pageviews = random.binomial(plain, np.minimum(1 + change, 1))
        pageviews += random.poisson(expected * np.maximum(change, 0))

        came, would_come = visits[who], would_visit[who]
        actual = np.array([sessions, pageviews]) * came
        truth.add(day, who, came, actual, np.array([sessions, plain]) * would_come, first_saw)
        rows.append((who[came], np.full(came.sum(), day), installed[who[came]], *actual[:, came]))

    columns = [np.concatenate(column) for column in zip(*rows, strict=True)]
    return Simulation(_as_table(columns, users, versions, start), truth.lifts)


def _draw_users(population: Population, days: int, random: np.random.Generator) -> _Users:
    count = population.users
    keenness = random.normal(size=count)
    android = random.random(count) < population.android_share
    os_age = np.digitize(random.normal(size=count) - 0.3 * keenness, [0.1, 1.1])
    country = random.choice(len(_COUNTRIES), count, p=[0.35, 0.2, 0.2, 0.15, 0.1])
    update_mode = random.choice(3, count, p=population.update_modes)
    update_level = np.array([0.4, -1.0, -2.2])[update_mode] - 0.5 * android - 0.3 * os_age
    update_level += (update_mode == _WIFI) * (0.8 * random.normal(size=count) - 0.15 * country)
    update_level += (update_mode != _AUTOMATIC) * population.keen_updating * keenness
    return _Users(
        keenness=keenness,
        appetite=np.exp(1.2 + 0.25 * keenness + 0.4 * random.normal(size=count) - 0.05 * country),
        weekend_taste=1 + 1.5 * random.normal(size=count),
        android=android,
        os_age=os_age,
        country=country,
        update_mode=update_mode,
        update_level=update_level,
        arrival=np.where(random.random(count) < population.newcomers, random.integers(0, days, count), -1),
    )


def _moods(population: Population, days: int, random: np.random.Generator) -> Iterator[Floats]:
    memory = 0.85
    mood = random.normal(size=population.users)
    for _ in range(days):
        mood = memory * mood + np.sqrt(1 - memory**2) * random.normal(size=population.users)
        yield population.mood * mood


class _AppStore:
    """Offers releases to phones, and keeps track of what each has installed."""

    def __init__(self, releases: Sequence[Release], users: _Users, random: np.random.Generator) -> None:
        self._releases, self._users, self._random = releases, users, random
        count = len(users.keenness)
        self._queue_place = random.random((len(releases), count)) * 100
        self._tester_place = random.random(count) / (2 * expit(users.keenness))
        self._installed = np.zeros(count, np.int64)

    def update(self, day: int, mood: Floats, visits: NDArray[np.bool_]) -> Integers:
        users = self._users
        offered = np.zeros_like(self._installed)
        for rank, release in enumerate(self._releases, 1):
            if day >= release.day:
                steps = np.atleast_1d(release.rollout)
                offered[self._queue_place[rank - 1] < steps[min(day - release.day, len(steps) - 1)]] = rank
            if release.beta and day >= release.day - 5:
                self._installed[(self._tester_place < release.beta) & (self._installed < rank)] = rank
        by_hand = users.update_mode == _BY_HAND
        # Someone who updates by hand mostly does so when about to open the app.
        chance = expit(users.update_level + by_hand * (mood + 1.5 * visits - 1))
        installs = (self._random.random(len(chance)) < chance) | (users.arrival == day)
        self._installed = np.where(installs, np.maximum(offered, self._installed), self._installed)
        return self._installed


class _Truth:
    """Adds up what adopters did since launch, and what they would have done had nothing changed."""

    def __init__(self, launch: int, users: int) -> None:
        self._launch = launch
        self._has_history = np.zeros(users, bool)
        self._actual, self._otherwise = np.zeros((2, users)), np.zeros((2, users))
        self.lifts: dict[str, list[float]] = {"sessions": [], "pageviews": []}

    def add(
        self,
        day: int,
        who: Integers,
        came: NDArray[np.bool_],
        actual: Integers,
        otherwise: Integers,
        first_saw: Integers,
    ) -> None:
        if day < self._launch:
            self._has_history[who[came]] = True
            return
        self._actual[:, who] += actual
        self._otherwise[:, who] += otherwise
        adopters = self._has_history & (first_saw >= self._launch) & (first_saw <= day)
        ratios = (self._actual @ adopters) / np.maximum(self._otherwise @ adopters, 1)
        for lifts, ratio in zip(self.lifts.values(), ratios, strict=True):
            lifts.append(float(ratio - 1) if adopters.any() else float("nan"))


def _as_table(columns: list[Integers], users: _Users, versions: list[str], start: date) -> pa.Table:
    unit, day, version, sessions, pageviews = columns
    ids = [f"u{number}" for number in range(len(users.keenness))]
    return pa.table(
        {
            "unit_id": pa.array(ids).take(unit),
            "date": pa.array(np.datetime64(start) + day),
            "app_version": pa.array(versions).take(version),
            "platform": pa.array(PLATFORMS).take(users.android[unit].astype(np.int8)),
            "os_version": pa.array(_OS_VERSIONS).take((3 * users.android + users.os_age)[unit]),
            "country": pa.array(_COUNTRIES).take(users.country[unit]),
            "sessions": sessions,
            "pageviews": pageviews,
        }
    )
