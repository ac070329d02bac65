// Chooses the part of a tensor that is shown, and draws lines.

const MAX_SIDE = 512;
const MAX_POINTS = 2000;
const MAX_TEXTS = 20;
const MAX_READ_BYTES = 32 << 20;
const PAGE_BYTES = 4096;

const product = (numbers) => numbers.reduce((a, b) => a * b, 1);

export const isNumeric = (tensor) => /^(bool|u?int|b?float(?!128|4)|complex)/.test(tensor.dtype);

// Returns the axes that are drawn unless others are chosen. A short last axis is a pixel's channels.
export function defaultAxes({ shape, dims, ...tensor }) {
  let axes = [...shape.keys()].filter((axis) => shape[axis] > 1);
  if (!isNumeric(tensor)) return axes.slice(0, 1);
  if (dims.includes("y") && dims.includes("x")) {
    const named = [dims.indexOf("y"), dims.indexOf("x")].filter((axis) => shape[axis] > 1);
    if (named.length === 2) return named;
  }
  if (axes.length > 2 && shape.at(-1) <= 4) axes = axes.slice(0, -1);
  return axes.slice(-2);
}

// Estimates what the server reads for `count` positions along each of `axes`, `step` apart.
function bytesRead({ shape, chunks, element_bytes }, axes, counts, step) {
  let room = PAGE_BYTES / element_bytes;
  const inPage = (length) => Math.max(1, Math.min(length, (room /= length) * length));
  const cell = chunks.length ? chunks : shape.toReversed().map(inPage).toReversed();
  const cells = axes.map((axis, i) => Math.ceil(counts[i] * Math.min(1, step / cell[axis])));
  return product(cells) * product(cell) * element_bytes;
}

// Returns a slice of each of `axes`. A plane that is too large is thinned, and if that reads too
// much, only its middle is taken.
export function chooseSlices(tensor, axes) {
  const lengths = axes.map((axis) => tensor.shape[axis]);
  if (!isNumeric(tensor)) return lengths.map((length) => ({ start: 0, stop: Math.min(length, MAX_TEXTS), step: 1 }));
  const most = axes.length === 1 ? MAX_POINTS : MAX_SIDE;
  const cost = (extents, step) => bytesRead(tensor, axes, extents.map((n) => Math.ceil(n / step)), step);
  const fits = (extents, step) => cost(extents, step) <= Math.max(MAX_READ_BYTES, cost(extents.map(() => 1), 1));
  let extents = lengths;
  let step = Math.ceil(Math.max(1, ...extents) / most);
  if (!fits(extents, step) && fits(extents, step * 6)) {
    while (!fits(extents, step)) step += Math.ceil(step / 8);
  }
  while (!fits(extents, step)) {
    const longest = Math.floor(Math.max(...extents) / 2);
    extents = extents.map((extent) => Math.min(extent, longest));
    step = Math.ceil(longest / most);
  }
  return extents.map((extent, i) => {
    const start = Math.floor((lengths[i] - extent) / 2);
    return { start, stop: start + extent, step };
  });
}

// What is not finite leaves a gap.
export function drawLine(elements) {
  const magnitude = (value) => (Array.isArray(value) ? Math.hypot(...value) : Number(value ?? NaN));
  const values = elements.map(magnitude);
  const finite = values.filter(Number.isFinite);
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  const points = values.map((value, i) => {
    if (!Number.isFinite(value)) return "";
    const point = `${i} ${high > low ? (high - value) / (high - low) : 0.5}`;
    return Number.isFinite(values[i - 1]) ? `L${point}` : `M${point}h0`;
  });
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [svg, path] = [make("svg"), make("path")];
  svg.setAttribute("viewBox", `0 -0.05 ${values.length - 1} 1.1`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.setAttribute("role", "img");
  svg.setAttribute("aria-label", "The values as a line");
  path.setAttribute("d", points.join(""));
  svg.append(path);
  return svg;
}
