// Ties the controls, the trainer and the pictures together.

import { Diagram } from "./diagram.js";
import { ask, base64Of } from "./link.js";
import { $, figure, setTheme } from "./paint.js";
import { buildPanels, featureName, offerColumns, save, showOutputs, showSettings } from "./panels.js";
import { drawLegend, drawLoss, drawPlane } from "./plane.js";
import { DEFAULTS, LESSONS, configOf, fromUrl, toUrl } from "./state.js";

const MOST_FILE_BYTES = 5 * 2 ** 20;
const ONLY_SHOWN = ["speed", "view"];
const KEEP_WEIGHTS = [...ONLY_SHOWN, "optimizer", "rate", "batch", "penalty", "strength", "points"];

const state = fromUrl();
let scene, frame, history = [], error = "", isPlaying = false, playCount = 0;
let explainedRow = null, penClass = 0, cursor = null, fileRemarks = [];

const diagram = new Diagram(
  (layer, change) => apply({ hidden: state.hidden.map((size, at) => size + (at === layer) * change) }),
  (layer, source, target, value) => attempt(async () => show(await ask("weight", { layer, source, target, value })) ?? explain()),
);

function say(kind, text) {
  if ($("#message").textContent !== text) $("#message").textContent = text;
  $("#message").dataset.kind = kind;
}

function showMessage() {
  const lesson = Object.hasOwn(LESSONS, state.lesson) ? LESSONS[state.lesson].text : "Press Play. Blue is positive and orange negative; each square shows what its neuron gives across the plane.";
  if (error) say("error", error);
  else if (frame.diagnosis) say("diagnosis", frame.diagnosis);
  else say("lesson", scene.note ? [scene.note, ...fileRemarks].join(" ") : lesson);
}

async function attempt(action) {
  try {
    error = "";
    await action();
  } catch (problem) {
    setPlaying(false);
    error = problem.message;
    showMessage();
  }
}

function show(next = frame) {
  frame = next;
  if (history.at(-1)?.[0] !== frame.epoch) history.push([frame.epoch, frame.train?.loss, frame.test?.loss]);
  if (history.length > 600) history = history.filter((_, at) => at % 2 === 0);
  $("#epoch").value = frame.epoch.toLocaleString("en");
  const step = explainedRow === null ? undefined : frame.step;
  diagram.draw(frame, step);
  drawPlane(scene, frame, { view: state.view, chosen: step && frame.point, cursor });
  drawLoss(frame, history);
  if (state.data === "table") showOutputs(frame);
  if (step) $("#story").textContent = `Target ${step.y.map(figure).join(", ")}: the error is ${figure(step.error)}. δ is ∂E/∂z and ∇ a weight's gradient. A step of −${step.learning_rate}·∇ makes it ${figure(step.new_error)}.`;
  showMessage();
}

function rebuild() {
  if (!scene) return;
  $("#walk").hidden = explainedRow === null;
  $("#backprop").ariaPressed = String(explainedRow !== null);
  diagram.build(scene, state.features.map((feature) => featureName(feature, scene)));
  show();
}

/** The settings change only if the server takes them. */
async function setUp(settings, keepsWeights) {
  const next = { ...state, ...settings };
  const waiting = setTimeout(() => say("lesson", "Compiling this kind of network for your CPU. That happens only once."), 400);
  try {
    frame = scene = await ask("setup", { config: configOf(next), keep: keepsWeights });
    Object.assign(state, next);
  } finally {
    clearTimeout(waiting);
    if (scene) showSettings(state, scene);
  }
  history = scene.epoch ? history : [];
  explainedRow = null;
  toUrl(state);
  drawLegend(scene);
  rebuild();
}

let changes = Promise.resolve();

/** `settings` may be a function of the state as it is when its turn comes. */
function apply(settings) {
  const change = async () => {
    settings = typeof settings === "function" ? settings() : settings;
    const names = Object.keys(settings), keepsWeights = names.length > 0 && names.every((name) => KEEP_WEIGHTS.includes(name));
    if (settings.data === "file" && !settings.columns && !$("#column0").length) {
      showSettings(state, scene);
      return $("#file").click();
    }
    if (names.length && names.every((name) => ONLY_SHOWN.includes(name))) {
      toUrl(Object.assign(state, settings));
      showSettings(state, scene);
      return show();
    }
    if ("lesson" in settings) setPlaying(false);
    const leavesLesson = names.length && !keepsWeights && !("table" in settings && names.length === 1);
    await setUp(leavesLesson ? { weights: [], lesson: "", ...settings } : settings, keepsWeights);
  };
  return (changes = changes.then(() => attempt(change)));
}

