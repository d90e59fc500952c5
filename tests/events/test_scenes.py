"""Drawn scenes through the gate and the tracker, with a detector that the test scripts."""

import msgspec
import numpy as np
import pytest

from mmdet_ovext.events import Look, MotionGate, VisitTracker, check_zones, find_visits

WIDTH, HEIGHT, THRESHOLD = 320, 180, 0.2
HYDRANT = (150, 100, 166, 140)


def walker(t, start, speed=60, y=60, x0=0, stop=np.inf):
    """The box of a figure that enters on the left, or None while it is out of view."""
    x = x0 + speed * (min(t, stop) - start)
    return (max(0, x - 24), y, min(WIDTH, x), y + 80) if t >= start and 4 < x < WIDTH + 19 else None


def watch(things, seconds, zones=None, light=lambda t: 1, paint=None):
    """Return the looks at a noisy scene. ``things(t)`` lists (box, score[, label[, opacity]])."""
    rng = np.random.default_rng(0)
    scene = np.kron(rng.uniform(90, 140, (9, 16, 3)), np.ones((20, 20, 1))).astype(np.float32)
    noise = rng.normal(0, 4, (7, *scene.shape)).astype(np.float32)
    gate, looks = MotionGate(check_zones(zones)), []
    for index in range(3 * seconds):
        t, image, boxes = index / 3, scene.copy(), []
        for box, score, *rest in (thing for thing in things(t) if thing[0]):
            label, opacity = (*rest, *(0, 1)[len(rest) :])
            x1, y1, x2, y2 = map(round, box)
            image[y1:y2, x1:x2] += opacity * (20 - image[y1:y2, x1:x2])
            boxes += [(*box, score, label)] * bool(score)
        if paint:
            paint(image, t)
        if gate.wants(t, (image * light(t) + noise[index % 7]).clip(0, 255).astype(np.uint8)):
            looks.append(gate.look(boxes))
    return looks


def spans(looks, threshold=THRESHOLD):
    return [(round(v.start, 1), round(v.end, 1)) for v in find_visits(looks, threshold)]


def test_a_still_scene_is_looked_at_now_and_then_through_noise_and_a_change_of_exposure():
    looks = watch(lambda t: [], 50, light=lambda t: 1 if t < 20 else 1.4)
    assert [look.seconds for look in looks] == pytest.approx([0, 15, 30, 45], abs=0.4)


def test_a_small_creeping_shadow_draws_no_look_but_a_mouse_of_its_size_does():
    def shadow(image, t):
        image[20:30, 20:30] -= 4 * min(t, 14)

    looks = watch(lambda t: [(t >= 20 and (90, 20, 100, 30), 0.3)], 21, paint=shadow)
    assert [look.seconds for look in looks] == [0, 15, 20]


@pytest.mark.parametrize(('left', 'entering'), [(0, [2]), (100, [])])
def test_only_a_first_sliver_at_the_edge_is_entering(left, entering):
    gate, image, found = MotionGate(), np.full((HEIGHT, WIDTH, 3), 100, np.uint8), []
    for index in range(6):
        image[50:130, left : left + 8 * max(0, index - 1)] = 0
        gate.wants(index / 3, image)
        found += [index] * gate.is_entering
    assert found == entering


def test_a_clock_in_the_picture_stops_drawing_looks_but_a_walker_does():
    def clock(image, t):
        image[4:12, 300:306] = 255 * (int(t) % 2)

    looks = watch(lambda t: [(walker(t, 50), 0.5)], 60, paint=clock)
    assert sum(25 < look.seconds < 50 for look in looks) <= 2
    assert spans(looks) == [(50.3, 55.7)]


@pytest.mark.parametrize('speed', [15, 60, 200])
def test_a_walker_is_one_visit_through_misses_and_weak_boxes(speed):
    scores = [0.5, 0.4, 0, 0.15, 0, 0, 0.6]
    looks = watch(lambda t: [(walker(t, 2, speed), scores[round(3 * t - 7) % 7])], 35)
    [visit] = find_visits(looks, THRESHOLD)
    assert visit.start == pytest.approx(2.33, abs=0.01)
    assert visit.end == pytest.approx(2 + 340 / speed, abs=1.2)


def test_a_slow_model_still_sees_one_visit():
    looks = watch(lambda t: [(walker(t, 1, 90), 0.5)], 12)[::3]
    assert len(spans(look._replace(moved=((0, 0, WIDTH, HEIGHT),)) for look in looks)) == 1


def test_two_who_cross_and_one_who_follows_are_three_visits():
    def things(t):
        back = walker(t, 1, y=90)
        back = back and (WIDTH - back[2], back[1], WIDTH - back[0], back[3])
        return [(walker(t, 1), 0.5), (back, 0.4), (walker(t, 3), 0.6)]

    assert [start for start, _ in spans(watch(things, 15))] == [1.3, 1.3, 3.3]


