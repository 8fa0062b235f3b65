// The output picture, the hidden space and the loss curves.

import { bytesOf } from "./link.js";
import { $, CLASS_COLOURS, css, diverging, element, figure, fresh, paintSquare, shades, theme } from "./paint.js";

const STRENGTH = 0.45;
const MARKS = "●■▲◆●■▲◆";
const backdrop = element("canvas");

function paintRegions(frame, side) {
  const levels = bytesOf(frame.plane), area = side * side, classes = levels.length / area, table = shades(STRENGTH);
  paintSquare(backdrop, side, (at) => {
    if (classes === 1) return table[levels[at]];
    const colour = [...theme.paper];
    for (let k = 0; k < classes; k++)
      for (let c = 0; c < 3; c++) colour[c] += (STRENGTH * (levels[k * area + at] / 255) ** 2) * (CLASS_COLOURS[k][c] - theme.paper[c]);
    return colour;
  });
}

/** Each class has a shape as well as a colour. */
function mark(pen, x, y, radius, shape) {
  pen.beginPath();
  const corners = [0, 4, 3, 4][shape % 4], turn = [0, Math.PI / 4, -Math.PI / 2, 0][shape % 4];
  if (!corners) pen.arc(x, y, radius, 0, 2 * Math.PI);
  for (let k = 0; k < corners; k++)
    pen.lineTo(x + 1.3 * radius * Math.cos(turn + (2 * Math.PI * k) / corners), y + 1.3 * radius * Math.sin(turn + (2 * Math.PI * k) / corners));
  pen.closePath();
}

function extentOf(points) {
  return [0, 1].flatMap((axis) => {
    const values = points.map((point) => point[axis]), low = Math.min(...values), high = Math.max(...values);
    const margin = 0.15 * Math.max(high - low, 0.1);
    return [low - margin, high + margin];
  });
}

export function drawPlane(scene, frame, { view, chosen, cursor }) {
  const { pen, width, height } = fresh($("#plane")), isHidden = view === "hidden";
  const places = isHidden ? frame.hidden : scene.points, [left, right, bottom, top] = isHidden ? extentOf(places) : scene.view;
  const at = ([x, y]) => [((x - left) / (right - left)) * width, ((top - y) / (top - bottom)) * height];
  pen.fillStyle = css(diverging(0.5).map((level) => level + (level > 128 ? -8 : 10)));
  pen.fillRect(0, 0, width, height);
  if (!isHidden) {
    paintRegions(frame, scene.sides[0]);
    pen.drawImage(backdrop, 0, 0, width, height);
  }
  const radius = scene.points.length < 20 ? 9 : 3;
  places.forEach((place, index) => {
    const [, , target, isTest] = scene.points[index];
    const colour = css(scene.labels.length ? CLASS_COLOURS[target] : diverging((target + 1) / 2));
    mark(pen, ...at(place), isTest ? radius - 0.7 : radius, scene.labels.length ? target : 0);
    Object.assign(pen, isTest ? { strokeStyle: colour, lineWidth: 1.2 } : { fillStyle: colour, strokeStyle: theme.card, lineWidth: 1 });
    if (!isTest) pen.fill();
    pen.stroke();
  });
  const ringed = cursor ?? places[chosen];
  if (ringed) {
    mark(pen, ...at(ringed), radius + 8, 0);
    Object.assign(pen, { strokeStyle: theme.ink, lineWidth: 2 }).stroke();
  }
  const word = scene.sizes.at(-2) > 2 ? "component" : "neuron";
  const [across, up] = isHidden ? [`${word} 1`, `${word} 2`] : scene.names;
  Object.assign(pen, { fillStyle: theme.ink, textAlign: "right" }).fillText(`${across} →`, width - 8, height - 8, width - 16);
  Object.assign(pen, { textAlign: "left" }).fillText(`↑ ${up}`, 8, 17, width - 16);
}

export function drawLegend(scene) {
  const entries = (scene.labels.length ? scene.labels : ["low", "high"]).map((label, index) => {
    const symbol = element("b", {}, `${scene.labels.length ? MARKS[index] : "●"} `);
    symbol.style.color = css(CLASS_COLOURS[index]);
    return element("span", { title: label }, symbol, label);
  });
  $("#legend").replaceChildren(...entries, ...(scene.points.some((point) => point[3]) ? [element("span", {}, "○ test")] : []));
}

/** `history` holds [epoch, training loss, test loss]. */
export function drawLoss(frame, history) {
  for (const [name, title] of [["train", "Training"], ["test", "Test"]]) {
    const { loss, accuracy } = frame[name] ?? {}, right = accuracy == null ? "" : `, ${Math.floor(100 * accuracy)}%`;
    $(`#${name}`).value = frame[name] ? `${title} loss ${loss == null ? "∞" : figure(loss)}${right}` : "";
  }
  const { pen, width, height } = fresh($("#loss"));
  const most = Math.max(1e-9, ...history.map(([, train, test]) => Math.max(train ?? 0, test ?? 0))), last = history.at(-1)?.[0] || 1;
  Object.assign(pen, { fillStyle: theme.soft, globalAlpha: 0.35 }).fillRect(0, height - 1, width, 1);
  for (const [column, strokeStyle, dashes] of [[2, theme.soft, [4, 3]], [1, theme.ink, []]]) {
    Object.assign(pen, { strokeStyle, lineWidth: 1.6, globalAlpha: 1 }).setLineDash(dashes);
    pen.beginPath();
    for (const row of history) if (row[column] != null) pen.lineTo((row[0] / last) * width, 2 + (1 - row[column] / most) * (height - 4));
    pen.stroke();
  }
}