function setPlaying(value) {
  isPlaying = value;
  $("#play").textContent = value ? "Pause" : "Play";
  if (value) attempt(play);
}

async function play() {
  const count = ++playCount;
  let owed = 1, last = performance.now(), pending = null;
  explainedRow = null;
  rebuild();
  // The next frame is asked for before this one is drawn, so trainer and page work side by side.
  while (isPlaying && count === playCount) {
    const shown = scene, reply = await pending, now = performance.now();
    owed = Math.min(owed + ((now - last) / 1000) * state.speed, Math.max(state.speed / 10, 1));
    last = now;
    pending = owed >= 1 ? ask("train", { epochs: Math.floor(owed) }).then((next) => (shown === scene ? next : null)) : null;
    pending?.catch(() => {});
    owed %= 1;
    if (reply && shown === scene) show(reply);
    await new Promise(requestAnimationFrame);
  }
  const reply = await pending;
  if (reply && count === playCount) show(reply);
}

async function explain(fields = {}) {
  if (explainedRow !== null) show(await ask("explain", { row: explainedRow, ...fields }));
}

async function load(file) {
  if (file.size > MOST_FILE_BYTES) throw new Error(`${file.name} is over 5 MiB. For a file that large, use xornet train.`);
  const { columns, remarks } = await ask("upload", { content: await base64Of(file) });
  fileRemarks = remarks;
  await apply({ data: "file", columns: offerColumns(columns), split: 80, hidden: state.hidden.join() === "2" ? [6] : state.hidden });
}

function drawPoint([x, y]) {
  if (state.data !== "drawn" || state.view !== "regions") return;
  const point = [Number(x.toFixed(2)), Number(y.toFixed(2)), penClass], isNear = ([a, b]) => Math.hypot(a - x, b - y) < 0.07;
  apply(() => (state.points.slice(-1).some(isNear) ? { view: state.view } : { points: [...state.points, point] }));
}

function listen() {
  const actions = {
    play: () => setPlaying(!isPlaying),
    step: () => attempt(async () => setPlaying(false) ?? show(await ask("train", { epochs: 1, last: true })) ?? explain()),
    reset: () => setPlaying(false) ?? apply({}),
    more: () => apply(() => ({ hidden: [...state.hidden, state.hidden.at(-1) ?? 2] })),
    fewer: () => apply(() => ({ hidden: state.hidden.slice(0, -1) })),
    clear: () => apply({ points: [], data: "drawn" }),
    choose: () => $("#file").click(),
    next: () => attempt(() => explain({ row: ++explainedRow })),
    apply: () => attempt(() => explain({ apply: true })),
    theme: () => setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark") ?? show(),
    backprop: () => {
      setPlaying(false);
      explainedRow = explainedRow === null ? 0 : null;
      rebuild();
      attempt(explain);
    },
  };
  for (const [id, action] of Object.entries(actions)) $(`#${id}`).onclick = action;
  document.onkeydown = (event) => {
    const action = { " ": "play", s: "step", r: "reset" }[event.key];
    const isTaken = event.target.matches(event.key === " " ? "input, select, button" : "input, select");
    if (!action || isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[action]();
  };
  $("#download").onchange = ({ target }) => {
    const name = target.value;
    target.value = "";
    attempt(async () => save(name, (await ask("download", { name })).content));
  };
  $("#file").onchange = ({ target }) => attempt(() => load(target.files[0])).then(() => (target.value = ""));
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    const [file] = event.dataTransfer.files;
    if (file) attempt(() => load(file));
  };
  const plane = $("#plane");
  plane.onpointerdown = plane.onpointermove = ({ buttons, offsetX, offsetY }) =>
    buttons === 1 && drawPoint([(offsetX / plane.clientWidth) * 2.4 - 1.2, 1.2 - (offsetY / plane.clientHeight) * 2.4]);
  plane.onkeydown = (event) => {
    const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1], Enter: [0, 0] }[event.key];
    if (!move || state.data !== "drawn") return;
    event.preventDefault();
    cursor = move.map((step, axis) => Math.max(-1.1, Math.min((cursor?.[axis] ?? 0) + step / 10, 1.1)));
    if (event.key === "Enter") drawPoint(cursor);
    show();
  };
  plane.onblur = () => ((cursor = null), scene && show());
  window.onresize = rebuild;
  window.onhashchange = () => apply(fromUrl());
}

setTheme(matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
buildPanels(state, apply, (index) => (penClass = index));
listen();
await apply({});
if (!scene) {
  // The link's settings were refused: start afresh, and keep the reason on show.
  const reason = error;
  await apply(structuredClone(DEFAULTS));
  error = reason;
  showMessage();
}
