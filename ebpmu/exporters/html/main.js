// Fills the page, and draws each view.

// The graph ends with the window, but gets at least the first part of it, and the second beside a chosen function.
const LEAST_OF_THE_WINDOW = 0.55;
const OF_THE_WINDOW_WITH_DETAILS = 0.42;
const LEAST_GRAPH_PIXELS = 180;
// Unlike Infinity it keeps the loops over steps in small integers.
const AFTER_ALL_STEPS = 2 ** 29;

class Page {
  constructor(data, frames, boxes) {
    const { events, hasStacks } = data;
    const steps = new Steps(data.steps, data.history);
    const hasStretches = !data.whyNoStretch && steps.count > 1;
    const change = (...changes) => this.history.change(...changes);
    const onChoose = (box) => this.choose(box);
    Object.assign(this, { data, boxes, steps, hasStretches });
    this.history = new ViewHistory({ events, boxes, steps, hasStretches }, (view) => this.show(view));
    this.timeline = new Timeline(steps, hasStretches, (stretch, kind) => change({ stretch }, kind));
    this.flame = new Flame(boxes, { onChoose, onZoom: (zoom) => change({ zoom }) });
    this.hotspots = new Hotspots(boxes, hasStacks, { onChoose, onSort: (isByTotal) => change({ isByTotal }) });
    this.details = new Details(boxes, data, { onChoose, onZoom: (zoom) => change({ zoom, isInverted: false }) });

    const search = new Search(boxes);
    this.matches = cached((typed) => search.matches(typed));
    this.matchDepths = cached((tree, matches) => matches && tree.markedDepths(matches));
    this.chosenDepths = cached((tree, box) => (box === null ? null : tree.depthsOf(box)));
    for (const event of events) {
      event.samplesIn = cached((first, end) => new Samples(event, frames, first, end));
      event.button = byId("events").appendChild(button(event.name, () => this.chooseEvent(event)));
    }
    this.listen();
    this.show(this.view);
  }

  get view() {
    return this.history.view;
  }

