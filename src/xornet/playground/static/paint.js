// Small helpers for elements, colours and canvases. The colours are Okabe and Ito's.

export const CLASS_COLOURS = [
  [230, 159, 0], [26, 133, 204], [0, 158, 115], [204, 121, 167], [213, 94, 0], [86, 180, 233], [200, 190, 40], [140, 140, 140],
];
export const $ = (selector) => document.querySelector(selector);
export const css = (colour, alpha = 1) => `rgb(${colour.join(" ")} / ${alpha})`;
export const theme = { ink: "", soft: "", card: "", paper: [] };

/** Text given here stays text. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function setTheme(name) {
  document.documentElement.dataset.theme = name;
  const style = getComputedStyle(document.documentElement);
  for (const key of ["ink", "soft", "card"]) theme[key] = style.getPropertyValue(`--${key}`).trim();
  theme.paper = name === "dark" ? [26, 32, 43] : [248, 248, 246];
}

/** Orange at 0, the paper's colour at ½ and blue at 1. */
export function diverging(value, strength = 1) {
  const colour = CLASS_COLOURS[value < 0.5 ? 0 : 1], share = Math.min(Math.abs(2 * value - 1), 1) * strength;
  return theme.paper.map((paper, at) => paper + (colour[at] - paper) * share);
}

/** A cleared context that draws in CSS pixels. */
export function fresh(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas, scale = devicePixelRatio;
  if (canvas.width !== Math.round(width * scale)) canvas.width = Math.round(width * scale);
  if (canvas.height !== Math.round(height * scale)) canvas.height = Math.round(height * scale);
  const pen = canvas.getContext("2d");
  pen.setTransform(scale, 0, 0, scale, 0, 0);
  pen.clearRect(0, 0, width, height);
  pen.font = "12px system-ui, sans-serif";
  return { pen, width, height };
}

export function paintSquare(canvas, side, colourAt) {
  if (canvas.width !== side) canvas.width = canvas.height = side;
  const image = new ImageData(side, side), pixels = image.data;
  for (let at = 0; at < side * side; at++) {
    const colour = colourAt(at);
    pixels[4 * at] = colour[0];
    pixels[4 * at + 1] = colour[1];
    pixels[4 * at + 2] = colour[2];
    pixels[4 * at + 3] = 255;
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

export const shades = (strength) => Array.from({ length: 256 }, (_, level) => diverging(level / 255, strength));
export const figure = (value) =>
  (value && Math.abs(value) < 1e-3 ? value.toExponential(0) : String(Number(value.toPrecision(3)))).replaceAll("-", "−");
