"""Check the promise of `ovext calibrate` on stored answers, one class at a time.

For each class, the photos without it are the pool. Two experiments are repeated:

- split: calibrate on a random half. The true rate is taken to be that of the whole pool. The rate
  on the other half alone is also given. It is a noisy estimate, so it is over the target more often
  than the true rate is, and the column beside it says how often an exact method would have it so.
- draw: calibrate on as many photos, drawn from the pool with replacement. The draws are then
  independent and the pool's rate is exactly the true one, so this is the strict test.
"""

import argparse

import numpy as np
from scipy.stats import betabinom

from mmdet_ovext.apis.runs import Run, load_runs
from mmdet_ovext.evaluation.alarm_rate import alarm_threshold, alarms_allowed
from mmdet_ovext.formats import ProbeSource

NOVEL = ('bird', 'bus', 'cow', 'motorbike', 'sofa')
COLUMNS = ('Split: over', 'Other half: over', 'Expected', 'Draw: over', 'Mean rate', 'Flagged')


def experiment(
    empty: np.ndarray, holding: np.ndarray, args: argparse.Namespace, rng: np.random.Generator
) -> np.ndarray:
    """Return the means of ``COLUMNS``, from the top scores of photos without and with a class."""
    size, rate = args.images or len(empty) // 2, args.alarm_rate
    allowed, rest = alarms_allowed(size, rate), len(empty) - size
    expected = betabinom.sf(int(rate * rest), rest, allowed + 1, size - allowed)
    rows = []
    for _ in range(args.splits):
        used, other = np.split(rng.permutation(empty), [size])
        threshold = alarm_threshold(used, rate)
        true_rate = np.mean(empty > threshold)
        drawn_rate = np.mean(empty > alarm_threshold(rng.choice(empty, size), rate))
        over = true_rate > rate, np.mean(other > threshold) > rate, expected, drawn_rate > rate
        rows.append([*over, true_rate, np.mean(holding > threshold)])
    return np.mean(rows, axis=0)


def print_table(run: Run, args: argparse.Namespace) -> None:
    present = {(box['image_id'], box['category_id']) for box in run.data.dataset['annotations']}
    rng, rows = np.random.default_rng(args.seed), {}
    for category_id, name in run.data.names.items():
        answers = [answer for answer in run.answers if answer.category_id == category_id]
        top = np.array([answer.scores.max(initial=0) for answer in answers])
        holds = np.array([answer.prompt in present for answer in answers])
        rows[name] = experiment(top[~holds], top[holds], args, rng)

    shown = {name: rows[name] for name in args.novel_classes}
    shown['Mean of these'] = np.mean(list(shown.values()), axis=0)
    shown[f'Mean of all {len(rows)}'] = np.mean(list(rows.values()), axis=0)
    print(f'{run.name}\n\n| Class | {" | ".join(COLUMNS)} |\n|{" --- |" * (1 + len(COLUMNS))}')
    for name, row in shown.items():
        print(f'| {name} | {" | ".join(f"{value:.1%}" for value in row)} |')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('run', help='a folder of `ovext benchmark`, or a results file')
    parser.add_argument('--ann', help="a results file's ground truth")
    parser.add_argument('--novel-classes', nargs='+', default=NOVEL, help='they get a row each')
    parser.add_argument('--alarm-rate', type=float, default=0.05)
    parser.add_argument('--images', type=int, help='to calibrate on (default: half of the pool)')
    parser.add_argument('--splits', type=int, default=200)
    parser.add_argument('--seed', type=int, default=0)
    args = parser.parse_args()

    for run in load_runs(args.run, ProbeSource(args.ann) if args.ann else None, 'all'):
        print_table(run, args)


if __name__ == '__main__':
    main()