  listen() {
    const change = (...changes) => this.history.change(...changes);
    const clicks = {
      invert: () => this.invert(),
      reset: () => change({ zoom: null }),
      "all-rows": () => change({ hasAllRows: !this.view.hasAllRows }),
      "whole-run": () => change({ stretch: null }),
      "choose-zoomed": () => this.choose(this.flame.focus.box),
    };
    for (const [id, onClick] of Object.entries(clicks)) byId(id).addEventListener("click", onClick);
    byId("search").maxLength = MOST_SEARCH_LETTERS;
    byId("search").addEventListener("input", ({ target }) => change({ search: target.value }, "search"));
    addEventListener("keydown", (press) => this.onKey(press));
    addEventListener("resize", () => this.show(this.view));
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.show(this.view));
  }

  onKey(press) {
    const goTo = (id) => {
      byId(id).focus({ preventScroll: true });
      byId(id).scrollIntoView({ block: "nearest" });
    };
    const inSearch = {
      Enter: () => goTo("flame"),
      Escape: () => {
        byId("search").blur();
        if (this.view.search) this.history.back();
      },
    };
    const elsewhere = {
      Escape: () => (this.timeline.drag ? this.timeline.cancelDrag() : this.history.back()),
      "/": () => {
        goTo("search");
        byId("search").select();
      },
      g: () => goTo("flame"),
      t: () => goTo("stretch-start"),
      i: () => this.invert(),
    };
    const key = press.key.length > 1 ? press.key : press.key.toLowerCase();
    const action = (press.target === byId("search") ? inSearch : elsewhere)[key];
    if (!action || isShortcut(press) || press.isComposing) return;
    press.preventDefault();
    action();
  }

  invert() {
    this.history.change({ isInverted: !this.view.isInverted, zoom: null });
  }

  chooseEvent(event) {
    if (event !== this.view.event) this.history.change({ event, zoom: null });
  }

  // Brings the graph and the details into the window. A zoom that would hide the function ends.
  choose(chosen) {
    const { zoom, event } = this.view;
    const depths = this.chosenDepths(event.tree, chosen);
    const isInZoom = !depths || !zoom || this.flame.holds(depths);
    this.history.change({ chosen, zoom: isInZoom ? zoom : null });
    if (chosen === null) return;
    scrollBy(0, byId("graph").getBoundingClientRect().top - byId("search").parentNode.offsetHeight - 4);
    if (this.view.hasAllRows) this.flame.revealChosen();
  }

  show(view) {
    const { event, stretch, chosen } = view;
    const focused = document.activeElement;
    const samplesOf = (each) => each.samplesIn(stretch?.first ?? 0, stretch?.end ?? AFTER_ALL_STEPS);
    const samples = samplesOf(event);
    const matches = this.matches(view.search);
    const marks = { match: this.matchDepths(event.tree, matches), chosen: this.chosenDepths(event.tree, chosen) };
    const shownStretch = stretch ?? (this.data.isCut ? { first: 0, end: this.steps.count } : null);
    const scope = `${event.name} in ${shownStretch ? this.steps.label(shownStretch) : "the whole run"}`;

    showTip(null);
    for (const each of this.data.events) each.button.ariaPressed = each === event;
    if (byId("search").value !== view.search) byId("search").value = view.search;
    byId("samples").hidden = !event.tree.stackCount;
    byId("no-samples").hidden = event.tree.stackCount > 0;
    byId("no-samples").textContent = `${event.name} has no samples${event.reason ? `: ${event.reason}` : "."}`;
    this.timeline.show(event, stretch);
    this.showStretch(samples, stretch);
    this.showMatches(samples, marks.match, scope);
    if (!event.tree.stackCount) return;
    this.showGraph(samples, view, marks, scope);
    byId("table-scope").textContent = `Shares are of ${scope}${view.zoom ? ", whatever the zoom" : ""}.`;
    byId("functions").classList.toggle("steady", Boolean(matches) || chosen !== null);
    this.hotspots.show(samples, matches, view);
    const typed = this.data.history ? shownStretch : stretch;
    const operands = `${this.data.capture}${typed ? ` --time ${this.steps.option(typed)}` : ""}`;
    this.details.show(samples, chosen, { scope, samplesOf, operands });
    // The keyboard must not lose its place with a button that has gone.
    if (!focused.checkVisibility() || focused.disabled) {
      byId(chosen === null ? "flame" : "details").focus({ preventScroll: true });
    }
  }

  showStretch(samples, stretch) {
    const { data, steps } = this;
    const ofAll = `of the whole ${data.isCut ? "report" : "run"}`;
    for (const label of document.querySelectorAll(".unstretched")) {
      label.textContent = stretch ? `${ofAll}, not of the stretch` : "";
    }
    byId("not-followed").textContent = stretch && data.caveats.length + data.notes.length ? `The notes above are ${ofAll}.` : "";
    byId("whole-run").hidden = byId("command").hidden = !stretch;
    byId("filters").hidden = !(stretch && data.isFiltered);
    if (!stretch) {
      const hint = this.hasStretches ? "Drag to choose a stretch, or press T and the arrow keys." : data.whyNoStretch;
      const lack = this.timeline.area.hidden && "The capture has no counts over time for these tasks.";
      byId("stretch-facts").textContent = lack || (hint ?? "The run has only one step, so no stretch can be chosen.");
      return;
    }
    const { event } = samples;
    // Estimates are scaled step by step here, and all at once by `--time`, so their sums would differ.
    const count = event.isEstimate ? null : this.timeline.countIn(stretch);
    const addsUp = event.isWait && Math.abs(samples.weight - count) <= 0.05 * count;
    const isRough = !addsUp && samples.count && samples.count < data.fewSamples && samples.count !== samples.weight;
    const facts = [
      count !== null && `${amountOf(event, count)} counted`,
      counted(samples.count, "sample") + (isRough ? ", so shares are rough" : ""),
    ];
    byId("stretch-facts").textContent = `${steps.label(stretch)}: ${facts.filter(Boolean).join(", ")}`;
    byId("command").textContent = `ebpmu report ${data.capture} --time ${steps.option(stretch)}`;
  }

  showMatches(samples, depths, scope) {
    const weight = depths && samples.markedWeight(depths);
    const share = weight && `${percent(samples.shareOf(weight))} of ${scope} has a match in its stack`;
    byId("matched").textContent = depths ? share || `No sample of ${scope} has a match` : "";
  }

  showGraph(samples, view, marks, scope) {
    const { flame } = this;
    const { isInverted, hasAllRows, zoom, chosen } = view;
    const order = isInverted ? "Sampled functions are above their callers" : "Callers are above callees";
    byId("flame-hint").textContent = this.data.hasStacks ? `${order}.` : "By thread and module; trace with -g for callers.";
    // Unlike `innerHeight` it stays the same while a phone's address bar comes and goes.
    const { clientHeight } = document.documentElement;
    const below = clientHeight - (flame.area.getBoundingClientRect().top + scrollY) - 2 * ROW_PIXELS;
    const alone = Math.max(below, LEAST_OF_THE_WINDOW * clientHeight);
    const room = chosen === null ? alone : OF_THE_WINDOW_WITH_DETAILS * clientHeight;
    flame.show(samples, view, { marks, scope, height: hasAllRows ? Infinity : Math.max(room, LEAST_GRAPH_PIXELS) });

    byId("invert").ariaPressed = isInverted;
    Object.assign(byId("all-rows"), { ariaPressed: hasAllRows, disabled: !hasAllRows && !flame.isDeep });
    byId("reset").disabled = !zoom;
    const { box, weight } = flame.focus;
    const { tableName, isFunction } = this.boxes[box];
    const amount = weight ? `${percent(samples.shareOf(weight))} of ${scope}` : `no samples of ${scope}`;
    byId("zoomed").textContent = `The full width is ${zoom ? `${tableName}: ${amount}` : amount}.`;
    byId("thin-rows").hidden = !flame.isDeep;
    byId("choose-zoomed").hidden = !isFunction || box === chosen;
  }
}

