// The network: a heat map in each neuron, weights as edges, and the numbers of a step.

import { bytesOf } from "./link.js";
import { $, CLASS_COLOURS, css, element, figure, fresh, paintSquare, shades, theme } from "./paint.js";

export const MOST_NEURONS = 32;
const TOP = 34;

export class Diagram {
  /** `resize(layer, change)` and `edit(layer, source, target, value)` report what the user does. */
  constructor(resize, edit) {
    Object.assign(this, { resize, edit, columns: [] });
    const edges = $("#edges");
    edges.addEventListener("pointermove", (event) => (edges.style.cursor = this.edgeAt(event) ? "pointer" : ""));
    edges.addEventListener("click", (event) => (this.edgeAt(event) ? this.inspect(...this.edgeAt(event)) : this.close()));
    $("#inspector").addEventListener("submit", (event) => event.preventDefault());
    $("#inspector").addEventListener("keydown", ({ key }) => key === "Escape" && this.close(true));
  }

  build(scene, inputNames) {
    const { clientWidth: width, clientHeight: height } = $("#diagram"), parts = [];
    const focused = document.activeElement?.ariaLabel, spacing = (width - 150) / (scene.sizes.length - 1);
    const placed = (part, x, y) => parts.push(part) && Object.assign(part.style, { left: `${x}px`, top: `${y}px` });
    Object.assign(this, { scene, inputNames });
    this.columns = scene.sizes.map((count, layer) => {
      const pitch = Math.min((height - TOP) / count, 165), size = Math.min(pitch * (count > 4 ? 0.84 : 0.5), spacing * 0.45, 76);
      const x = 90 + layer * spacing, isHidden = layer > 0 && layer < scene.sizes.length - 1;
      placed(isHidden ? this.counter(layer, count) : element("span", { className: "counter" }, layer ? "Output" : "Inputs"), x, 13);
      return Array.from({ length: count }, (_, index) => {
        const y = TOP + (height - TOP) / 2 + (index - (count - 1) / 2) * pitch - (count > 4 ? 0 : 14), canvas = element("canvas");
        const options = layer ? { ariaLabel: `Weights of neuron ${index + 1} in layer ${layer}`, onclick: () => this.inspect(layer - 1, 0, index) } : {};
        const neuron = element(layer ? "button" : "div", { className: "neuron", ...options }, canvas);
        Object.assign(neuron.style, { width: `${size}px`, height: `${size}px` });
        placed(neuron, x, y);
        return { x, y, size, pitch, canvas, neuron };
      });
    });
    $("#neurons").replaceChildren(...parts);
    if (focused) [...$("#neurons").querySelectorAll("button")].find((button) => button.ariaLabel === focused)?.focus();
    this.close();
  }

  counter(layer, count) {
    const button = (text, change, verb, disabled) =>
      element("button", { ariaLabel: `${verb} layer ${layer}`, disabled, onclick: () => this.resize(layer - 1, change) }, text);
    const fewer = button("−", -1, "Remove a neuron from", count === 1), more = button("+", 1, "Add a neuron to", count === MOST_NEURONS);
    return element("span", { className: "counter" }, fewer, String(count), more);
  }

  *edges() {
    for (let layer = 0; layer + 1 < this.columns.length; layer++)
      for (const [i, from] of this.columns[layer].entries())
        for (const [j, to] of this.columns[layer + 1].entries())
          yield { place: [layer, i + 1, j], x: from.x + from.size / 2, y: from.y, dx: to.x - to.size / 2 - from.x - from.size / 2, dy: to.y - from.y };
  }

  edgeAt({ offsetX, offsetY }) {
    let nearest, least = 7;
    for (const { place, x, y, dx, dy } of this.edges()) {
      const along = (offsetX - x) / dx, distance = (Math.abs(y + along * dy - offsetY) * dx) / Math.hypot(dx, dy);
      if (along > 0 && along < 1 && distance < least) [nearest, least] = [place, distance];
    }
    return nearest;
  }

