// Native inputs that replace ipywidgets. Each factory returns a function that displays a
// position. `player` is the Player of replay.js.
"use strict";

function appendElement(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function createSlider(container, { label, options }, axis, player) {
  const row = appendElement(container, "label", { textContent: label });
  const input = appendElement(row, "input", { type: "range", min: 0, max: options.length - 1 });
  const readout = appendElement(row, "span", { className: "lk-readout", ariaHidden: true });
  readout.style.minWidth = `${Math.max(...options.map((text) => text.length))}ch`;
  let isDragging = false; // a key selects the next recorded position, a pointer the nearest
  for (const type of ["pointerdown", "keydown", "blur"]) {
    input.addEventListener(type, () => (isDragging = type === "pointerdown"));
  }
  input.oninput = () => player.move("snapSlider", axis, input.valueAsNumber, !isDragging);
  return (position) => {
    input.value = position;
    readout.textContent = input.ariaValueText = options[position];
  };
}

function createPlayback(container, control, axis, player) {
  const show = createSlider(container, control, axis, player);
  const button = appendElement(container, "button", { textContent: "▶\ufe0e Play" });
  button.onclick = () => player.toggleAnimation(button, () => player.playPositions(axis));
  return show;
}

function createMenu(container, { label, options }, axis, player) {
  const menu = appendElement(appendElement(container, "label", { textContent: label }), "select");
  for (const text of options) appendElement(menu, "option", { textContent: text });
  menu.onchange = () => player.move("snapOption", axis, menu.selectedIndex);
  player.loaded.then(({ states }) => {
    for (const option of menu.options) {
      option.disabled = !states.some((state) => state[axis] === option.index);
      if (option.disabled) option.textContent += " (in the notebook)";
    }
  });
  return (position) => (menu.selectedIndex = position);
}

function createToggle(container, { label }, axis, player) {
  const row = appendElement(container, "label");
  const input = appendElement(row, "input", { type: "checkbox" });
  row.append(label);
  input.onchange = () => player.move("snapOption", axis, Number(input.checked));
  player.loaded.then(({ groups }) => (input.disabled = !groups[axis].length));
  return (position) => (input.checked = Boolean(position));
}

function createClick(container, { label }) {
  appendElement(container, "span", { textContent: label });
  return () => {};
}

function createMultiClick(container, { label, clickLabels }, axis, player) {
  appendElement(container, "span", { textContent: label });
  const truncateClicks = (end) => () =>
    player.move("snapOption", axis, player.state[axis].slice(0, end));
  appendElement(container, "button", { textContent: "Undo", onclick: truncateClicks(-1) });
  appendElement(container, "button", { textContent: "Clear clicks", onclick: truncateClicks(0) });
  const prompt = appendElement(container, "b");
  return async (clicks) => {
    const [next = []] = (await player.loaded).findContinuations(clicks, axis);
    const clickIndex = (next[axis]?.length ?? 1) - 1;
    const suffix = clickLabels.length ? `: ${clickLabels[clickIndex % clickLabels.length]}` : "";
    const warning = clickIndex < clicks.length ? " (replaces your last)" : "";
    prompt.textContent = `Next click${suffix}${warning}`;
  };
}

const CONTROL_FACTORIES = {
  slider: createSlider,
  play: createPlayback,
  menu: createMenu,
  text: createMenu,
  toggle: createToggle,
  click: createClick,
  clicks: createMultiClick,
};
