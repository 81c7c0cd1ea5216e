// An event's counts over time, as a rate, since steps differ in length. A stretch is chosen here.

const PLOT = { left: 44, rightMargin: 12, top: 6, bottom: 66 };
const PIXELS_FOR_A_TIME = 80;
const LONG_MOVE_STEPS = 10;
const DAY_SECONDS = 86400;
const CLOCK_STEPS_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// 1, 2 or 5 times a power of ten.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

function* offsetMarks(edges, least) {
  const timeStep = roundStep(least);
  for (let at = Math.ceil(edges[0] / timeStep - 1e-9); at * timeStep <= edges.at(-1); at++) {
    yield [at * timeStep, `${Number((at * timeStep).toPrecision(9))}s`];
  }
}

// Each step has its own times, since the clock may have been set. They are those of the report's time zone.
function* clockMarks({ edges, times }, least) {
  const apart = CLOCK_STEPS_SECONDS.find((each) => each >= least) ?? DAY_SECONDS * Math.ceil(least / DAY_SECONDS);
  const shown = apart < 60 ? [11, 19] : apart < DAY_SECONDS ? [11, 16] : [0, 10];
  let last = -Infinity;
  for (const [step, [start]] of times.entries()) {
    const clock = Date.parse(`${start.slice(0, 23)}Z`) / 1000;
    for (let mark = apart * Math.ceil(clock / apart); mark - clock < edges[step + 1] - edges[step]; mark += apart) {
      const at = edges[step] + mark - clock;
      if (at - last > 0.9 * apart) yield [(last = at), new Date(1000 * mark).toISOString().slice(...shown)];
    }
  }
}

const rateUnit = ({ isTime, isWait }) => (isWait ? "waiting threads" : isTime ? "busy CPUs" : "per second");

class Timeline {
  constructor(steps, hasStretches, onStretch) {
    Object.assign(this, { steps, onStretch, area: byId("timeline"), drag: null });
    this.handles = { first: byId("stretch-start"), end: byId("stretch-end") };
    this.plot = cached((event, width) => this.draw(event, width));
    this.area.hidden = !(steps.edges.at(-1) > steps.edges[0]);
    this.area.classList.toggle("draggable", hasStretches);
    byId("stretch").hidden = !hasStretches;
    addTip(this.area, (move) => this.describe(this.drag?.stretch ?? this.stepUnder(move)));
    if (!hasStretches) return;
    this.area.addEventListener("pointerdown", (press) => this.beginDrag(press));
    this.area.addEventListener("pointermove", (move) => this.drag && this.dragTo(move), { capture: true });
    this.area.addEventListener("pointerup", () => this.endDrag());
    this.area.addEventListener("pointercancel", () => this.cancelDrag());
    for (const [edge, handle] of Object.entries(this.handles)) {
      handle.addEventListener("keydown", (press) => this.onKey(edge, press));
    }
  }

  show(event, stretch) {
    Object.assign(this, { event, stretch: stretch ?? { first: 0, end: this.steps.count }, drag: null });
    byId("timeline-title").textContent = `${event.name} over time`;
    byId("timeline-unit").textContent = `${event.isEstimate ? "estimated" : "exact"}, ${rateUnit(event)}`;
    if (this.area.hidden) return;
    this.plot(event, this.area.clientWidth);
    this.outline(this.stretch);
  }

  // It is null if a step was not counted.
  countIn(stretch) {
    const counts = this.steps.recorded(stretch).map((step) => this.event.counts[step]);
    return counts.includes(null) ? null : counts.reduce((sum, count) => sum + count, 0);
  }

  rateOf(count, seconds) {
    return seconds > 0 ? count / seconds / (this.event.isTime ? 1e9 : 1) : 0;
  }

  describe(stretch) {
    const { event, steps } = this;
    const [count, about] = [this.countIn(stretch), event.isEstimate ? "~" : ""];
    const recorded = steps.recorded(stretch);
    if (!recorded.length) return ["A gap: nothing was recorded", steps.label(stretch)];
    if (count === null) return [`${event.name}: not counted`, steps.label(stretch)];
    const rate = this.rateOf(count, recorded.reduce((sum, step) => sum + steps.seconds[step], 0));
    return [
      `${event.name}: ${about}${compact(rate)} ${rateUnit(event)}`,
      `${about}${amountOf(event, count)} in ${steps.label(stretch)}`,
    ];
  }

  xOf(seconds) {
    const { edges } = this.steps;
    return PLOT.left + (this.plotWidth * (seconds - edges[0])) / (edges.at(-1) - edges[0]);
  }

  secondsUnder({ clientX }) {
    const { edges } = this.steps;
    const x = clientX - this.area.getBoundingClientRect().left;
    return edges[0] + ((x - PLOT.left) / this.plotWidth) * (edges.at(-1) - edges[0]);
  }

