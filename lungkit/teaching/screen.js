// Draws an explorer's frames on persistent canvases. All text is inserted as text, never as HTML.

const KERNEL_EXIT_STATUSES = ["restarting", "autorestarting", "terminating", "dead"];
const POLL_INTERVAL_MS = 300;
const FIRST_FRAME_TIMEOUT_MS = 5000;
const NO_FRAME_NOTE = "No picture has arrived. If the browser was too busy, run this cell again.";
const DISCONNECTED_NOTE =
  "Disconnected: the kernel was restarted or shut down. To reconnect, choose Run > Run All Cells.";

function appendElement(parent, tag, className, text = "") {
  const element = Object.assign(document.createElement(tag), { className, textContent: text });
  parent.append(element);
  return element;
}

const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const clampFraction = (fraction) => Math.min(Math.max(fraction, 0), 0.999999);

function createPanel(row, model) {
  const figure = appendElement(row, "figure", "lk-panel");
  const panel = {
    figure,
    title: appendElement(figure, "figcaption", "lk-title"),
    canvas: appendElement(figure, "canvas", "lk-canvas"),
    legend: appendElement(figure, "div", "lk-legend"),
    curtain: 0.5,
    crosshair: null, // where Enter would click, as fractions of the width and height
  };
  const setState = (values) => paintPanel(Object.assign(panel, values));
  const sendClick = ([x, y]) =>
    model.send({ row: Math.floor(y * panel.grid[0]), col: Math.floor(x * panel.grid[1]) });
  const onPointerEvent = (event) => {
    const box = panel.canvas.getBoundingClientRect();
    const x = clampFraction((event.clientX - box.left) / box.width);
    const y = clampFraction((event.clientY - box.top) / box.height);
    if (panel.bitmaps.length === 2 && event.buttons) setState({ curtain: x });
    else if (panel.grid && event.type === "click") sendClick([x, y]); // not a touch scroll
  };
  for (const type of ["pointerdown", "pointermove", "click"]) {
    panel.canvas.addEventListener(type, onPointerEvent);
  }
  panel.canvas.addEventListener("keydown", (event) => {
    const [x, y] = panel.crosshair ?? [0.5, 0.5];
    const [right, down] = ARROW_DIRECTIONS[event.key]?.map((sign) => sign * 0.02) ?? [];
    if (right === undefined && (event.key !== "Enter" || event.shiftKey || !panel.grid)) return;
    event.preventDefault();
    if (right === undefined) sendClick([x, y]);
    else if (panel.grid) setState({ crosshair: [clampFraction(x + right), clampFraction(y + down)] });
    else setState({ curtain: clampFraction(panel.curtain + right) });
  });
  panel.canvas.addEventListener("blur", () => setState({ crosshair: null }));
  return panel;
}

function paintPanel({ canvas, bitmaps, curtain, crosshair, sides }) {
  const { width, height } = bitmaps[0];
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  canvas.style.width = `${(100 * width) / Math.max(width, height)}%`;
  const context = canvas.getContext("2d");
  context.drawImage(bitmaps.at(-1), 0, 0);
  if (crosshair) {
    context.fillStyle = "#f0e442";
    context.fillRect(crosshair[0] * width, 0, 1, height);
    context.fillRect(0, crosshair[1] * height, width, 1);
  }
  if (bitmaps.length === 1) return;
  const split = Math.max(1, Math.round(curtain * width));
  context.drawImage(bitmaps[0], 0, 0, split, height, 0, 0, split, height);
  context.font = "18px sans-serif";
  const labels = [` ${sides[0]} ◂ `, ` ▸ ${sides[1]} `];
  const [left, right] = labels.map((label) => context.measureText(label).width);
  context.fillStyle = "#000c";
  context.fillRect(split - left, height - 32, left + right, 28);
  context.fillStyle = "white";
  context.fillRect(split - 1, 0, 2, height);
  context.fillText(labels[0], split - left, height - 12);
  context.fillText(labels[1], split, height - 12);
}

function updatePanel(panel, { title, description, legend, sides, grid, invertible, wide }, bitmaps) {
  panel.bitmaps?.forEach((bitmap) => bitmap.close());
  Object.assign(panel, { bitmaps, sides, grid });
  panel.figure.classList.toggle("lk-invertible", invertible);
  panel.figure.classList.toggle("lk-wide", Boolean(wide));
  panel.title.textContent = title;
  const legendText = [...sides, ...legend.map(([name]) => name)].join(", ");
  const keyHelp = grid
    ? "The arrow keys move a cross, and Enter clicks there"
    : bitmaps.length === 2 && "The arrow keys move the divider";
  const sentences = [title, `A ${description}${legendText && ` that shows ${legendText}`}`, keyHelp];
  panel.canvas.setAttribute("aria-label", `${sentences.filter(Boolean).join(". ")}.`);
  panel.canvas.setAttribute("role", keyHelp ? "application" : "img");
  if (keyHelp) panel.canvas.tabIndex = 0;
  else panel.canvas.removeAttribute("tabindex");
  panel.canvas.style.cursor = bitmaps.length === 2 ? "ew-resize" : grid ? "crosshair" : "";
  panel.canvas.style.touchAction = bitmaps.length === 2 ? "pan-y" : "";
  panel.legend.replaceChildren();
  for (const [name, color] of legend) {
    appendElement(panel.legend, "span", "lk-key", name).style.setProperty("--lk-color", color);
  }
  paintPanel(panel);
}

