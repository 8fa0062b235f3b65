// The form controls: showing the settings, and reporting changes to them.

import { bytesOf } from "./link.js";
import { $, CLASS_COLOURS, css, element } from "./paint.js";
import { DEFAULTS, LESSONS } from "./state.js";

const FEATURES = { x: "x", y: "y", xx: "x²", yy: "y²", xy: "xy", sinx: "sin 5x", siny: "sin 5y" };
const named = () => document.querySelectorAll("body [name]");
const press = (button, isPressed) => (button.ariaPressed = String(isPressed));

export function featureName(feature, scene) {
  const [x, y] = scene.names.every((name) => name.length <= 2) ? scene.names : "xy";
  return FEATURES[feature].replace(/[xy]/g, (letter) => (letter === "x" ? x : y));
}

/** `change(settings)` is called with what the user sets, and `pick(index)` with the class to draw. */
export function buildPanels(state, change, pick) {
  for (const select of document.querySelectorAll("[data-values]"))
    select.append(...select.dataset.values.split(" ").map((value) => new Option(value === "2000" ? "All" : value, value)));
  for (const control of named())
    control.onchange = () => change({ [control.name]: typeof DEFAULTS[control.name] === "number" ? Number(control.value) : control.value });
  for (const [lesson, { title, settings }] of Object.entries(LESSONS))
    $("#lessons").append(element("button", { value: lesson, onclick: () => change({ ...structuredClone(DEFAULTS), ...settings, lesson }) }, title));
  for (const feature of Object.keys(FEATURES)) {
    const toggled = () => Object.keys(FEATURES).filter((other) => state.features.includes(other) !== (other === feature));
    $("#features").append(element("button", { value: feature, onclick: () => change({ features: toggled() }) }));
  }
  for (const [row, [a, b]] of ["00", "01", "10", "11"].entries()) {
    const flipped = () => [...state.table].map((bit, at) => (at === row ? 1 - bit : bit)).join("");
    const target = element("button", { onclick: () => change({ table: flipped() }) });
    $("#truth").append(element("tr", {}, ...[a, b, target, ""].map((cell) => element("td", {}, cell))));
  }
  for (const index of [0, 1, 2, 3]) {
    const onclick = () => [...$("#pens").children].forEach((pen, at) => press(pen, at === pick(index)));
    const pen = element("button", { ariaPressed: String(!index), onclick }, String(index));
    pen.style.borderBottomColor = css(CLASS_COLOURS[index]);
    $("#pens").append(pen);
  }
  for (const button of document.querySelectorAll("[data-view]")) button.onclick = () => change({ view: button.dataset.view });
  const columns = [0, 1, 2].map((at) => $(`#column${at}`));
  for (const select of columns) select.onchange = () => change({ columns: columns.map(({ value }) => Number(value)) });
}

export function showSettings(state, scene) {
  for (const control of named()) {
    const value = String(state[control.name]);
    if (control.options && ![...control.options].some((option) => option.value === value)) control.append(new Option(value, value));
    control.value = value;
    if (control.type === "range") control.parentElement.querySelector("output").value = value;
  }
  $("[name=activation]").disabled = state.precision === "xnor";
  $("[name=strength]").disabled = state.penalty === "none";
  $("#backprop").disabled = state.precision !== "float";
  for (const part of document.querySelectorAll("[data-for]")) part.hidden = !part.dataset.for.split(" ").includes(state.data);
  for (const button of $("#lessons").children) press(button, button.value === state.lesson);
  for (const button of document.querySelectorAll("[data-view]")) press(button, button.dataset.view === state.view);
  for (const button of $("#features").children) {
    press(button, state.features.includes(button.value));
    button.textContent = featureName(button.value, scene);
  }
  $("#truth").querySelectorAll("button").forEach((button, row) => {
    button.textContent = state.table[row];
    button.ariaLabel = `Target of row ${row + 1}: ${state.table[row]}`;
  });
  state.columns.forEach((column, at) => at < 3 && ($(`#column${at}`).value = column));
  $("#shape").value = `${scene.sizes.join("-")}, ${scene.bytes.toLocaleString("en")} bytes`;
}

export function showOutputs(frame) {
  frame.outputs?.forEach((output, row) => ($("#truth").rows[row].cells[3].textContent = output.toFixed(2)));
}

/** Fills the three lists, and gives a first choice: two columns of numbers, and the likeliest classes. */
export function offerColumns(columns) {
  const all = [...columns.keys()], isClasses = (at) => columns[at].values >= 2 && columns[at].values <= 8;
  const numbers = all.filter((at) => columns[at].is_number);
  const target = all.find((at) => isClasses(at) && !columns[at].is_number) ?? all.findLast(isClasses) ?? numbers.at(-1);
  [numbers, numbers, all].forEach((offered, at) =>
    $(`#column${at}`).replaceChildren(...offered.map((index) => new Option(columns[index].name, index))),
  );
  return [...[...numbers.filter((at) => at !== target), target].slice(0, 2), target];
}

export function save(name, base64) {
  const link = element("a", { download: name, href: URL.createObjectURL(new Blob([bytesOf(base64)])) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 10_000);
}
