// One person's expected effects with their intervals, and whether the study had anyone like them.

const encoder = fromParts(MODEL.encoder);
const forecaster = fromParts(MODEL.forecaster);
const caseMix = fromParts(MODEL.caseMix);
const uncertainties = MODEL.uncertainties.map(fromParts);
const DECIMAL = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const TRUTH = new Map([["yes", "1"], ["true", "1"], ["no", "0"], ["false", "0"]]);

// Values with the same key mean the same.
function keyOf(value) {
  const text = String(value).normalize().trim();
  return TRUTH.get(text.toLowerCase()) ?? text;
}

// A number, or a level's place.
function readValue({ name, levels }, value) {
  if (value === null || value === undefined || Number.isNaN(value)) return NaN;
  if (levels) {
    const place = levels.findIndex((level) => level !== null && keyOf(level) === keyOf(value));
    if (place < 0) throw new InputError("The study had too few people with this value.", [name]);
    return place;
  }
  if (!DECIMAL.test(keyOf(value))) throw new InputError("Enter a number.", [name]);
  return Number(keyOf(value));
}

// As in model/uncertainty.py, for two arms' results.
function interval(uncertainty, multiple, control, treated) {
  const { shared, baseline, balanced_scarcity, support } = uncertainty;
  const scarcity = (1 / control.propensity + 1 / treated.propensity) / balanced_scarcity;
  const variance = Math.max(scarcity / 2.5, 1) * (control.variance + treated.variance);
  const onScale = multiple * Math.sqrt(shared ** 2 + variance);
  const ofBaseline = multiple * Math.abs(treated.slope - control.slope) * baseline;
  const margin = Math.hypot(((control.slope + treated.slope) / 2) * onScale, ofBaseline);
  const difference = treated.mean - control.mean;
  const reach = ofBaseline - treated.slope * onScale;
  const least = Math.min(support.low - control.mean, difference - reach);
  const most = Math.max(support.high - control.mean, difference + reach);
  const lower = least < difference ? Math.max(difference - margin, least) : difference - margin;
  const upper = most > difference ? Math.min(difference + margin, most) : difference + margin;
  const widest = support.high - support.low;
  return { difference, lower: clip(lower, -widest, widest), upper: clip(upper, -widest, widest) };
}

function isUnfollowed(short, x, propensity, arm) {
  const { indices } = indicesOf(short.indexer, x, propensity);
  const staying = hazards(short.censoring, indices, arm).reduce((chance, hazard) => chance * (1 - hazard), 1);
  return staying < short.least;
}

function lacksCounterparts(overlap, x, propensity, arm) {
  const { least, ranges, absent_levels } = overlap.arms[arm];
  const level = (columns) => roundOff(sum(columns.map((column, i) => x[column] * (i + 1))));
  return (
    propensity[arm] < least ||
    [...ranges].some(([column, [low, high]]) => x[column] < low || x[column] > high) ||
    [...absent_levels.values()].some(([columns, levels]) => levels.includes(level(columns))) ||
    (overlap.followed_model && evaluate(overlap.followed_model, x)[arm] < overlap.least_followed[arm])
  );
}

// The name of a reason why the person is unlike those studied, if they are.
function whyUnlike(x, propensity, isBeyond) {
  const overlap = forecaster.overlap;
  const short = overlap?.short_follow_up;
  if (short && MODEL.codes.some((arm) => isUnfollowed(short, x, propensity, arm))) return "unfollowed";
  if (overlap && MODEL.codes.some((arm) => lacksCounterparts(overlap, x, propensity, arm))) return "unsupported";
  const standard = scaled(caseMix.scaler, caseMix.columns.map((column) => x[column]));
  const distance = dot(timesMatrix(standard, caseMix.precision), standard);
  return isBeyond || distance > 1.01 * caseMix.farthest ? "outlying" : null;
}

// `values` is a Map from the columns' names. It gives the arms in view, and each against the control.
function forecast(values) {
  const columns = new Map(encoder.inputs.map((input) => [input.name, readValue(input, values.get(input.name))]));
  const blanks = neededBlanks(encoder, columns).filter((name) => !(MODEL.imputes && values.has(name)));
  if (blanks.length) throw new InputError("Enter a value.", blanks);
  const { x, isBeyond } = encode(encoder, columns);
  const propensity = evaluate(forecaster.propensity, x);
  const { indices, stdErrs } = indicesOf(forecaster.indexer, x, propensity);
  const arms = MODEL.codes.map((arm) => {
    const own = stdErrs.filter((_, i) => i % (propensity.length - 1) === arm - 1);
    const result = HEADS[forecaster.head.kind](forecaster.head, indices, arm);
    return { ...result, propensity: propensity[arm], variance: dot(own, own) };
  });
  const comparisons = uncertainties.map((own, i) => interval(own, MODEL.multiples[i], arms[0], arms[i + 1]));
  return { arms, comparisons, unlike: whyUnlike(x, propensity, isBeyond) };
}

// For two arms: control, treated, difference, lower and upper. For more: that, by each other arm.
function predict(person) {
  const { arms, comparisons } = forecast(new Map(Object.entries(person)));
  const results = comparisons.map((own, i) => ({ control: arms[0].mean, treated: arms[i + 1].mean, ...own }));
  if (results.length === 1) return results[0];
  return Object.fromEntries(results.map((result, i) => [MODEL.levels[i + 1], result]));
}
