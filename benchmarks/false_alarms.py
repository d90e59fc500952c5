"""How often `ovext calibrate` breaks its promise, on simulated false alarms that come in bursts.

Visits: each kind of disturbance has a library of episodes, whose false boxes go through the real
tracker at every threshold. Footage draws episodes from it, so the true rate is known exactly.
Frames: series of top scores, whose true rate is taken from a very long series.
The bound's constants were chosen on other models: geometric bursts and Gaussian scores.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv
from scipy.stats import beta

from mmdet_ovext.evaluation.alarm_rate import CONFIDENCE, alarm_threshold
from mmdet_ovext.evaluation.bursts import DAY, fit_frames, fit_visits, threshold_grid
from mmdet_ovext.events import Look, Sighting, find_visits

Rng = np.random.Generator
Boxes = Iterator[tuple[float, float, float]]  # seconds, x, score

GRID = threshold_grid(0.1)
SIZE, WHOLE = (640, 480), ((0, 0, 640, 480),)
PER_DAY, PER_IMAGE = 10, 0.05
EPISODES = 80


def moth(rng: Rng, level: float) -> Boxes:
    yield 0, rng.uniform(50, 550), level


def spider(rng: Rng, level: float) -> Boxes:
    """A heavy-tailed number of crossings, minutes apart, which score much alike."""
    for start in np.cumsum(20 + rng.exponential(200, int(np.ceil(rng.lognormal(2.2, 0.8))))):
        x, score = rng.uniform(50, 500), level * rng.uniform(0.9, 1)
        yield from ((start + step / 3, x + 15 * step, score) for step in range(2))


def rain(rng: Rng, level: float) -> Boxes:
    """Drops on the lens for two to six hours."""
    for time in np.sort(rng.uniform(0, rng.uniform(2, 6) * 3600, rng.poisson(30))):
        yield time, rng.uniform(50, 550), level * rng.uniform(0.6, 1)


def branch(rng: Rng, level: float) -> Boxes:
    """Gusts in one place, whose boxes a low threshold joins into one visit."""
    for step in range(60):
        yield 3 * step, 300, level * (rng.uniform(0.8, 1) if step % 5 == 0 else 0.3)


class Kind(NamedTuple):
    """A disturbance: its episodes, their number a day, and the beta law of their top scores."""

    episode: Callable[[Rng, float], Boxes]
    daily: float
    levels: tuple[float, float]
    weather: float = 1e6  # the gamma shape of a factor on each day's rate; 1 is very changeable


VISITS = {
    'Moths, on some nights far more': [Kind(moth, 100, (2, 8), weather=1)],
    'A spider': [Kind(spider, 2, (3, 5))],
    'Rain for hours': [Kind(rain, 1, (4, 6))],
    'A branch in gusts': [Kind(branch, 5, (3, 6), weather=2)],
}
VISITS['All four'] = [kind for kinds in VISITS.values() for kind in kinds]


def looks(boxes: Boxes) -> list[Look]:
    """Add the empty looks that the motion gate takes after motion has stopped."""
    found = {time: (Sighting((x, 200, x + 40, 260), score, 0),) for time, x, score in boxes}
    times = [*found, np.inf]
    pauses = (a for a, b in zip(times, times[1:], strict=False) if b - a > 8)
    empty: dict = {time + wait: () for time in pauses for wait in (0.3, 2.4, 5.4)}
    return [Look(time, SIZE, seen, WHOLE) for time, seen in sorted((found | empty).items())]


class Library:
    """Episodes of one kind, with more at high scores than are drawn there, and their visits."""

    def __init__(self, kind: Kind, rng: Rng) -> None:
        tails = np.append(np.linspace(1, 0.03, EPISODES) ** 2, 0)
        self.kind, self.chances = kind, -np.diff(tails)
        self.starts = []  # of each episode: seconds, and the index of the threshold
        for level in beta.isf((tails[1:] + tails[:-1]) / 2, *kind.levels):
            seen = looks(kind.episode(rng, level))
            rows = [
                (v.start, i)
                for i in np.flatnonzero(level > GRID)
                for v in find_visits(seen, GRID[i])
            ]
            self.starts.append(np.array(rows).reshape(-1, 2))
        counts = [np.bincount(x[:, 1].astype(int), minlength=len(GRID)) for x in self.starts]
        self.rates = kind.daily * self.chances @ counts

    def draw(self, days: int, rng: Rng) -> Iterator[np.ndarray]:
        rates = rng.gamma(self.kind.weather, self.kind.daily / self.kind.weather, days)
        begins = np.repeat(np.arange(days), rng.poisson(rates))
        for day, index in zip(
            begins, rng.choice(EPISODES, len(begins), p=self.chances), strict=True
        ):
            yield self.starts[index] + ((day + rng.random()) * DAY, 0)


def daily_rates(libraries: Sequence[Library], days: int, rng: Rng) -> tuple[float, float]:
    """Return the true rate over the promised one: of our threshold, and of a Poisson bound's."""
    rows = np.concatenate([np.zeros((0, 2)), *(x for y in libraries for x in y.draw(days, rng))])
    starts = [rows[rows[:, 1] == index, 0] % (days * DAY) for index in range(len(GRID))]
    ours = np.argmax(fit_visits(GRID, starts, days * DAY, PER_DAY).threshold >= GRID)
    fails = gammaincinv([len(x) + 1 for x in starts], CONFIDENCE) > PER_DAY * days
    true = sum((library.rates for library in libraries), np.zeros(len(GRID))) / PER_DAY
    return true[ours], true[np.append(fails, True).argmax() - 1]


