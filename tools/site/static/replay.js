// Plays a recording through screen.js, instead of a kernel.
"use strict";

const FRAMES_URL = new URL("../frames/", document.currentScript.src);
const MAX_REPLAY_MS = 5000; // the maximum duration of a slow explorer's replay
const MAX_LISTED_POSITIONS = 9; // a slider with fewer recorded positions lists them
const IS_PHONE = matchMedia("(max-width: 40em), (max-height: 30em)");
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

const imageCache = new Map();
function loadImage([path]) {
  if (!imageCache.has(path)) {
    const loading = new Promise((resolve, reject) => {
      const image = Object.assign(new Image(), { src: new URL(path, FRAMES_URL) });
      image.onload = () => resolve(image);
      image.onerror = () => {
        imageCache.delete(path);
        reject(new Error("A picture did not load. Check the connection, or unpack the whole zip."));
      };
    });
    imageCache.set(path, loading);
  }
  return imageCache.get(path);
}

// Reserves an image's space, so that the layout does not shift when it loads.
const createPlaceholder = ([, width, height]) =>
  new ImageData(Math.ceil(width / 4), Math.ceil(height / 4));

async function loadLayers(frame, load) {
  const loadPanel = async (panel) => ({
    ...panel,
    layers: await Promise.all(panel.layers.map(load)),
  });
  return { ...frame, panels: await Promise.all(frame.panels.map(loadPanel)) };
}

class Player {
  constructor(host) {
    this.host = host;
    this.recording = JSON.parse(host.dataset.recording);
    this.values = { frame: {}, error: "" };
    this.listeners = {};
    this.loaded = new Promise((resolve) => (this.onLoad = resolve));
    if (this.recording.controls) this.addControls();
    const screen = window.lungkitScreen();
    screen.initialize({ model: this });
    screen.render({ model: this, el: appendElement(host, "div") });
    if (this.recording.controls) this.addFootnote();
    this.showFrame(this.recording.first, createPlaceholder);
  }

  // The part of the widget model interface that screen.js uses.
  get = (name) => this.values[name];
  on = (event, listener) => (this.listeners[event] = listener);
  send({ row, col }) {
    const axis = this.recording.controls.findIndex(({ kind }) => kind.startsWith("click"));
    const { grid } = this.values.frame.panels.find((panel) => panel.grid);
    this.move("snapClick", axis, [row, col], Math.max(...grid));
  }

  set(name, value) {
    this.values[name] = value;
    this.listeners[`change:${name}`]();
  }

  addControls() {
    const { controls, initialStates, button, note } = this.recording;
    this.host.classList.add("lk-explorer");
    Object.assign(this.host, { role: "group", ariaLabel: "Explorer" });
    if (note)
      appendElement(this.host, "p", { className: "lk-footnote lk-status", textContent: note });
    const panel = (this.panel = appendElement(this.host, "div", { className: "lk-controls" }));
    this.containers = controls.map(() => appendElement(panel, "div"));
    this.positionSetters = controls.map((control, axis) => {
      const container = this.containers[axis];
      const target = control.kind.startsWith("click") ? this.host : container;
      for (const event of ["pointerenter", "focusin"]) {
        target.addEventListener(event, () => this.prefetchFrames(axis));
      }
      return CONTROL_FACTORIES[control.kind](container, control, axis, this);
    });
    this.setState(initialStates[0]);
    if (!button) return;
    const container = appendElement(panel, "div");
    const start = appendElement(container, "button", {
      textContent: button,
      className: "lk-start",
    });
    this.progressBar = appendElement(container, "progress", { value: 1, ariaLabel: "progress" });
    start.onclick = () => this.toggleAnimation(start, () => this.replayProgress());
  }

  addFootnote() {
    const { controls, button, missingFeatures } = this.recording;
    const takesClicks = controls.some(({ kind }) => kind.startsWith("click"));
    const sentences = [
      takesClicks && "A click goes to the nearest recorded position.",
      button && "The button replays a recorded run.",
      missingFeatures.length && `You need the notebook for ${missingFeatures.join(" and for ")}.`,
    ];
    const footnote = appendElement(this.host, "p", { className: "lk-footnote" });
    appendElement(footnote, "span", { textContent: `${sentences.filter(Boolean).join(" ")} ` });
    this.status = appendElement(footnote, "span", { role: "status", className: "lk-status" });
    // On a phone the footnote is off screen. Elsewhere the status must not shift the pictures.
    const positionStatus = () => (IS_PHONE.matches ? this.panel : footnote).append(this.status);
    IS_PHONE.addEventListener("change", positionStatus);
    positionStatus();
  }

  // Called when the recording comes near the viewport.
  loadRecording() {
    if (this.isLoadStarted) return;
    this.isLoadStarted = true;
    this.showFrame(this.recording.first);
    if (!this.recording.script) return;
    const script = appendElement(document.head, "script", {
      src: new URL(this.recording.script, FRAMES_URL),
    });
    script.onerror = () => this.set("error", "The recording did not load. Reload the page.");
    script.onload = () => {
      this.recordedStates = new Map(
        script.states.map(([state, frames, idle]) => [JSON.stringify(state), { frames, idle }]),
      );
      const states = script.states.map(([state]) => state);
      this.onLoad(new StateIndex(this.recording, states));
    };
  }

