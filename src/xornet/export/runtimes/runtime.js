// The JavaScript runtime. An export takes the definitions that it needs, and leaves out this first part.
/* global TASK, LABELS, MIDDLE, INPUTS, COLUMNS, MISSING, NO_NUMBER */


function decode(Type, lines) {
  return new Type(Uint8Array.from(atob(lines.join("")), (letter) => letter.charCodeAt(0)).buffer);
}


function filled(count, value) {
  const values = new Float32Array(count);
  for (let at = 0; at < count; at++) values[at] = value(at);
  return values;
}


/** Calls `visit` with each output pixel, and the input pixel under each of its taps: -1 in the padding. */
function each_window(w, visit) {
  const taps = new Int32Array(w.kernel_y * w.kernel_x);
  for (let pixel = 0; pixel < w.out_height * w.out_width; pixel++) {
    for (let tap = 0; tap < taps.length; tap++) {
      const y = Math.floor(pixel / w.out_width) * w.stride_y - w.top + Math.floor(tap / w.kernel_x) * w.dilation_y;
      const x = (pixel % w.out_width) * w.stride_x - w.left + (tap % w.kernel_x) * w.dilation_x;
      taps[tap] = y < 0 || y >= w.height || x < 0 || x >= w.width ? -1 : y * w.width + x;
    }
    visit(pixel, taps);
  }
}


/** Signs, packed 32 to a word. */
function threshold(x, rows, channels, levels, flips) {
  const words = new Uint32Array(rows * flips.length).map((_, at) => flips[at % flips.length]);
  for (let row = 0; row < rows; row++)
    for (let c = 0; c < channels; c++) words[row * flips.length + (c >> 5)] ^= (x[row * channels + c] >= levels[c]) << c;
  return words;
}


function finish(sums, { bias, outputs, levels, flips }) {
  for (let row = 0; bias && row < sums.length; row += outputs) for (let j = 0; j < outputs; j++) sums[row + j] += bias[j];
  return levels ? threshold(sums, sums.length / outputs, outputs, levels, flips) : sums;
}


/** `put_sums` puts into `sums`, from `first` on, a group's outputs for its inputs under the window. */
function real_layer(x, layer, put_sums) {
  const w = layer.window, count = w.channels / layer.groups, outputs = layer.outputs / layer.groups;
  const sums = new Float32Array(w.out_height * w.out_width * layer.outputs);
  const seen = (layer.seen ??= new Float32Array(w.kernel_y * w.kernel_x * count));
  each_window(w, (pixel, taps) => {
    for (let group = 0; group < layer.groups; group++) {
      for (let tap = 0; tap < taps.length; tap++)
        for (let c = 0, at = taps[tap]; c < count; c++) seen[tap * count + c] = at < 0 ? layer.pad : x[at * w.channels + group * count + c];
      put_sums(layer, seen, group, outputs, sums, pixel * layer.outputs + group * outputs);
    }
  });
  return finish(sums, layer);
}


/** Four outputs at a time, as each addition has to wait for the one before it. */
function float_sums({ weights }, seen, group, outputs, sums, first) {
  for (let j = 0; j < outputs; j += 4) {
    const last = outputs - j - 1, second = Math.min(1, last), third = Math.min(2, last), fourth = Math.min(3, last);
    let a = 0, b = 0, c = 0, d = 0;
    for (let k = 0, at = group * seen.length * outputs + j; k < seen.length; k++, at += outputs) {
      const value = seen[k];
      a += value * weights[at];
      b += value * weights[at + second];
      c += value * weights[at + third];
      d += value * weights[at + fourth];
    }
    sums[first + j] = a;
    sums[first + j + second] = b;
    sums[first + j + third] = c;
    sums[first + j + fourth] = d;
  }
}


function float_layer(x, layer) {
  return real_layer(x, layer, float_sums);
}


/** Each weight is `low` plus a code of `width` bits. A word holds one output's codes for a few terms. */
function integer_layer(x, layer, codes, width, low) {
  const w = layer.window, terms = (w.kernel_y * w.kernel_x * w.channels) / layer.groups;
  const outputs = layer.outputs / layer.groups, per_word = Math.floor(32 / width);
  layer.weights ??= filled(terms * layer.outputs, (at) => {
    const group = Math.floor(at / (terms * outputs)), k = Math.floor(at / outputs) % terms;
    const word = codes[Math.floor(k / per_word) * layer.outputs + group * outputs + (at % outputs)];
    return low + ((word >>> ((k % per_word) * width)) & ((1 << width) - 1));
  });
  return float_layer(x, layer);
}


const totals = new Float64Array(256);