// A kernel sends a layer as JPEG bytes; the web site has it as an image already.
const decodeLayer = (layer) =>
  createImageBitmap(layer.width ? layer : new Blob([layer], { type: "image/jpeg" }));

// Jupyter takes "m" or Down for its own shortcuts, in a listener on the document. Notebook 7's
// runs in the capture phase, before the control gets the key, but respects Lumino's attribute.
function keepKeyInControl(event) {
  const runsCell = event.key === "Enter" && (event.shiftKey || event.altKey);
  const isJupyterShortcut = event.ctrlKey || event.metaKey || event.key === "Escape" || runsCell;
  const control = event.target.closest?.(".lk-controls, .lk-canvas");
  control?.toggleAttribute("data-lm-suppress-shortcuts", !isJupyterShortcut);
  if (control && !isJupyterShortcut && event.eventPhase === Event.BUBBLING_PHASE) event.stopPropagation();
}

// Resolves when the kernel that made this widget has exited.
function waitForKernelExit(model) {
  const kernel = model.widget_manager?.kernel;
  return new Promise((resolve) => {
    kernel?.disposed?.connect(() => resolve());
    kernel?.statusChanged?.connect((_, status) => KERNEL_EXIT_STATUSES.includes(status) && resolve());
  });
}

function render({ model, el }, kernelExit) {
  el.classList.add("lk-screen");
  const [banner, error, row, scores, notes] = ["banner", "error", "row", "scores", "notes"].map(
    (name) => appendElement(el, "div", `lk-${name}`),
  );
  banner.setAttribute("role", "status");
  kernelExit.then(() => {
    banner.textContent = DISCONNECTED_NOTE;
    el.classList.add("lk-disconnected");
    el.previousElementSibling?.setAttribute("inert", ""); // the controls
  });
  error.setAttribute("role", "alert");
  const panels = [];
  let frame = null;
  let isDrawing = false;

  // Frames that arrive while one is being decoded are skipped in favor of the newest.
  async function drawLatestFrame() {
    if (isDrawing) return;
    isDrawing = true;
    try {
      while (frame !== model.get("frame")) {
        frame = model.get("frame");
        const contents = frame.panels ?? [];
        const bitmaps = await Promise.all(contents.map((p) => Promise.all(p.layers.map(decodeLayer))));
        while (panels.length < contents.length) panels.push(createPanel(row, model));
        while (panels.length > contents.length) panels.pop().figure.remove();
        row.style.setProperty("--lk-columns", frame.columns ?? 1);
        contents.forEach((content, i) => updatePanel(panels[i], content, bitmaps[i]));
        scores.replaceChildren();
        for (const [name, value] of frame.scores ?? []) {
          appendElement(appendElement(scores, "span", "lk-score", `${name} `), "b", "", value);
        }
        notes.textContent = (frame.notes ?? []).join("\n");
        el.dataset.frames = Number(el.dataset.frames ?? 0) + 1;
      }
    } finally {
      isDrawing = false;
    }
  }
  function showError() {
    error.textContent = model.get("error");
    el.classList.toggle("lk-failed", Boolean(model.get("error")));
  }
  model.on("change:frame", drawLatestFrame);
  model.on("change:error", showError);
  let pollTimer;
  model.on("change:is_polling", () => {
    const sendPoll = () => model.send({ frame_number: model.get("frame").number ?? 0 });
    clearInterval(pollTimer);
    if (model.get("is_polling")) pollTimer = setInterval(sendPoll, POLL_INTERVAL_MS);
  });
  kernelExit.then(() => clearInterval(pollTimer));
  // anywidget drops all updates of a widget that took over two seconds to initialize.
  setTimeout(() => {
    const isEmpty = !model.get("frame").panels && !model.get("error");
    if (model.widget_manager && isEmpty) notes.textContent = NO_FRAME_NOTE;
  }, FIRST_FRAME_TIMEOUT_MS);
  drawLatestFrame();
  showError();
  return () => clearInterval(pollTimer);
}

export default () => {
  let kernelExit;
  return {
    initialize({ model }) {
      kernelExit = waitForKernelExit(model);
      const onKey = (event) => keepKeyInControl(event); // each widget removes only its own
      window.addEventListener("keydown", onKey, true);
      document.body.addEventListener("keydown", onKey);
      return () => {
        window.removeEventListener("keydown", onKey, true);
        document.body.removeEventListener("keydown", onKey);
      };
    },
    render: (view) => render(view, kernelExit),
  };
};