  // Until the script has loaded, the only possible state is the initial one.
  getRecorded(state) {
    const { first, idle } = this.recording;
    return this.recordedStates?.get(JSON.stringify(state)) ?? { frames: [first], idle };
  }

  getDisplayedFrame(state) {
    const { frames, idle } = this.getRecorded(state);
    return this.waitsForButton ? idle : frames.at(-1);
  }

  async prefetchFrames(axis) {
    if (this.recording.controls[axis].kind.startsWith("click")) return; // too many states
    const group = (await this.loaded).findGroup(this.state, axis);
    for (const state of group) loadLayers(this.getDisplayedFrame(state), loadImage).catch(() => {});
  }

  async showFrame(frame, load = loadImage) {
    const requestId = (this.requestId = Symbol());
    this.host.ariaBusy = true; // dims the old frame, which no longer matches the controls
    try {
      const ready = await loadLayers(frame, load);
      if (requestId !== this.requestId) return;
      this.set("frame", ready);
      this.set("error", "");
      this.host.ariaBusy = load === createPlaceholder;
    } catch (error) {
      if (requestId === this.requestId) this.set("error", error.message);
    }
  }

  setState(state) {
    this.state = state;
    this.positionSetters.forEach((setPosition, axis) => setPosition(state[axis]));
  }

  // `method` names a method of StateIndex.
  async move(method, axis, ...request) {
    this.stop?.();
    this.loadRecording();
    const stateIndex = await this.loaded;
    const state = stateIndex[method](this.state, axis, ...request);
    this.reportChanges(state, axis, stateIndex.findGroup(state, axis));
    await this.showState(state);
  }

  // Reports which other controls a move changed. The report stays until another control moves.
  reportChanges(state, axis, group) {
    const { controls } = this.recording;
    if (axis !== this.lastMoved) this.changedAxes = new Set();
    this.lastMoved = axis;
    for (const [i, { options }] of controls.entries()) {
      const isExpected = i === axis || (controls[axis].movesClick && !options.length);
      if (!isExpected && !isEqual(state[i], this.state[i])) this.changedAxes.add(i);
      this.containers[i].classList.toggle("lk-changed", this.changedAxes.has(i));
    }
    const changes = [...this.changedAxes].map((i) =>
      controls[i].options.length
        ? `“${controls[i].label}” is now ${controls[i].options[state[i]]}`
        : "the click has moved",
    );
    const { kind, label, options } = controls[axis];
    const isSlider = ["slider", "play"].includes(kind);
    const isSparse = isSlider && group.length < Math.min(options.length, MAX_LISTED_POSITIONS);
    const recorded = group.map((member) => member[axis]).sort((a, b) => a - b);
    const recordedText = recorded.map((position) => options[position]).join(", ");
    this.status.textContent = [
      changes.length ? `That combination was not recorded, so ${changes.join(" and ")}.` : "",
      isSparse ? `Here “${label}” was recorded only at ${recordedText}.` : "",
    ]
      .join(" ")
      .trim();
  }

  showState(state) {
    this.setState(state);
    if (this.progressBar) this.progressBar.value = this.waitsForButton ? 0 : 1;
    return this.showFrame(this.getDisplayedFrame(state));
  }

  // In the lecture view, slow work shows its idle frame until its button is pressed.
  setLectureMode(isLecture) {
    this.stop?.();
    this.loadRecording();
    if (!this.recording.idle) return;
    this.waitsForButton = isLecture;
    this.showState(this.state);
  }

  // Runs an animation, a generator of delays, until it ends or its button is pressed again.
  async toggleAnimation(button, animation) {
    const wasRunning = button.textContent === "Stop";
    this.stop?.();
    if (wasRunning) return;
    const label = button.textContent;
    const stop = (this.stop = () => {
      button.textContent = label;
      this.stop = null;
    });
    button.textContent = "Stop";
    this.loadRecording();
    await this.loaded;
    const steps = animation();
    while (this.stop === stop) {
      const { done, value } = await steps.next();
      if (done && this.stop === stop) stop();
      else await sleep(value);
    }
  }

  async *playPositions(axis) {
    const group = [...(await this.loaded).findGroup(this.state, axis)].sort(
      (a, b) => a[axis] - b[axis],
    );
    const ahead = group.filter((state) => state[axis] > this.state[axis]);
    for (const state of ahead.length ? ahead : group) {
      this.reportChanges(state, axis, group);
      await this.showState(state);
      yield this.recording.controls[axis].interval;
    }
  }

  async *replayProgress() {
    const { frames } = this.getRecorded(this.state);
    for (const [index, frame] of frames.entries()) {
      this.progressBar.value = frame.progress ?? index / frames.length;
      await this.showFrame(frame);
      yield Math.min(500, MAX_REPLAY_MS / frames.length);
    }
    this.progressBar.value = 1;
  }
}
