// Shows the figures that Python computed at each stop of the slider. It computes no metric itself.
'use strict';

const byId = (id) => document.getElementById(id);
const { runs, photos } = JSON.parse(byId('data').textContent);
const COLORS = [
  '#0072b2', '#e69f00', '#009e73', '#cc79a7', '#56b4e9', '#c84e00', '#6a3d9a', '#555555',
];
const PLOT = { left: 56, right: 544, top: 10, bottom: 276 };
let chosen = { run: 0, stop: 0 };

const count = (number) => number.toLocaleString('en');
const percent = (share) => `${(100 * share).toFixed(share && share < 0.01 ? 3 : 1)}%`;
const ap = (value) => (value < 0 ? 'n/a' : value.toFixed(3));
const rate = (value) => value.toFixed(value < 10 ? 4 : 1);
const short = (number, digits) => String(Number(number.toPrecision(digits)));
const color = (index) => COLORS[index % COLORS.length];

// Strings among the children become text nodes, so no name is ever read as markup.
function maker(namespace) {
  return (tag, attributes, ...children) => {
    const node = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.append(...children);
    return node;
  };
}
const html = maker(document.body.namespaceURI);
const svg = maker(byId('curves').namespaceURI);

function labelled(fill, text) {
  return html('span', {}, html('i', { class: 'swatch', style: `background: ${fill}` }), text);
}

function fillTable(id, titles, rows) {
  const row = (tag, cells) => html('tr', {}, ...cells.map((cell) => html(tag, {}, cell)));
  byId(id).replaceChildren(
    html('thead', {}, row('th', titles)),
    html('tbody', {}, ...rows.map((cells) => row('td', cells))),
  );
}

// Maps `low` to `from` and `high` to `to`, evenly in `warp` of the value, and stops at both ends.
function scale(low, high, from, to, warp = (value) => value) {
  return (value) => {
    const part = (warp(value) - warp(low)) / (warp(high) - warp(low));
    return from + Math.min(Math.max(part, 0), 1) * (to - from);
  };
}

// An axis is a title and a list of [position, label].
function axes(xTitle, xTicks, yTitle, yTicks) {
  const { left, right, top, bottom } = PLOT;
  const text = (x, y, anchor, label, more) =>
    svg('text', { x, y, 'text-anchor': anchor, ...more }, label);
  return [
    ...xTicks.flatMap(([x, label]) => [
      svg('line', { class: 'grid', x1: x, x2: x, y1: top, y2: bottom }),
      text(x, bottom + 16, 'middle', label),
    ]),
    ...yTicks.flatMap(([y, label]) => [
      svg('line', { class: 'grid', x1: left, x2: right, y1: y, y2: y }),
      text(left - 6, y + 4, 'end', label),
    ]),
    text((left + right) / 2, bottom + 38, 'middle', xTitle),
    text(-(top + bottom) / 2, 12, 'middle', yTitle, { transform: 'rotate(-90)' }),
  ];
}

function listRuns() {
  const point = (run, target) => {
    const { AP, threshold } = runs[run].stops[target.stop];
    const button = html('button', { 'data-run': run, 'data-stop': target.stop }, ap(AP));
    button.onclick = () => choose(run, target.stop);
    return html('div', {}, button, html('small', {}, `score > ${threshold}`));
  };
  fillTable(
    'runs',
    [
      'Run', ...runs[0].targets.map((target) => `FPR ≤ ${target.FPR}`),
      'AP, all boxes', 'AP50, all boxes', 'Images', 'Positive prompts', 'Negative prompts',
    ],
    runs.map((run, index) => [
      labelled(color(index), run.name), ...run.targets.map((target) => point(index, target)),
      ap(run.AP), ap(run.AP50), count(run.images),
      count(run.positive_prompts), count(run.negative_prompts),
    ]),
  );
  byId('run').append(...runs.map((run) => html('option', {}, run.name)));
  byId('curve-legend').append(...runs.map((run, index) => labelled(color(index), run.name)));
}

