// Fitted functions of one row `x`. Each mirrors the Python class of the same name.

const STANDARD = {
  logit: (values) => each(logit, values),
  expit: (values) => each(expit, values),
  probit: (values) => each(ndtri, values),
  normalise: normalised,
};
const STEPS = {
  Affine({ slopes, intercept }, values) {
    if (slopes.shape) return plus(timesMatrix(values, slopes), intercept);
    return plus(Array.isArray(slopes) ? dot(values, slopes) : times(values, slopes), intercept);
  },
  Clip: (step, values) => each(clip, values, step.low, step.high),
  Interpolate: (step, values) => each((value) => interpolate(value, step.knots, step.heights), values),
  Standard: (step, values) => STANDARD[step.name](values),
};
const INVERSE_LINKS = {
  identity: (index) => index,
  logit: expit,
  log: (index) => Math.exp(clip(index, -30, 30)),
};

function scaled({ fill, centre, spread }, x) {
  return x.map((value, i) => ((isNaN(value) ? fill[i] : value) - centre[i]) / spread[i]);
}

function basisColumns({ straight, bent, knots, pairs }, x) {
  const held = (column) => clip(x[column], -3, 3);
  return [
    ...straight.map((column) => x[column]),
    ...bent.map((column, i) => Math.max((x[column] - knots[i]) * (knots[i] < 0 ? -1 : 1), 0)),
    ...pairs[0].map((column, i) => held(column) * held(pairs[1][i])),
  ];
}

const againstControl = (means) => minus(means, means[0]);

function withEffects(means, effects, propensity, link) {
  const wanted = minus(effects, againstControl(means));
  const moved = plus(means, minus(wanted, dot(normalised(propensity), wanted)));
  if (link.kind === "Identity") return moved;
  return each((value, mean) => clip(value, mean / 4, 1 - (1 - mean) / 4), moved, means);
}

const meanOf = ({ models }, x) =>
  times(models.map((model) => evaluate(model, x)).reduce(plus), 1 / models.length);

const FUNCTIONS = {
  Constant: (model) => model.value,
  Mean: meanOf,
  Repeated: meanOf,
  Columns: ({ models }, x) => models.flatMap((model) => evaluate(model, x)),
  Transformed: ({ model, steps }, x) =>
    steps.reduce((values, step) => STEPS[step.kind](step, values), evaluate(model, x)),
  Layered({ first, later }, x) {
    const columns = asRow(evaluate(first, x));
    const more = later.flatMap(([model, matrix]) => evaluate(model, [...x, ...timesMatrix(columns, matrix)]));
    return [...columns, ...more];
  },
  Rescaled: ({ scaler, model }, x) => evaluate(model, scaled(scaler, x).map(roundOff)),
  Regression(model, x) {
    const indices = timesMatrix([1, ...basisColumns(model.basis, x)], model.path);
    const held = each(clip, indices, ...model.index_range);
    return held.map((index) => model.offset + model.sign * INVERSE_LINKS[model.link](index));
  },
  Together: ({ first, second }, x) => [...evaluate(first, x), ...evaluate(second, x)],
  KernelRegression(model, x) {
    const point = model.columns.map((column) => x[column]);
    const distances = model.landmarks.map((own) => Math.hypot(...timesMatrix(minus(point, own), model.projection)));
    const likeness = distances.map((distance) => (1 + distance) * Math.exp(-distance));
    return plus(model.intercepts, timesMatrix(likeness, model.coefficients));
  },
  Trees(model, x) {
    const remaining = model.leaves.map(() => ~0);
    model.trees.forEach((tree, i) => {
      if (x[model.columns[i]] > model.thresholds[i]) remaining[tree] &= ~model.on_left[i];
    });
    const leaves = remaining.map((bits, tree) => model.leaves[tree][31 - Math.clz32(bits & -bits)]);
    const total = model.baseline + sum(leaves);
    return [model.binary ? expit(total) : total];
  },
  Tilted: ({ model, tilt }, x) =>
    expit(logit(evaluate(model, x)) + tilt.intercept + dot(scaled(tilt.scaler, x), tilt.slopes)),
  AtArm({ model, indicators, scaler }, x) {
    const centred = minus(indicators, 1 / (indicators.length + 1));
    const products = scaler ? centred.flatMap((value) => times(scaled(scaler, x), value)) : [];
    return evaluate(model, [...x, ...products, ...indicators]);
  },
  WithEffects({ means, effects, propensity, link }, x) {
    return withEffects(...[means, effects, propensity].map((model) => evaluate(model, x)), link);
  },
  Blended(model, x) {
    const arms = [evaluate(model.separate, x), evaluate(model.shared, x)];
    const candidates = [...arms.map(againstControl), evaluate(model.r_learner, x), model.constants];
    const ofArm = (rows, arm) => rows.map((row) => row[arm]);
    const effects = model.effect_shares.map((shares, arm) => dot(shares, ofArm(candidates, arm)));
    const means = effects.map((_, arm) => dot(model.arm_shares, ofArm(arms, arm)));
    return withEffects(means, effects, evaluate(model.propensity, x), model.link);
  },
  EffectPosterior({ features, centre, slopes, least_variance }, x) {
    const standard = scaled(features.scaler, features.columns.map((column) => x[column]));
    const [mean, ...errors] = timesMatrix(minus(basisColumns(features.basis, standard), centre), slopes);
    return [mean, Math.sqrt(least_variance + dot(errors, errors))];
  },
};
const evaluate = (model, x) => FUNCTIONS[model.kind](model, x);