/** A word holds one input's signs for 32 outputs. For each 8, inputs with the same signs are added up first. */
function sign_sums({ signs }, seen, group, outputs, sums, first) {
  for (let j = 0; j < outputs; j += 8) {
    const start = (group * Math.ceil(outputs / 32) + (j >> 5)) * seen.length;
    totals.fill(0);
    for (let k = 0; k < seen.length; k++) totals[(signs[start + k] >>> j) & 255] += seen[k];
    for (let bit = 7; bit >= 0; bit--) {
      let sum = 0;
      for (let low = 0, high = 1 << bit; low < 1 << bit; low++, high++) {
        sum += totals[high] - totals[low];
        totals[low] += totals[high];
      }
      if (j + bit < outputs) sums[first + j + bit] = sum;
    }
  }
}


function sign_layer(x, layer) {
  return real_layer(x, layer, sign_sums);
}


function popcount(word) {
  word -= (word >>> 1) & 0x55555555;
  word = (word & 0x33333333) + ((word >>> 2) & 0x33333333);
  return Math.imul((word + (word >>> 4)) & 0x0f0f0f0f, 0x01010101) >>> 24;
}


/** Signs times signs: n - 2 popcount(a XOR w). A mask leaves out zero padding and unused bits. */
function xnor_layer(x, layer) {
  const w = layer.window, words = Math.ceil(w.channels / 32), length = w.kernel_y * w.kernel_x * words;
  const sums = new Float32Array(w.out_height * w.out_width * layer.outputs);
  const seen = new Int32Array(length), mask = new Int32Array(length);
  each_window(w, (pixel, taps) => {
    let terms = 0;
    for (let k = 0; k < length; k++) {
      const at = taps[Math.floor(k / words)], word = k % words;
      seen[k] = at >= 0 ? x[at * words + word] : -(layer.pad > 0);
      mask[k] = at < 0 && !layer.pad ? 0 : -1 >>> Math.max(32 * (word + 1) - w.channels, 0);
      terms += popcount(mask[k]);
    }
    for (let j = 0; j < layer.outputs; j++) {
      const first = (j >> 5) * length * 32 + (j & 31);
      let differing = 0;
      for (let k = 0; k < length; k++) differing += popcount((seen[k] ^ layer.signs[first + 32 * k]) & mask[k]);
      sums[pixel * layer.outputs + j] = terms - 2 * differing;
    }
  });
  return finish(sums, layer);
}


function unpack(x, rows, channels) {
  const bit = (row, c) => (x[(row * x.length) / rows + (c >> 5)] >>> c) & 1;
  return filled(rows * channels, (at) => bit(Math.floor(at / channels), at % channels) * 2 - 1);
}


function flip_bits(x, rows, words, flips) {
  return x.map((word, at) => word ^ flips[at % words]);
}


function pool(x, w, channels, start, combine) {
  const pooled = new x.constructor(w.out_height * w.out_width * channels).fill(start);
  each_window(w, (pixel, taps) => {
    for (const at of taps)
      for (let c = 0; at >= 0 && c < channels; c++)
        pooled[pixel * channels + c] = combine(pooled[pixel * channels + c], x[at * channels + c]);
  });
  return pooled;
}


function pool_bits(x, w) {
  return pool(x, w, Math.ceil(w.channels / 32), 0, (a, b) => a | b);
}


function max_pool(x, w) {
  return pool(x, w, w.channels, -Infinity, Math.max);
}


/** Padding within the four margins counts as zeros, and the rest is left out of the mean. */
function average_pool(x, w, top, left, bottom, right) {
  const counted = { ...w, top: w.top - top, left: w.left - left, height: w.height + top + bottom, width: w.width + left + right };
  const counts = [];
  each_window(counted, (_, taps) => counts.push(taps.filter((at) => at >= 0).length));
  return pool(x, w, w.channels, 0, (a, b) => a + b).map((sum, at) => sum / counts[Math.floor(at / w.channels)]);
}


function scale_input(x, count, offsets, factors, period) {
  return filled(count, (at) => (x[at] - offsets[at % period]) * factors[at % period]);
}


function add_offsets(x, offsets) {
  return offsets.map((offset, at) => x[at] + offset);
}


function transpose(x, rows, columns) {
  return x.map((_, at) => x[(at % rows) * columns + Math.floor(at / rows)]);
}


function gather(x, count, indices) {
  return filled(count, (at) => x[indices[at]]);
}


function embed(x, count, table, last) {
  return filled(count, (at) => table[x[at] > 0 ? Math.min(Math.floor(x[at]), last) : 0]);
}


function join(first, second, rows, first_channels, second_channels) {
  const channels = first_channels + second_channels;
  return filled(rows * channels, (at) => {
    const row = Math.floor(at / channels), c = at % channels;
    return c < first_channels ? first[row * first_channels + c] : second[row * second_channels + c - first_channels];
  });
}


