// Stacked bars over time. The legend gives the totals, or the parts of the bar that is pointed at.

import { el } from "../common/dom.js";
import { number } from "../common/format.js";
import uPlot from "../vendor/uplot.js";

const HEIGHT = 200;

let drawn = [];

/** Each plot has a `title` and `series`, each of those with a `label`, a `colour` and `values`. */
export function drawPlots(parent, plots, times, daily) {
  for (const each of drawn) each.destroy();
  const figures = plots.map(({ title }) => el("figure", el("figcaption", title)));
  parent.replaceChildren(...figures);
  drawn = plots.map((plot, place) => draw(figures[place], plot.series, times, daily));
  resizing.observe(parent);
}

const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(name);

function draw(figure, series, times, daily) {
  // Each bar reaches the top of its part, and the lower ones are drawn over it.
  let below = times.map(() => 0);
  const tops = series.map(({ values }) => (below = below.map((sum, time) => sum + values[time]))).reverse();
  const half = (times[1] - times[0]) / 2;
  const format = daily ? { month: "short", day: "numeric", timeZone: "UTC" } : { timeStyle: "short", hourCycle: "h23" };
  const when = (time) => new Date(time * 1000).toLocaleString(undefined, format);
  const axis = { stroke: colour("--quiet"), ticks: { show: false }, grid: { stroke: colour("--line"), width: 1 } };
  const options = {
    width: figure.clientWidth,
    height: HEIGHT,
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    scales: {
      x: { time: false, range: [times[0] - half, times.at(-1) + half] },
      y: { range: (_, least, most) => [0, most * 1.1 || 1] },
    },
    axes: [
      {
        ...axis,
        grid: { show: false },
        size: 28,
        space: 60,
        incrs: [1, 2, 3, 6, 12, 30, 60, 120].map((steps) => steps * 2 * half),
        values: (_, ticks) => ticks.map(when),
      },
      { ...axis, size: 64, values: (_, ticks) => ticks.map(number) },
    ],
    series: [
      { label: daily ? "Day" : "Hour", value: (_, time) => (time ? when(time) : "all") },
      ...series.toReversed().map(({ label, colour: name, values }) => ({
        label,
        fill: colour(name),
        width: 0,
        points: { show: false },
        paths: uPlot.paths.bars({ size: [0.75, 48] }),
        value: (_, top, place, time) => number(values[time] ?? values.reduce((sum, each) => sum + each)),
      })),
    ],
  };
  return new uPlot(options, [times, ...tops], figure);
}

function redraw() {
  for (const plot of drawn) {
    const width = plot.root.parentElement.clientWidth;
    if (width) plot.setSize({ width, height: HEIGHT });
  }
}

const resizing = new ResizeObserver(() => requestAnimationFrame(redraw));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