  draw(frame, step) {
    this.frame = frame;
    const levels = bytesOf(frame.neurons), side = this.scene.sides[1], table = shades(0.85);
    this.columns.flat().forEach(({ canvas }, index) => paintSquare(canvas, side, (at) => table[levels[index * side * side + at]]));
    const { pen } = fresh($("#edges")), edges = [...this.edges()], boldest = edges.length > 60 ? 1.6 : 6;
    // Edges that look alike are stroked together, which is many times faster.
    const paths = new Map();
    for (const { place: [layer, i, j], x, y, dx, dy } of edges) {
      const weight = frame.weights[layer][i][j], level = this.scene.is_binary[layer] ? 1 : Math.ceil(8 * Math.tanh(Math.abs(weight) / 3));
      const key = weight < 0 ? -level : level;
      if (!paths.has(key)) paths.set(key, new Path2D());
      paths.get(key).moveTo(x, y);
      paths.get(key).lineTo(x + dx, y + dy);
    }
    for (const [key, path] of paths) {
      const share = Math.abs(key) / 8;
      Object.assign(pen, { strokeStyle: css(CLASS_COLOURS[key < 0 ? 0 : 1], 0.35 + 0.55 * share), lineWidth: 0.5 + boldest * share }).stroke(path);
    }
    this.label(pen, edges, step);
  }

  label(pen, edges, step) {
    const write = (lines, x, y) =>
      lines.forEach((line, row) => {
        const width = pen.measureText(line).width + 6;
        Object.assign(pen, { fillStyle: theme.card }).fillRect(x - width / 2, y + 14 * row - 8, width, 15);
        Object.assign(pen, { fillStyle: theme.ink }).fillText(line, x, y + 14 * row);
      });
    Object.assign(pen, { textAlign: "center", textBaseline: "middle" });
    for (const { place: [layer, i, j], x, y, dx, dy } of edges.length <= 12 ? edges : []) {
      const along = dy && this.columns[layer + 1].length > 1 ? 0.25 : 0.5, weight = this.frame.weights[layer][i][j];
      const gradient = step ? [`∇ ${figure(step.layers[layer].gradient[i][j])}`] : [];
      write([this.scene.is_binary[layer] ? (weight < 0 ? "−1" : "+1") : figure(weight), ...gradient], x + along * dx, y + along * dy);
    }
    this.columns.forEach((column, layer) =>
      column.forEach(({ x, y, size, pitch }, j) => {
        const numbers = step?.layers[layer - 1], room = (pitch - size - 8) / 14;
        if (!layer) {
          Object.assign(pen, { fillStyle: theme.ink, textAlign: "right" }).fillText(this.inputNames[j], x - size / 2 - 6, y, x - size / 2 - 6);
          pen.textAlign = "center";
        }
        const lines = numbers ? ["δ", "a", "z"].map((name) => `${name} = ${figure(numbers[name === "δ" ? "delta" : name][j])}`) : [];
        if (!layer && step) lines.push(figure(step.x[j]));
        if (layer && !step && edges.length <= 12) lines.push(`bias ${figure(this.frame.weights[layer - 1][0][j])}`);
        if (room >= 1) write(lines.slice(0, room).reverse(), x, y + size / 2 + 11);
        else if (numbers) write(lines.slice(0, 1), x + size / 2 + 34, y);
      }),
    );
  }

  inspect(layer, source, target) {
    const fields = this.frame.weights[layer].map((row, i) => {
      const input = element("input", { type: "number", step: "any", value: row[target] });
      input.onchange = () => input.value && this.edit(layer, i, target, input.valueAsNumber);
      return element("label", {}, i ? `from ${layer ? `neuron ${i}` : this.inputNames[i - 1]}` : "bias", input);
    });
    const done = element("button", { type: "button", onclick: () => this.close(true) }, "Done");
    $("#inspector").replaceChildren(element("h2", {}, `Layer ${layer + 1}, neuron ${target + 1}`), ...fields, done);
    $("#inspector").hidden = false;
    this.inspected = this.columns[layer + 1][target].neuron;
    fields[source].lastChild.focus();
  }

  close(givesFocusBack) {
    $("#inspector").hidden = true;
    if (givesFocusBack) this.inspected.focus();
  }
}