function slice_channels(x, rows, channels, start, stop) {
  return x.filter((_, at) => at % channels >= start && at % channels < stop);
}


function add(x, other, rows, channels, row_step, channel_step) {
  return x.map((z, at) => z + other[Math.floor(at / channels) * row_step + (at % channels) * channel_step]);
}


function multiply(x, other, rows, channels, row_step, channel_step) {
  return x.map((z, at) => z * other[Math.floor(at / channels) * row_step + (at % channels) * channel_step]);
}


function keep_where(x, other, rows, channels, row_step, channel_step) {
  return x.map((z, at) => (other[Math.floor(at / channels) * row_step + (at % channels) * channel_step] > 0 ? z : 0));
}


function divide(x, rows, channels, divisors) {
  return x.map((z, at) => z / divisors[at % channels]);
}


function sign_or_zero(x, rows, channels, levels, ends, signs) {
  return x.map((z, at) => ((z >= levels[at % channels]) + (z >= ends[at % channels]) - 1) * signs[at % channels]);
}


function affine(x, rows, channels, scales, shifts) {
  return x.map((z, at) => z * scales[at % channels] + shifts[at % channels]);
}


function quantise(x, rows, channels, scales, shifts, low, high) {
  const scaled = x.map((z, at) => Math.fround(z * scales[at % channels]) + shifts[at % channels]);
  return apply_round(scaled).map((z) => (z > low ? Math.min(z, high) + 0 : low));
}


function staircase(x, rows, channels, levels, steps, flips, low) {
  return x.map((z, at) => {
    let reached = 0;
    while (reached < steps && z >= levels[(at % channels) * steps + reached]) reached++;
    return low + (flips[at % channels] ? steps - reached : reached);
  });
}


function prelu(x, rows, channels, slopes) {
  return x.map((z, at) => (z < 0 ? z * slopes[at % channels] : z));
}


function clip(x, rows, channels, lows, highs) {
  return x.map((z, at) => Math.min(Math.max(z, lows[at % channels]), highs[at % channels]));
}


function log_softmax(x, rows, channels) {
  const result = new Float32Array(x.length);
  for (let start = 0, stop = channels; start < x.length; start = stop, stop += channels) {
    let peak = -Infinity, total = 0;
    for (let at = start; at < stop; at++) peak = Math.max(peak, x[at]);
    for (let at = start; at < stop; at++) total += Math.exp(x[at] - peak);
    for (let at = start, shift = peak + Math.log(total); at < stop; at++) result[at] = x[at] - shift;
  }
  return result;
}


function softmax(x, rows, channels) {
  return log_softmax(x, rows, channels).map(Math.exp);
}


function apply_relu(x) {
  return x.map((z) => Math.max(z, 0));
}


function apply_elu(x) {
  return x.map((z) => (z > 0 ? z : Math.expm1(z)));
}


function apply_sigmoid(x) {
  return x.map((z) => 1 / (1 + Math.exp(-z)));
}


function apply_tanh(x) {
  return x.map((z) => Math.tanh(z));
}


function apply_exp(x) {
  return x.map((z) => Math.exp(z));
}


function apply_sin(x) {
  return x.map(Math.sin);
}


function apply_step(x) {
  return x.map((z) => Number(z >= 0));
}


/* Abramowitz and Stegun's formula 7.1.26, which is right to 1.5e-7. */
function apply_erf(x) {
  return x.map((z) => {
    const t = 1 / (1 + 0.3275911 * Math.abs(z));
    const sum = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return Math.sign(z) * (1 - sum * Math.exp(-z * z));
  });
}


function apply_sqrt(x) {
  return x.map(Math.sqrt);
}


function apply_reciprocal(x) {
  return x.map((z) => 1 / z);
}


function apply_floor(x) {
  return x.map((z) => Math.floor(z));
}


function apply_float32(x) {
  return x.slice();
}


function apply_float16(x) {
  const steps = x.map((z) => 2 ** (Math.floor(Math.log2(Math.max(Math.abs(z), 2 ** -14))) - 10));
  const counts = apply_round(x.map((z, at) => z / steps[at]));
  return x.map((z, at) => (Math.abs(z) < 65520 ? counts[at] * steps[at] : z * Infinity));
}


function apply_abs(x) {
  return x.map((z) => Math.abs(z));
}


function apply_round(x) {
  return x.map((z) => (Math.abs(z % 1) === 0.5 ? 2 * Math.round(z / 2) : Math.round(z)));
}


function read_number(cell) {
  if (cell === null || cell === "" || !(Math.abs(cell) <= 1e30)) throw new RangeError(`"${cell}" is not a finite number`);
  return Number(cell);
}