def test_a_stand_still_is_one_visit_though_the_model_loses_it_for_a_minute():
    def things(t):
        box = walker(t, 2, stop=4) if t < 90 else walker(t, 90, x0=120)
        return [(box, 0 if 6 < t < 70 else 0.3)]

    looks = watch(things, 100)
    assert spans(looks) == [(2.3, 93.7)]
    assert sum(10 < look.seconds < 90 for look in looks) <= 6


def test_a_thing_that_appears_twice_in_one_place_is_two_visits():
    looks = watch(lambda t: [((5 <= t < 10 or 20 <= t < 25) and HYDRANT, 0.3)], 32)
    assert spans(looks) == [(5, 10), (20, 25)]


def test_a_hydrant_starts_no_visit_even_as_people_and_cars_pass():
    def things(t):
        score = [0.35, 0.05, 0.25, 0.15][round(3 * t) % 4]
        return [(HYDRANT, score), (walker(t, 3), 0.6), (walker(t, 20), 0)]

    assert spans(watch(things, 35)) == [(3.3, 8.7)]


def test_a_sure_object_that_was_always_there_raises_one_alarm_however_its_score_wavers():
    def things(t):
        return [(HYDRANT, 0 if 10 < t < 40 else 0.7), (walker(t, 15), 0)]

    [(start, _)] = spans(watch(things, 80))
    assert start == 0


def test_an_intruder_too_slow_for_the_gate_is_found():
    looks = watch(lambda t: [(t > 5 and HYDRANT, 0.3 * (t > 50), 0, min(1, (t - 5) / 120))], 80)
    [(start, _)] = spans(looks)
    assert 50 < start <= 66


def test_a_zone_limits_motion_and_visits_by_where_objects_stand():
    right = [['0.5,0.7', '1,0.7', '1,1', '0.5,1']]
    looks = watch(lambda t: [(walker(t, 1, y=10), 0.5), (walker(t, 8), 0.5)], 20, right)
    assert spans(looks) == [(11, 13.7)]
    assert not [look for look in looks if 0 < look.seconds < 10]


def test_parts_and_a_wavering_name_are_the_same_visit_under_its_best_name():
    def things(t):
        box = walker(t, 1, 30)
        head = box and (*box[:3], box[1] + 30)
        label = int(4 < t < 5)
        return [(box, 0.5 + 0.2 * label, label), (head, 0.45, label)]

    [visit] = find_visits(watch(things, 18), THRESHOLD)
    assert (visit.best.label, visit.best.score, visit.best_seconds) == (1, 0.7, 13 / 3)


def test_stored_looks_replay_at_any_threshold():
    looks = watch(lambda t: [(walker(t, 1), 0.3), (walker(t, 12), 0.6)], 25)
    looks = msgspec.json.decode(msgspec.json.encode(looks), type=list[Look])
    assert [len(spans(looks, threshold)) for threshold in (0.1, 0.3, 0.59, 0.6)] == [2, 1, 1, 0]


def test_what_stands_through_an_outage_starts_no_second_visit():
    looks, tracker = watch(lambda t: [(walker(t, 1, stop=3), 0.6)], 60), VisitTracker(THRESHOLD)
    before = [kind for look in looks[:-2] for kind, _ in tracker.update(look)]
    assert before == ['start']
    assert [kind for kind, _ in tracker.finish(30)] == ['end']
    assert [change for look in looks[-2:] for change in tracker.update(look)] == []


@pytest.mark.parametrize(
    ('zone', 'message'),
    [
        (['0,0', '1,1'], '3 to 1,000 corners'),
        (['0,0', '640,0', '640,480'], 'not pixels: got 640,0'),
        (['0,0', '1,0', 'nan,1'], 'not pixels'),
        (['0,0', '1,0', '1,1', 'gate.mp4'], 'X,Y corners'),
        ((0.1, 0.2), 'a list of zones'),
        (['0,0', '0.5,0.5', '1,1'], 'no area'),
        (['0,0', '1,0', '0.2,1', '0.6,1'], 'crosses itself'),
    ],
)
def test_bad_zones_are_refused(zone, message):
    with pytest.raises(ValueError, match=message):
        check_zones([zone])


@pytest.mark.parametrize('gap', [0.9, 1.5])
def test_motion_at_the_edge_is_not_put_off_while_frames_are_far_apart(gap):
    """So it is with a slow camera, and while other sources keep the model busy."""
    gate, image = MotionGate(), np.full((HEIGHT, WIDTH, 3), 100, np.uint8)
    gate.wants(0, image)
    gate.look([])
    image[50:130, :20] = 0
    assert [gate.wants(n * gap, image) and not gate.is_entering for n in (1, 2, 3)] == [True] * 3
