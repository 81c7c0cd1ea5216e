// The steps of the run. A stretch is the steps from `first` up to `end`, which are also indexes of edges.

class Steps {
  // A history has the ISO 8601 `times` of each step's ends, and a step for each of its `gaps`.
  constructor(steps, history) {
    this.times = history?.times;
    this.gaps = new Set(history?.gaps);
    this.count = steps.length;
    this.seconds = steps.map(([, seconds]) => seconds);
    this.middles = steps.map(([end, seconds]) => end - seconds / 2);
    this.edges = [steps.length ? Math.max(0, steps[0][0] - steps[0][1]) : 0, ...steps.map(([end]) => end)];
  }

  // `--time` moves an end in the same way.
  nearestEdge(seconds) {
    const edge = this.middles.findIndex((middle) => middle >= seconds);
    return edge < 0 ? this.count : edge;
  }

  stepAt(seconds) {
    const edge = this.edges.findIndex((each) => each > seconds);
    return edge < 0 ? this.count - 1 : Math.max(edge - 1, 0);
  }

  // It has as many digits as it takes to mean this edge and no other.
  edgeText(edge) {
    let digits = 2;
    while (digits < 9 && this.nearestEdge(Number(fixed(this.edges[edge], digits))) !== edge) digits++;
    return `${fixed(this.edges[edge], digits)}s`;
  }

  text({ first, end }) {
    return `${this.edgeText(first)}..${this.edgeText(end)}`;
  }

  // What people read: a history goes by the clock.
  label({ first, end }) {
    if (!this.times) return this.text({ first, end });
    const [from, to] = [this.times[first][0], this.times[end - 1][1]].map((time) => time.slice(0, 19).replace("T", " "));
    return `${from}..${from.slice(0, 10) === to.slice(0, 10) ? to.slice(11) : to}`;
  }

  // What `--time` takes. An offset would move as a history's oldest captures are deleted.
  option({ first, end }) {
    return this.times ? `${this.times[first][0]}..${this.times[end - 1][1]}` : this.text({ first, end });
  }

  recorded({ first, end }) {
    return Array.from({ length: end - first }, (_, at) => first + at).filter((step) => !this.gaps.has(step));
  }

  // Nothing stands for the whole run.
  stretch(first, end) {
    return first < end && end - first < this.count ? { first, end } : null;
  }

  parsed(text) {
    const ends = /^(\d+(?:\.\d+)?)s?\.\.(\d+(?:\.\d+)?)s?$/.exec(text);
    return ends && this.stretch(this.nearestEdge(Number(ends[1])), this.nearestEdge(Number(ends[2])));
  }
}