function showReport(data) {
  const items = (lines) => lines.map((line) => element("li", line));
  document.title = `${data.target} – ebpmu`;
  byId("target").textContent = data.target;
  byId("facts").textContent = data.facts.join(" · ");
  for (const list of ["caveats", "footnotes"]) fill(byId(list), items(data[list]));
  showFolded(byId("notes"), counted(data.notes.length, data.caveats.length ? "more note" : "note"), items(data.notes));
  fillTable(byId("totals"), data.totals);
  fill(byId("sections"), data.sections.map(sectionOf));
  showTopdown(data.topdown);
}

async function start() {
  const data = JSON.parse(byId("data").textContent);
  showReport(data);
  if (!data.events.length) return;
  const boxes = [...data.boxes, [["all"], 0, "", "group"]].map(([names, inTable, module, category]) => {
    return { names, tableName: names[inTable], module, category, isFunction: category !== "group", widths: null };
  });
  for (const event of data.events) {
    event.columns = await unpackedColumns(event.columns);
    event.tree = new Tree(event.columns, boxes.length);
  }
  const hasPython = boxes.some(({ category }) => category === "python");
  const frames = { ...(await unpackedColumns(data.frames)), places: data.places, hasPython };
  byId("events-part").hidden = false;
  new Page(data, frames, boxes);
}

// Tests and benchmarks wait for this.
const ready = start().then(
  () => (byId("loading").hidden = true),
  (error) => {
    byId("loading").textContent = `The samples cannot be shown: ${error}`;
    throw error;
  },
);