def bursts_of_five(rng: Rng, scenes: int) -> np.ndarray:
    return np.repeat(rng.beta(2, 12, scenes), 5) * rng.uniform(0.85, 1, 5 * scenes)


def long_stills(rng: Rng, scenes: int) -> np.ndarray:
    lengths = np.minimum(360, 3 * (1 + rng.pareto(1.3, scenes))).astype(int)
    return np.repeat(rng.beta(2, 12, scenes), lengths)


def windy_scenes(rng: Rng, scenes: int) -> np.ndarray:
    windy = rng.random(scenes) < 0.15
    levels = np.where(windy, rng.beta(4, 8, scenes), rng.beta(2, 20, scenes))
    frames = np.repeat(levels, 1 + rng.poisson(np.where(windy, 20, 3)))
    return frames * rng.uniform(0.8, 1, len(frames))


def lasting_weather(rng: Rng, scenes: int) -> np.ndarray:
    spells = np.cumsum(rng.random(scenes) < 1 / 6)
    frames = np.repeat(rng.beta(2, 10, scenes + 1)[spells], 6)
    return frames * rng.uniform(0.7, 1, len(frames))


FRAMES = {
    'Bursts of five photos': bursts_of_five,
    'Still scenes of very unequal length': long_stills,
    'Wind: longer scenes that score higher': windy_scenes,
    'Weather that lasts six scenes': lasting_weather,
}


def frame_rates(series: np.ndarray, scenes: int, truth: np.ndarray) -> np.ndarray:
    """Do as :func:`daily_rates`, beside the bound for independent images. ``truth`` is sorted."""
    thresholds = fit_frames(series, scenes, PER_IMAGE).threshold, alarm_threshold(series, PER_IMAGE)
    return (1 - truth.searchsorted(thresholds, 'right') / len(truth)) / PER_IMAGE


def cell(ratios: Sequence) -> str:
    ours, naive = np.transpose(ratios)
    return f'{np.mean(ours > 1):.1%} ({np.mean(naive > 1):.0%}), {ours.mean():.2f}'


def print_visits(rng: Rng, trials: range) -> None:
    print(f'\n| {PER_DAY} a day | 3 days | 10 days | 30 days |')
    libraries: dict[Kind, Library] = {}
    for name, kinds in VISITS.items():
        libraries.update({kind: Library(kind, rng) for kind in kinds if kind not in libraries})
        own = [libraries[kind] for kind in kinds]
        cells = (cell([daily_rates(own, days, rng) for _ in trials]) for days in (3, 10, 30))
        print(f'| {name} | {" | ".join(cells)} |', flush=True)


def print_frames(rng: Rng, trials: range) -> None:
    print(f'\n| {PER_IMAGE:.0%} of images | 60 scenes | 200 scenes | 1,000 scenes |')
    for name, model in FRAMES.items():
        truth = np.sort(model(rng, 300_000))
        rows = ([frame_rates(model(rng, n), n, truth) for _ in trials] for n in (60, 200, 1000))
        print(f'| {name} | {" | ".join(map(cell, rows))} |', flush=True)


def main() -> None:
    tables = dict(visits=print_visits, frames=print_frames)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--only', choices=tables)
    parser.add_argument('--trials', type=int, default=400)
    parser.add_argument('--seed', type=int, default=0)
    args = parser.parse_args()

    print('Over the promise (with a bound for independent alarms), mean true rate / promised rate')
    for name in [args.only] if args.only else tables:
        tables[name](np.random.default_rng(args.seed), range(args.trials))


if __name__ == '__main__':
    main()
