// SVG charts, drawn at the page's own width so that their text keeps its size.

import { clock, duration, figure, h } from "./parts.js";

const [LEFT, RIGHT, LANE, HEAD, FOOT] = [58, 18, 54, 38, 26];
const PHASES = ["queued", "spawn", "boot", "prepare", "app"];

const width = () => Math.min(document.documentElement.clientWidth, 1180) - (innerWidth < 700 ? 26 : 82);

/** The next round number. */
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return [1, 2, 3, 4, 5, 6, 8, 10].map((step) => step * power).find((top) => top >= most);
}

/** One for every bin in the span, with the quiet ones filled in. */
function filled({ now, bin_s, samples }, minutes) {
  const [step, end] = [bin_s * 1000, Date.parse(now)];
  const anchor = samples.length ? Date.parse(samples[0].time) : 0;
  const indexOf = (time) => Math.round((time - anchor) / step);
  // The bin under way is shown once there is enough of it for a rate.
  const last = Math.floor((end - anchor) / step - 0.25);
  const first = last - (minutes * 60) / bin_s;
  const known = new Map(samples.map((sample) => [indexOf(Date.parse(sample.time)), sample]));
  let level = samples.findLast((sample) => indexOf(Date.parse(sample.time)) < first) ?? { waiting: 0, instances: 0 };
  return Array.from({ length: last - first + 1 }, (_, offset) => {
    const sample = known.get(first + offset);
    level = sample ?? level;
    const latency = sample?.answered ? { mean: sample.mean_ms, slowest: sample.slowest_ms } : {};
    const began = anchor + (first + offset) * step;
    const time = Math.min(began + step, end);
    const seconds = (time - began) / 1000;
    return {
      time,
      rate: (sample?.requests ?? 0) / seconds,
      refused: sample?.refused ? sample.refused / seconds : undefined,
      ...latency,
      waiting: sample?.most_waiting ?? level.waiting,
      instances: level.instances,
    };
  });
}

/** `lanes` share one time axis. Each has a title, a way to show a value, and series. */
function chart(points, lanes, { marks = [], pointer, onPoint, label }) {
  const [right, height] = [width() - RIGHT, lanes.length * (HEAD + LANE) + FOOT];
  const [from, to] = [points[0].time, points.at(-1).time];
  const x = (time) => LEFT + ((right - LEFT) * (Math.min(time, to) - from)) / (to - from);
  const chosen = pointer == null ? points.at(-1) : points[Math.round(pointer * (points.length - 1))];

  const lane = ({ title, show, series, isStepped }, index) => {
    const base = (index + 1) * (HEAD + LANE);
    const top = ceiling(Math.max(...series.flatMap(({ key }) => points.map((point) => point[key] ?? 0))));
    const y = (value) => (base - (LANE * value) / top).toFixed(1);
    const draw = ({ key, style }) => {
      const runs = points.reduce((runs, point) => (point[key] == null ? runs.push([]) : runs.at(-1).push(point), runs), [[]]).filter((run) => run.length);
      const trace = (run) => `M${x(run[0].time)} ${y(run[0][key])}` + run.map((point) => (isStepped ? `V${y(point[key])}H${x(point.time)}` : `L${x(point.time)} ${y(point[key])}`)).join("");
      const area = runs.map((run) => `${trace(run)}V${base}H${x(run[0].time)}Z`).join("");
      return [!style && h("path.area", { d: area }), h(`path.trace.${style ?? ""}`, { d: runs.map(trace).join("") })];
    };
    const reading = series.filter(({ key }) => chosen[key] != null).map(({ key, name }) => `${name ?? ""} ${show(chosen[key])}`).join("  · ");
    return h(`g.lane${index}`,
      h("text.heading", { x: LEFT, y: base - LANE - 9 }, title),
      h("text.reading", { x: right, y: base - LANE - 9 }, reading),
      [0, top].map((value) => [h("line.grid", { x1: LEFT, x2: right, y1: y(value), y2: y(value) }), h("text.tick", { x: LEFT - 8, y: +y(value) + 4 }, value ? show(value) : "0")]),
      series.map(draw),
    );
  };

  const count = innerWidth < 700 ? 2 : 6;
  const times = Array.from({ length: count + 1 }, (_, step) => from + ((to - from) * step) / count);
  const anchor = (step) => (step === 0 ? "start" : step === count ? "end" : "middle");
  const mark = ({ time, tone, text }) =>
    h(`g.mark.${tone}`, { transform: `translate(${x(time)})` }, h("title", text), h("line", { y1: HEAD, y2: height - FOOT }), h("circle", { cy: height - FOOT, r: 4.5 }));
  const point = (event) => onPoint(Math.max(0, Math.min(1, (event.clientX - event.currentTarget.getBoundingClientRect().left - LEFT) / (right - LEFT))));
  return h("svg.chart", { width: width(), height, role: "img", "aria-label": label, ...(onPoint && { onpointermove: point, onpointerleave: () => onPoint(null) }) },
    lanes.map(lane),
    h("g", times.map((time, step) => h("text", { x: x(time), y: height - 4, "text-anchor": anchor(step) }, clock(time)))),
    h("g", marks.filter((mark) => mark.time >= from).map(mark)),
    pointer != null && h("line.cursor", { x1: x(chosen.time), x2: x(chosen.time), y1: HEAD, y2: height - FOOT }),
  );
}