function showFigures(run, stop) {
  const figures = [
    ['AP', ap(stop.AP)],
    ['AP50', ap(stop.AP50)],
    ['Positive prompts with a box', percent(stop.answered / (run.positive_prompts || 1))],
    ['FPR', rate(stop.FPR)],
    ['False boxes', count(stop.false_boxes)],
    ['Negative prompts with a box', percent(stop.alarms / run.negative_prompts)],
  ];
  byId('figures').replaceChildren(...figures.map(([title, value], index) => html(
    'div', {}, html('dt', {}, title), html('dd', { class: index < 3 ? 'positive' : 'negative' }, value),
  )));
}

function showCurves(stop) {
  const rates = runs.flatMap((run) => run.curve.FPR);
  const [low, high] = [Math.min(...rates), Math.max(...rates)];
  const tenths = Math.max(1, ...runs.flatMap((run) => run.curve.AP.map((v) => Math.ceil(10 * v))));
  const x = scale(low, high, PLOT.left, PLOT.right, Math.log);
  const y = scale(0, tenths / 10, PLOT.bottom, PLOT.top);
  const decades = [0.0001, 0.001, 0.01, 0.1, 1, 10, 100].filter((v) => v >= low && v <= high);
  const line = ({ curve }, index) => svg('polyline', {
    points: curve.FPR.map((value, i) => `${x(value)},${y(curve.AP[i])}`).join(' '),
    fill: 'none',
    stroke: color(index),
    'stroke-width': index === chosen.run ? 3 : 1.5,
    'stroke-dasharray': index < COLORS.length ? 'none' : '6 3',
  }, svg('title', {}, runs[index].name));
  const inside = stop.FPR >= low && stop.FPR <= high; // else the dot is hollow, at the edge
  byId('curves').replaceChildren(
    ...axes(
      'FPR: false boxes per negative prompt', decades.map((v) => [x(v), String(v)]),
      'AP', Array.from({ length: tenths + 1 }, (_, i) => [y(i / 10), (i / 10).toFixed(1)]),
    ),
    ...runs.map(line),
    svg('circle', {
      cx: x(stop.FPR), cy: y(stop.AP), r: 5.5, 'stroke-width': 2,
      stroke: 'var(--ink)', fill: inside ? color(chosen.run) : 'none',
    }),
  );
}

// Positive prompts stand on the middle line and negative ones hang from it.
function showScores(run, stop) {
  const { edges } = run.histogram;
  const middle = (PLOT.top + PLOT.bottom) / 2;
  const x = scale(edges[0], edges.at(-1), PLOT.left, PLOT.right);
  const height = scale(0, 1, 0, middle - PLOT.top, Math.sqrt);
  const sides = ['positive', 'negative'];
  const total = (side) => run[`${side}_prompts`];
  const bars = (side) => run.histogram[side].map((prompts, i) => {
    const size = height(prompts / (total(side) || 1));
    const range = `${short(edges[i], 3)} to ${short(edges[i + 1], 3)}`;
    return svg('rect', {
      class: side, x: x(edges[i]), width: x(edges[i + 1]) - x(edges[i]) - 1,
      y: side === 'positive' ? middle - size : middle, height: size,
      opacity: edges[i + 1] > stop.threshold ? 1 : 0.3,
    }, svg('title', {}, `${count(prompts)} ${side} prompts, ${range}`));
  });
  const cut = x(stop.threshold);
  byId('scores').replaceChildren(
    ...axes(
      'score', edges.filter((_, i) => i % 10 === 0).map((v) => [x(v), short(v, 3)]),
      'share of prompts (square-root scale)',
      [-100, -50, -10, 0, 10, 50, 100].map((v) => [
        middle - Math.sign(v) * height(Math.abs(v) / 100), `${Math.abs(v)}%`,
      ]),
    ),
    ...sides.flatMap(bars),
    svg('line', { class: 'cut', x1: cut, x2: cut, y1: PLOT.top, y2: PLOT.bottom }),
  );
  byId('score-legend').replaceChildren(...sides.map((side) => {
    const silent = run.histogram[side].reduce((left, prompts) => left - prompts, total(side));
    const rest = silent ? ` (${count(silent)} have no box)` : '';
    return labelled(`var(--${side})`, `${count(total(side))} ${side} prompts${rest}`);
  }));
}

