// One person's values become a row of the design, as in data/encoding/. NaN is a blank.

const unlessBlank = (operation) => (a, b) => (isNaN(a) || isNaN(b) ? NaN : Number(operation(a, b)));
const multiply = (a, b) => (a === 0 || b === 0 ? 0 : a * b);
const and = (a, b) => Math.abs(Math.sign(multiply(a, b)));
const not = (a) => 1 - Math.abs(Math.sign(a));

function remainder(a, b) {
  const left = a % b;
  return left !== 0 && left < 0 !== b < 0 ? left + b : left;
}

// Any other operation has the same name in Math.
const OPERATIONS = {
  add: (a, b) => a + b,
  subtract: (a, b) => a - b,
  multiply,
  divide: (a, b) => a / b,
  floor_divide: (a, b) => Math.round((a - remainder(a, b)) / b),
  remainder,
  power: unlessBlank(Math.pow),
  negative: (a) => -a,
  absolute: Math.abs,
  square: (a) => a * a,
  exp2: (a) => 2 ** a,
  arcsin: Math.asin,
  arccos: Math.acos,
  arctan: Math.atan,
  arcsinh: Math.asinh,
  rint,
  minimum: Math.min,
  maximum: Math.max,
  equal: unlessBlank((a, b) => a === b),
  not_equal: unlessBlank((a, b) => a !== b),
  less: unlessBlank((a, b) => a < b),
  less_equal: unlessBlank((a, b) => a <= b),
  greater: unlessBlank((a, b) => a > b),
  greater_equal: unlessBlank((a, b) => a >= b),
  logical_and: and,
  logical_or: (a, b) => not(and(not(a), not(b))),
  logical_not: not,
  where: (test, yes, no) => (isNaN(test) ? NaN : test !== 0 ? yes : no),
};

const NODES = {
  Column: (node, columns) => columns.get(node.name),
  Number: (node) => node.value,
  Operation(node, columns) {
    const operands = node.operands.map((operand) => compute(operand, columns));
    return (OPERATIONS[node.name] ?? Math[node.name])(...operands);
  },
  Lookup: (node, columns) => node.values[columns.get(node.column)] ?? NaN,
  Recode(node, columns) {
    const value = compute(node.operand, columns);
    if (isNaN(value)) return NaN;
    return node.news[node.olds.indexOf(value)] ?? compute(node.otherwise, columns);
  },
  Piecewise({ operand, breaks, coefficients }, columns) {
    const value = compute(operand, columns);
    const piece = breaks.slice(1, -1).filter((end) => end <= value).length;
    const share = (value - breaks[piece]) / (breaks[piece + 1] - breaks[piece]);
    return sum(coefficients[piece].map((coefficient, power) => coefficient * share ** power));
  },
};
const compute = (node, columns) => NODES[node.kind](node, columns);

// Values that give no result. `columns` are the ones at fault.
class InputError extends Error {
  constructor(message, columns) {
    super(`${columns.join(", ")}: ${message}`);
    this.plain = message;
    this.columns = columns;
  }
}

function factorColumns(factor, columns) {
  const values = factor.trees.map((tree) => compute(tree, columns));
  const isComplete = factor.columns.every((name) => !isNaN(columns.get(name)));
  if (isComplete && !values.every(Number.isFinite)) {
    throw new InputError("The model cannot use this value.", factor.columns);
  }
  const coding = factor.coding;
  if (!coding) return values;
  if (isNaN(values[0])) return Array(coding.width).fill(NaN);
  const level = coding.values.indexOf(values[0]);
  if (level < 0) throw new InputError("The study had too few people with this value.", factor.columns);
  const coded = Array(coding.width).fill(0);
  coding.rows.forEach((row, i) => {
    if (row === level) coded[coding.columns[i]] = coding.weights[i];
  });
  return coded;
}

function termColumns(term, columns) {
  const factors = term.factors.map((factor) => factorColumns(factor, columns));
  const products = factors.reduce((first, next) => next.flatMap((value) => times(first, value)));
  return times(products, term.scale);
}

// The columns whose blanks leave some term with no value.
function neededBlanks(encoder, columns) {
  const factors = encoder.terms.flatMap((term) => term.factors);
  const unknown = factors.filter((factor) => isNaN(compute(factor.trees[0], columns)));
  return unknown.flatMap((factor) => factor.columns).filter((name) => isNaN(columns.get(name)));
}

// The row, with numbers held at the edge of the study's range; and whether a term had to be.
function encode(encoder, given) {
  const columns = new Map(given);
  for (const [name, ends] of encoder.ranges) columns.set(name, clip(columns.get(name), ...ends));
  const x = encoder.terms.flatMap((term) => termColumns(term, columns));
  let isBeyond = false;
  for (const [place, [low, high]] of encoder.combined_ranges) {
    isBeyond ||= Math.max(low - x[place], x[place] - high) > 1e-9 * (high - low);
    x[place] = clip(x[place], low, high);
  }
  const blanks = neededBlanks(encoder, columns);
  return { x: [...x, ...encoder.indicators.map((name) => Number(blanks.includes(name)))], isBeyond };
}
