// Rows of numbers, the normal distribution, and the file's parts as objects.

const asRow = (values) => (Array.isArray(values) ? values : [values]);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const dot = (left, right) => sum(left.map((value, i) => value * right[i]));
const clip = (value, low, high) => Math.min(Math.max(value, low), high);
const upTo = (length) => Array.from({ length }, (_, i) => i);
const gaps = (values) => values.slice(1).map((value, i) => value - values[i]);
const normalised = (values) => values.map((value) => value / sum(values));
const expit = (value) => 1 / (1 + Math.exp(-value));
const logit = (chance) => Math.log(chance / (1 - chance));
const entropy = (chance) => (chance > 0 ? -chance * Math.log(chance) : 0);
const density = (z) => Math.exp((-z * z) / 2) / Math.sqrt(2 * Math.PI);

// Item by item. A single number stands for a row of that number.
function each(operation, ...operands) {
  const row = operands.find(Array.isArray);
  if (!row) return operation(...operands);
  return row.map((_, i) => operation(...operands.map((o) => (Array.isArray(o) ? o[i] : o))));
}
const plus = (left, right) => each((a, b) => a + b, left, right);
const minus = (left, right) => each((a, b) => a - b, left, right);
const times = (left, right) => each((a, b) => a * b, left, right);

function timesMatrix(row, matrix) {
  return upTo(matrix.shape[1]).map((j) => sum(row.map((value, i) => value * matrix[i][j])));
}

function running(values) {
  let total = 0;
  return values.map((value) => (total += value));
}

// Halves go to the even neighbour, as in NumPy.
function rint(value) {
  return Math.abs(value % 1) === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}
const roundOff = (value) => rint(value * 1e6) / 1e6;

function interpolate(value, knots, heights) {
  const above = knots.findIndex((knot) => knot > value);
  if (above <= 0) return heights.at(above);
  const share = (value - knots[above - 1]) / (knots[above] - knots[above - 1]);
  return heights[above - 1] + share * (heights[above] - heights[above - 1]);
}

// The normal distribution function: by its series near 0, and by a continued fraction in the tails.
function ndtr(z) {
  if (z > 3) return 1 - ndtr(-z);
  if (z < -40) return 0;
  if (z < -3) {
    let fraction = -z;
    for (let k = 80; k > 0; k--) fraction = -z + k / fraction;
    return density(z) / fraction;
  }
  let term = z;
  let series = z;
  for (let k = 3; k < 120; k += 2) series += term *= (z * z) / k;
  return 0.5 + density(z) * series;
}

// Its inverse, by Newton's method on the logarithm.
function ndtri(chance) {
  if (chance > 0.5) return -ndtri(1 - chance);
  if (chance <= 0) return -Infinity;
  let z = -Math.sqrt(-2 * Math.log(2 * chance));
  for (let step = 0; step < 8; step++) {
    const reached = ndtr(z);
    z -= (Math.log(reached / chance) * reached) / density(z);
  }
  return z;
}

// The last of a list of parts, with all that it refers to. docs/format.md has the types.
function fromParts(parts) {
  const built = [];
  const NOT_FINITE = { inf: Infinity, "-inf": -Infinity, nan: NaN };
  function read(stored) {
    if (stored === null || typeof stored !== "object") return stored;
    if (Array.isArray(stored)) return stored.map(read);
    if ("part" in stored) return built[stored.part];
    if ("number" in stored) return NOT_FINITE[stored.number];
    if ("tuple" in stored) return read(stored.tuple);
    if ("map" in stored) return new Map(read(stored.map));
    const items = (stored.floats ?? stored.ints).map((item) => NOT_FINITE[item] ?? item);
    const [length, width] = stored.shape;
    if (length === undefined) return items[0];
    if (width === undefined) return items;
    const rows = upTo(length).map((i) => items.slice(i * width, (i + 1) * width));
    return Object.assign(rows, { shape: stored.shape });
  }
  for (const part of parts) {
    built.push(Object.fromEntries(Object.entries(part).map(([name, value]) => [name, read(value)])));
  }
  return built.at(-1);
}