function showClasses(run, id, rows) {
  fillTable(
    id,
    ['Class', 'False boxes', 'FPR', 'AP', 'Objects'],
    rows.map(([category, falseBoxes, AP]) => {
      const { name, negative_prompts: prompts, objects } = run.classes[category];
      const fpr = prompts ? rate(falseBoxes / prompts) : 'n/a';
      return [name, count(falseBoxes), fpr, ap(AP), count(objects)];
    }),
  );
}

function card({ name, file, photo, size: [width, height], boxes_xywh: boxes, scores }, threshold) {
  const outline = ([x, y, w, h], i) => svg(
    'rect', { class: 'box', x, y, width: w, height: h }, svg('title', {}, scores[i].toFixed(3)),
  );
  return html(
    'figure', {},
    svg(
      'svg', { viewBox: `0 0 ${width} ${height}` },
      photo === null
        ? svg('rect', { class: 'frame', width, height })
        : svg('image', { href: photos[photo], width, height, preserveAspectRatio: 'none' }),
      ...boxes.filter((_, i) => scores[i] > threshold).map(outline),
    ),
    html(
      'figcaption', {},
      html('b', { title: name }, name),
      html('span', { class: 'negative' }, scores[0].toFixed(3)),
      html('small', { title: file }, file),
    ),
  );
}

function showGallery(run, stop) {
  const shown = run.gallery.filter(({ scores }) => scores[0] > stop.threshold);
  byId('gallery').replaceChildren(...shown.map((entry) => card(entry, stop.threshold)));
  const blank = shown.some(({ photo }) => photo === null);
  byId('gallery-note').textContent = stop.alarms
    ? `Showing ${shown.length} of ${count(stop.alarms)} negative prompts with a box above the `
      + 'threshold. Look closely: an object that the annotations miss counts as false too.'
      + (blank ? ' Grey frames stand for photos that were not found (see --images).' : '')
    : 'No negative prompt has a box above the threshold.';
}

function choose(runIndex, stopIndex) {
  chosen = { run: runIndex, stop: stopIndex };
  const run = runs[runIndex];
  const stop = run.stops[stopIndex];
  byId('run').selectedIndex = runIndex;
  Object.assign(byId('slider'), { max: run.stops.length - 1, value: stopIndex });
  byId('slider').ariaValueText = byId('threshold').value = String(stop.threshold); // never rounded
  for (const button of byId('runs').querySelectorAll('button')) {
    button.ariaPressed = +button.dataset.run === runIndex && +button.dataset.stop === stopIndex;
  }
  byId('notes').textContent = run.notes.join(' ');
  showFigures(run, stop);
  showCurves(stop);
  showScores(run, stop);
  showClasses(run, 'most-false', stop.most_false);
  showClasses(run, 'lowest-ap', stop.lowest_ap);
  showGallery(run, stop);
}

// Another run opens at the same target FPR if one is chosen, and else at the nearest threshold.
function switchRun(index) {
  const [before, run] = [runs[chosen.run], runs[index]];
  const target = before.targets.findIndex(({ stop }) => stop === chosen.stop);
  const gaps = run.stops.map((s) => Math.abs(s.threshold - before.stops[chosen.stop].threshold));
  choose(index, target < 0 ? gaps.indexOf(Math.min(...gaps)) : run.targets[target].stop);
}

listRuns();
byId('slider').oninput = (event) => choose(chosen.run, event.target.valueAsNumber);
byId('run').onchange = (event) => switchRun(event.target.selectedIndex);
choose(0, runs[0].targets[1].stop);