function encode_numbers(row) {
  const flat = (item) => (typeof item === "object" && item ? Array.from(item).flatMap(flat) : [item]);
  const cells = typeof row === "object" && typeof row?.[0] === "number" ? row : flat(row);
  if (cells.length !== INPUTS) throw new RangeError(`a row has ${INPUTS} values, not ${cells.length}`);
  const inputs = [];
  for (let at = 0; at < INPUTS; at++) inputs.push(read_number(cells[at]));
  return inputs;
}


/** A number, with or without its unit in one of these spellings. */
function read_measure(cell, { units }) {
  const unit = units.find((unit) => cell.endsWith(unit) || cell.startsWith(unit)) ?? "";
  return read_number(cell.replace(unit, "").trim()) / (unit === "%" ? 100 : 1);
}


/** A time of day or a duration, in units of so many seconds. Days may be a plain number. */
function read_time(cell, { seconds }) {
  const parts = /^(?:(-?\d+(?:\.\d+)?) ?days?,? ?)?(?:([-+]?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)?$/.exec(cell);
  if (!parts && seconds === 86400) return read_number(cell);
  if (!parts) throw new RangeError(`"${cell}" is not a time as H:MM:SS`);
  const [, days = 0, sign, hour = 0, minute = 0, second = 0] = parts;
  return ((sign === "-" ? -1 : 1) * (days * 86400 + hour * 3600 + minute * 60 + Number(second))) / seconds;
}


/** Days since 1970. A time with a zone is moved to the clock of `utc_offset`, if there is one. */
function read_date(cell, { utc_offset }) {
  const parts = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d):(\d\d)(?::(\d\d(?:\.\d+)?))?)?(Z|([-+])(\d\d):?(\d\d)?)?$/.exec(cell) ?? [];
  const [, date, hour = 0, minute = 0, second = 0, zone, sign, zone_hour = 0, zone_minute = 0] = parts, day = new Date(date);
  if (!day.toJSON()?.startsWith(date)) throw new RangeError(`"${cell}" is not an ISO 8601 date`);
  const ahead = (sign === "-" ? -1 : 1) * (zone_hour * 60 + Number(zone_minute));
  const shift = zone && utc_offset !== null ? utc_offset - ahead : 0;
  return (day / 6e4 + hour * 60 + Number(minute) + shift) / 1440 + second / 86400;
}


/** Without letter case, spacing, a full stop, or zeros around a whole number. */
function loose(cell) {
  const text = cell.normalize("NFKC").toUpperCase().toLowerCase().trim().replace(/\s+/g, " ").replace(/(\p{L})\.$/u, "$1");
  const number = /^([-+]?\d{1,15})([.,]0*)?$/.exec(text);
  return number ? String(Number(number[1])) : MISSING.includes(text) ? "" : text;
}


/** Its two maps are made when they are first needed. */
function read_category(cell, column) {
  column.codes ??= new Map(column.categories.map((text, code) => [text, code]));
  if (column.codes.has(cell)) return column.codes.get(cell);
  column.loose_codes ??= new Map(column.categories.map((text, code) => [loose(text), code]).reverse());
  return column.loose_codes.get(loose(cell)) ?? -1;
}


/** From an array of cells, or an object of them by column name. */
function encode_cells(row) {
  const absent = !Array.isArray(row) && COLUMNS.find(({ name, kind }) => kind !== "unused" && !Object.hasOwn(row, name));
  if (absent) throw new RangeError(`the column "${absent.name}" is absent`);
  const cells = Array.isArray(row) ? row : COLUMNS.map(({ name }) => row[name]);
  if (cells.length !== COLUMNS.length) throw new RangeError(`a row has ${COLUMNS.length} cells, not ${cells.length}`);
  return COLUMNS.flatMap((column, at) => {
    const cell = String(cells[at]?.toJSON?.() ?? cells[at] ?? "").trim();
    if (column.kind === "unused") return [];
    if (column.kind === "category") return [column.read(cell, column)];
    const is_missing = NO_NUMBER.includes(cell.toLowerCase());
    const value = is_missing && column.fill !== null ? column.fill : column.read(cell, column);
    const phases = column.periods.map((period) => (value % period) + (value % period < 0 ? period : 0));
    return [value, ...phases, ...(column.flags_missing ? [Number(is_missing)] : [])];
  });
}


function answer(outputs) {
  if (TASK === "classification" && outputs.length > 1)
    return LABELS[outputs.reduce((best, output, at) => (output > outputs[best] ? at : best), 0)];
  const answers = TASK === "regression" ? outputs : outputs.map((output) => LABELS[Number(output >= MIDDLE)]);
  return answers.length > 1 ? answers : answers[0];
}
