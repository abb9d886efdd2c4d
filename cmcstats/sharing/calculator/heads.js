// From one person's indices to each arm's mean, as in heads/ and regressions/.

const LEAST_RISK = 1e-9;
const CHECKED = upTo(13).map((i) => i / 2 - 3);
const SHAPE = 2;

// The indices, a row for each cause if there are causes; and the variation's standard errors.
function indicesOf({ function: model, n_causes, n_std_errs }, x, propensity) {
  const columns = evaluate(model, x);
  const values = columns.slice(0, columns.length - n_std_errs);
  const width = values.length / (n_causes ?? 1);
  const n = propensity.length - 1;
  const byCause = upTo(n_causes ?? 1).map((cause) => {
    const [baseline, ...rest] = values.slice(cause * width, (cause + 1) * width);
    return {
      baseline,
      propensity: propensity.slice(1),
      variation: rest.slice(0, n),
      spreadOrTiming: rest.slice(n, 2 * n),
      others: rest.slice(2 * n),
    };
  });
  return { indices: n_causes ? byCause : byCause[0], stdErrs: columns.slice(values.length) };
}

// The design of a cell model's location and scale. A hazard has terms for timing too.
function formTerms(form, indices, arm, withTiming) {
  const { baseline, propensity, variation, spreadOrTiming, others } = indices;
  const indicators = form.shares.map((_, i) => Number(arm === i + 1));
  const treated = minus(indicators, form.shares);
  const leaning = minus(propensity, form.shares);
  const residual = minus(indicators, propensity);
  const bends = form.bends.map((bend, i) => Math.max((baseline - bend) * (i < 2 ? -1 : 1), 0));
  const timing = withTiming ? [residual, 1, leaning].map((by) => times(by, spreadOrTiming)) : [];
  const mixed = [leaning, variation, times(leaning, variation)];
  return {
    location: [treated, times(residual, variation), ...timing, ...mixed, baseline, others, bends].flat(),
    logScale: [...treated, spreadOrTiming[0], baseline],
    set: form.difference === SHAPE ? arm : 0,
  };
}

function ordinalCumulative(part, terms, set) {
  const location = dot(terms.location, part.location);
  const sharpness = Math.exp(-clip(dot(terms.logScale, part.log_scale), -3, 3));
  return part.thresholds[set].map((threshold) => ndtr((threshold - location) * sharpness));
}

function hazards({ form, levels, slopes, clock }, indices, arm) {
  const terms = formTerms(form, indices, arm, true);
  return plus(timesMatrix(timesMatrix(terms.location, slopes), clock), levels[terms.set]).map(expit);
}

// The chance of each cell or an earlier one.
const CUMULATIVE = {
  CellModel({ form, parts }, indices, arm) {
    const terms = formTerms(form, indices, arm, false);
    const shares = Array(form.grid_size);
    let left = 1;
    form.hurdles.forEach((cell, i) => {
      const [passing] = ordinalCumulative(parts[i], terms, 0);
      shares[cell] = left * (1 - passing);
      left *= passing;
    });
    const rest = gaps([0, ...ordinalCumulative(parts.at(-1), terms, terms.set), 1]);
    const cells = upTo(form.grid_size).filter((cell) => !form.hurdles.includes(cell));
    cells.forEach((cell, i) => (shares[cell] = left * rest[i]));
    return running(shares.slice(0, -1));
  },
  Incidence(model, indices, arm) {
    const [events, competing] = model.hazards.map((own, cause) => hazards(own, indices[cause], arm));
    let reaching = 1;
    const chances = events.map((hazard, cell) => {
      const chance = reaching * hazard;
      reaching *= (1 - hazard) * (1 - (competing?.[cell] ?? 0));
      return chance;
    });
    return running(chances);
  },
};

function recalibratedProbits({ model, observed }, indices, arm) {
  return CUMULATIVE[model.kind](model, indices, arm).map((chance) => {
    const given = clip(ndtri(clip(chance, 0, 1)), -8, 8);
    return given + interpolate(given, CHECKED, minus(observed, CHECKED));
  });
}

// The risk by the end of each cell of time.
function riskCurve(curves, indices, arm) {
  const probits = recalibratedProbits(curves.recalibrated, indices, curves.codes[arm]);
  const last = probits.at(-1);
  const risk = clip(ndtr(last + curves.shifts[arm]), LEAST_RISK, 1 - LEAST_RISK);
  const shares = probits.map((probit) => ndtr(probit) / ndtr(last));
  return shares.map((share) => (share > LEAST_RISK ? risk * share ** curves.powers[arm] : 0));
}

// An arm's `mean`, its `slope` for a unit on the effect step's scale, and any `curve` of risks.
const HEADS = {
  Location(head, indices, arm) {
    const { baseline, propensity, variation, others } = indices;
    const informing = normalised(times([1 - sum(propensity), ...propensity], head.information)).slice(1);
    const control = baseline + dot(minus(informing, head.shares.slice(1)), others) - dot(informing, variation);
    const linked = control + (variation[arm - 1] ?? 0) + head.intercepts[arm];
    if (head.link.kind === "Identity") return { mean: linked, slope: 1 };
    const mean = clip(expit(linked), LEAST_RISK, 1 - LEAST_RISK);
    return { mean, slope: Math.max(mean * (1 - mean), LEAST_RISK) };
  },
  RiskCurves(head, indices, arm) {
    const risks = riskCurve(head, indices, arm);
    const mean = risks.at(-1);
    return { mean, slope: entropy(1 - mean), curve: { timeline: head.timeline, risks } };
  },
  GridTables({ grid, final, shifts }, indices, arm) {
    const values = times(plus(grid.lows, grid.highs), 0.5);
    const steps = gaps(values);
    const meanOver = (beyond) => Math.min(values[0] + dot(beyond, steps), values.at(-1));
    if (final.kind === "RiskCurves") {
      const { curve } = HEADS.RiskCurves(final, indices, arm);
      const free = minus(1, curve.risks.slice(0, steps.length));
      return { mean: meanOver(free), slope: dot(free.map(entropy), steps), curve };
    }
    const probits = minus(recalibratedProbits(final, indices, arm), shifts[arm]);
    const slope = Math.max(dot(probits.map(density), steps), 1e-9 * sum(steps));
    return { mean: meanOver(probits.map((probit) => ndtr(-probit))), slope };
  },
};