export function timeline(page, history, decisions, outlook) {
  const points = filled(history, page.minutes);
  for (const point of points) point.forecast = outlook.findLast((slot) => Date.parse(slot.time) <= point.time)?.forecast;
  const marks = decisions.map(({ time, message, decision: { before, after, took_ms, failure } }) => ({
    time: Date.parse(time) - took_ms,
    tone: failure ? "bad" : after > before ? "out" : "in",
    text: message,
  }));
  const lanes = [
    { title: "Requests a second", show: figure, series: [{ key: "rate" }, { key: "refused", name: "refused", style: "dashed" }] },
    { title: "Latency", show: duration, series: [{ key: "mean", name: "mean" }, { key: "slowest", name: "slowest", style: "faint" }] },
    { title: "Waiting", show: figure, series: [{ key: "waiting" }], isStepped: true },
    { title: "Instances", show: figure, series: [{ key: "instances" }, { key: "forecast", name: "forecast", style: "dashed" }], isStepped: true },
  ];
  const [from, span] = [points[0].time, points.at(-1).time - points[0].time];
  const distance = (mark) => Math.abs((mark.time - from) / span - page.pointer);
  const near = page.pointer != null && marks.filter((mark) => distance(mark) < 0.02).sort((a, b) => distance(a) - distance(b))[0];
  const label = "Request rate, latency, queue length and instance count over time";
  return [
    chart(points, lanes, { marks, label, pointer: page.pointer, onPoint: (pointer) => page.set({ pointer }) }),
    h("p.caption", near ? `${clock(near.time)} ${near.text}` : "Each dot is a decision to scale. Point at one for its reason."),
  ];
}

export function forecast(slots) {
  const series = [{ key: "actual", name: "actual" }, { key: "forecast", name: "forecast", style: "dashed" }];
  const title = "Load, in instances kept fully busy";
  return chart(slots.map((slot) => ({ ...slot, time: Date.parse(slot.time) })), [{ title, show: figure, series }], { label: title });
}

/** `starts` has each instance's `ready` event, and after it that of its first response if a request waited. */
export function waterfall(starts, most) {
  const latest = starts.filter((start, index) => start.kind !== "ready" || starts.slice(index + 1).find((later) => later.instance === start.instance)?.kind !== "first_response");
  const shown = latest.slice(-most).reverse();
  const total = ({ phases_ms }) => PHASES.reduce((sum, phase) => sum + (phases_ms[phase] ?? 0), 0);
  const longest = Math.max(...shown.map(total));
  const row = (start) => {
    let used = 0;
    const part = (phase) => {
      const ms = start.phases_ms[phase] ?? 0;
      return h(`rect.${phase}`, { x: `${(100 * ((used += ms) - ms)) / longest}%`, width: `${(100 * ms) / longest}%`, height: 14 }, h("title", `${phase}: ${duration(ms)}`));
    };
    return h("li", h("time", clock(start.time)), h("b", `#${start.instance}`), h("svg", { height: 14, role: "img", "aria-label": start.message }, PHASES.map(part)), h("span", duration(total(start))));
  };
  return [h("ol.waterfall", shown.map(row)), h("p.caption.legend", PHASES.map((phase) => h(`span.${phase}`, phase === "app" ? "first response" : phase)))];
}