  stepUnder(pointer) {
    const first = this.steps.stepAt(this.secondsUnder(pointer));
    return { first, end: first + 1 };
  }

  draw({ counts }, width) {
    const { edges, seconds } = this.steps;
    const { left, top, bottom } = PLOT;
    this.plotWidth = width - left - PLOT.rightMargin;
    const rates = counts.map((count, step) => this.rateOf(count, seconds[step]));
    const highest = rates.reduce((most, rate) => Math.max(most, rate), 0) || 1;
    const rateStep = roundStep(highest / 3);
    const y = (rate) => bottom - ((bottom - top) * rate) / highest;

    const shapes = [];
    for (let rate = 0; rate <= highest; rate += rateStep) {
      shapes.push(shape("line", { x1: left, x2: left + this.plotWidth, y1: y(rate), y2: y(rate) }));
      shapes.push(shape("text", { x: left - 8, y: y(rate) + 4, "text-anchor": "end" }, compact(rate)));
    }
    const least = ((edges.at(-1) - edges[0]) * PIXELS_FOR_A_TIME) / Math.max(this.plotWidth, 1);
    for (const [at, text] of this.steps.times ? clockMarks(this.steps, least) : offsetMarks(edges, least)) {
      const x = this.xOf(at);
      const place = { x, y: bottom + 16, "text-anchor": x > width - 24 ? "end" : "middle" };
      shapes.push(shape("text", place, text));
    }
    const outlineOf = (levels) => {
      const corners = levels.map((level, step) => `V${level.toFixed(2)}H${this.xOf(edges[step + 1]).toFixed(2)}`);
      return `M${left} ${bottom}${corners.join("")}V${bottom}Z`;
    };
    shapes.push(shape("path", { class: "unknown", d: outlineOf(counts.map((count) => (count === null ? top : bottom))) }));
    const d = outlineOf(rates.map(y));
    shapes.push(shape("path", { class: "outside", d }), shape("path", { id: "within", d }));
    fill(byId("plot"), shapes);
  }

  outline(stretch) {
    const { steps } = this;
    const [left, right] = [stretch.first, stretch.end].map((edge) => this.xOf(steps.edges[edge]));
    Object.assign(byId("stretch").style, { left: `${left}px`, width: `${right - left}px` });
    byId("within").style.clipPath = `inset(0 calc(100% - ${right}px) 0 ${left}px) view-box`;
    byId("stretch").classList.toggle("partial", Boolean(steps.stretch(stretch.first, stretch.end)));
    for (const [edge, handle] of Object.entries(this.handles)) {
      const values = { ariaValueMin: 0, ariaValueMax: steps.count, ariaValueNow: stretch[edge] };
      Object.assign(handle, values, { ariaValueText: steps.edgeText(stretch[edge]) });
    }
  }

  // A drag from a handle keeps the other end. Any other has all the steps that it touches.
  beginDrag(press) {
    if (press.button || !press.isPrimary) return;
    const { first, end } = this.stretch;
    const keptEdge = new Map([[this.handles.first, end], [this.handles.end, first]]).get(press.target);
    this.drag = { keptEdge, from: this.stepUnder(press), stretch: this.stretch };
    this.area.setPointerCapture(press.pointerId);
    if (keptEdge === undefined) this.dragTo(press);
  }

  dragTo(pointer) {
    const { keptEdge, from } = this.drag;
    const to = this.stepUnder(pointer);
    const edges =
      keptEdge === undefined
        ? [from.first, from.end, to.first, to.end]
        : [keptEdge, this.steps.nearestEdge(this.secondsUnder(pointer))];
    const [first, end] = [Math.min(...edges), Math.max(...edges)];
    if (first < end) this.outline((this.drag.stretch = { first, end }));
  }

  endDrag() {
    const stretch = this.drag?.stretch;
    this.drag = null;
    if (stretch) this.onStretch(this.steps.stretch(stretch.first, stretch.end));
  }

  cancelDrag() {
    this.drag = null;
    this.outline(this.stretch);
  }

  onKey(edge, press) {
    const far = press.shiftKey ? LONG_MOVE_STEPS : 1;
    const move = { ArrowLeft: -far, ArrowRight: far, Home: -Infinity, End: Infinity }[press.key];
    if (!move || isShortcut(press)) return;
    press.preventDefault();
    let { first, end } = this.stretch;
    if (edge === "first") first = Math.max(0, Math.min(first + move, end - 1));
    else end = Math.max(first + 1, Math.min(end + move, this.steps.count));
    this.onStretch(this.steps.stretch(first, end), "stretch");
  }
}
