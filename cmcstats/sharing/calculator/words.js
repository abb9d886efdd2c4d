// A result in words and pictures, as in reports/page/. Users' text enters only as text nodes.

const whole = (count) => count.toLocaleString("en-GB");
const isClear = ({ lower, upper }) => lower * upper > 0;

function element(tag, attributes, ...children) {
  const isDrawn = ["svg", "path", "text", "circle"].includes(tag);
  const made = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// A reader takes the control's mean as known, so a range may not prevent more than it.
function possible({ difference, lower, upper }, control) {
  const { low, high } = uncertainties[0].support;
  return {
    difference,
    lower: Math.max(lower, Math.min(low - control, difference)),
    upper: Math.min(upper, Math.max(high - control, difference)),
  };
}

function rangeSentence(comparison, i, ends) {
  return `${(isClear(comparison) ? PAGE.ifClear : PAGE.ifUnclear)[i]} ${ends.join(" to ")}.`;
}

function numberNeeded(comparison, treated) {
  const { difference, lower, upper } = comparison;
  const [needed, fewest, most] = [difference, ...[lower, upper].sort((a, b) => b * b - a * a)]
    .map((value) => 1 / Math.abs(value))
    .map((n) => (n > 10000 ? "over 10,000" : whole(rint(Math.max(Number(n.toPrecision(2)), 1)))));
  return (
    `Choosing ${treated} over ${PAGE.arms[0]} for about ${needed} such people gives one ` +
    `${difference > 0 ? "more" : "fewer"} event. That is the number needed to ` +
    `${PAGE.sign * difference < 0 ? "harm" : "treat"}, and it may be from ${fewest} to ${most}.`
  );
}

// With several arms, "that" would not say which two are meant.
function opening(i, word) {
  return PAGE.arms.length > 2 ? `${PAGE.arms[i + 1]} against ${PAGE.arms[0]}: ${word.toLowerCase()}` : word;
}

// Risks as counts, out of the smallest total that shows them all.
function frequencies(risks, comparisons) {
  const shows = (total) => comparisons.every((comparison, i) => {
    const commoner = Math.max(...[risks[0], risks[i + 1]].map((risk) => Math.min(risk, 1 - risk)));
    const size = isClear(comparison) ? Math.abs(comparison.difference) : 1;
    const shares = [commoner, comparison.upper - comparison.lower, size];
    return shares.every((share, k) => total * share >= PAGE.leastCounts[k]);
  });
  const total = PAGE.totals.find(shows) ?? PAGE.totals.at(-1);
  const counts = risks.map((risk) => rint(total * risk));
  const told = (count) => (count ? `${whole(Math.abs(count))} ${count > 0 ? "more" : "fewer"}` : "about the same");
  const sentences = comparisons.map((comparison, i) => {
    const change = counts[i + 1] - counts[0];
    const low = Math.max(Math.min(rint(total * comparison.lower), change), -counts[0]);
    const high = Math.min(Math.max(rint(total * comparison.upper), change), total - counts[0]);
    const size = change ? `${told(change)} in ${whole(total)} with ${PAGE.arms[i + 1]}` : "about the same either way";
    const text = `${opening(i, "That")} is ${size}. ${rangeSentence(comparison, i, [low, high].map(told))}`;
    return isClear(comparison) ? `${text} ${numberNeeded(comparison, PAGE.arms[i + 1])}` : text;
  });
  const shown = (count) => (count === 0 ? "under 1" : count === total ? `over ${whole(total - 1)}` : whole(count));
  return { figures: counts.map((count) => `${shown(count)} in ${whole(total)}`), sentences, counts, total };
}

// Means in the outcome's own units, rounded first so that they subtract.
function amounts(means, comparisons) {
  const scale = Math.min(PAGE.scale, ...comparisons.map(({ lower, upper }) => 20 * (upper - lower)));
  const decimals = clip(2 - Math.floor(Math.log10(scale)), 0, 20);
  const shown = (value) => (Number(value.toFixed(decimals)) + 0).toFixed(decimals);
  const figures = means.map(shown);
  const told = (change) => {
    const size = shown(Math.abs(change));
    return Number(size) ? `${size} ${PAGE.directions[Number(change > 0)]}` : "about the same";
  };
  const sentences = comparisons.map((comparison, i) => {
    const change = figures[i + 1] - figures[0];
    const ends = [Math.min(comparison.lower, change), Math.max(comparison.upper, change)];
    const size = change ? `${told(change)} with ${PAGE.arms[i + 1]}` : "about the same either way";
    return `${opening(i, "On")} average, that is ${size}. ${rangeSentence(comparison, i, ends.map(told))}`;
  });
  return { figures, sentences, shown };
}

// A dot for each of `total` people, of whom `count` are in colour.
function icons(count, total, colour) {
  const side = Math.ceil(Math.sqrt(total));
  const dots = (people, stroke) => element("path", {
    d: people.map((i) => `M${(i % side) + 0.5} ${Math.floor(i / side) + 0.5}h0`).join(""),
    stroke,
    "stroke-width": 0.8,
    "stroke-linecap": "round",
  });
  const everyone = upTo(total);
  const attributes = { viewBox: `0 0 ${side} ${side}`, "aria-hidden": true };
  return element("svg", attributes, dots(everyone.slice(count), "#d9d9d9"), dots(everyone.slice(0, count), colour));
}

const caption = (x, y, anchor, text) => element("text", { x, y, "text-anchor": anchor }, text);
const line = (points, attributes) => element("path", { d: `M${points.join("L")}`, fill: "none", ...attributes });

// Round numbers from 0 to about `most`.
function ticks(most) {
  const power = 10 ** Math.floor(Math.log10(most) - 1);
  const step = [1, 2, 5, 10, 20].map((size) => size * power).find((size) => most / size <= 6);
  return upTo(Math.floor(most / step + 1e-9) + 1).map((i) => Number((i * step).toPrecision(12)));
}

const DASHES = ["6 3", "none", "8 3 2 3", "2 3"];

function curves(arms) {
  const { lows, cuts } = arms[0].curve.timeline;
  const highest = Math.min(110 * Math.max(...arms.map((arm) => arm.curve.risks.at(-1))), 100);
  const across = (time) => 40 + (340 * time) / cuts.at(-1);
  const up = (percent) => 190 - (160 * percent) / highest;
  const drawn = arms.flatMap(({ curve: { risks } }, arm) => {
    const points = risks.flatMap((risk, cell) => [
      [across(lows[cell]), up(100 * (risks[cell - 1] ?? 0))],
      [across(cuts[cell]), up(100 * risk)],
    ]);
    const style = { stroke: PAGE.colours[arm], "stroke-width": 2.5, "stroke-dasharray": DASHES[arm % DASHES.length] };
    const y = 244 + 18 * arm;
    return [line(points, style), line([[40, y], [72, y]], style), caption(80, y + 4, "start", PAGE.arms[arm])];
  });
  const [xTitle, yTitle] = PAGE.axes;
  const description = `${yTitle} over time, for each option.`;
  return element("figure", { style: "margin: 0" },
    element("svg", { viewBox: `0 0 400 ${238 + 18 * arms.length}`, role: "img", "aria-label": description },
      ...ticks(highest).map((tick) => line([[40, up(tick)], [380, up(tick)]], { stroke: "#ddd" })),
      ...ticks(highest).map((tick) => caption(34, up(tick) + 4, "end", tick)),
      ...ticks(cuts.at(-1)).map((tick) => caption(across(tick), 207, "middle", tick)),
      caption(210, 226, "middle", xTitle),
      ...drawn),
    element("figcaption", { class: "hint" }, description));
}

// Each difference as a dot in its range, beside the line of no difference.
function ranges(comparisons, shown) {
  const low = Math.min(0, ...comparisons.map(({ lower }) => lower));
  const high = Math.max(0, ...comparisons.map(({ upper }) => upper));
  const across = (value) => 50 + (300 * (value - low)) / (high - low);
  const bottom = 56 * comparisons.length;
  const drawn = comparisons.flatMap(({ difference, lower, upper }, i) => {
    const y = 56 * i + 30;
    const name = comparisons.length > 1 ? `${PAGE.arms[i + 1]}: ` : "";
    return [
      line([[across(lower), y], [across(upper), y]], { stroke: PAGE.colours[i + 1], "stroke-width": 8 }),
      element("circle", { cx: across(difference), cy: y, r: 6 }),
      caption(clip(across(difference), 110, 290), y - 12, "middle", `${name}${shown(lower)} to ${shown(upper)}`),
    ];
  });
  const description = `The difference from ${PAGE.arms[0]}, with the range that the study leaves room for.`;
  return element("figure", { style: "margin: 0" },
    element("svg", { viewBox: `0 0 400 ${bottom + 22}`, role: "img", "aria-label": description },
      line([[across(0), 6], [across(0), bottom]], { stroke: "#777", "stroke-dasharray": "4 3" }),
      caption(across(0), bottom + 16, "middle", "no difference"),
      ...drawn),
    element("figcaption", { class: "hint" }, description));
}

// The elements of the result, and of its picture.
function told({ arms, comparisons: exact, unlike }) {
  const means = arms.map((arm) => arm.mean);
  const comparisons = exact.map((comparison) => possible(comparison, means[0]));
  const { figures, sentences, counts, total, shown } = (PAGE.isRisk ? frequencies : amounts)(means, comparisons);
  const cards = figures.map((figure, arm) => element(
    "div",
    { class: "arm", style: `border-color: ${PAGE.colours[arm]}` },
    element("span", {}, `With ${PAGE.arms[arm]} `),
    element("strong", {}, figure),
    counts && !PAGE.axes ? icons(counts[arm], total, PAGE.colours[arm]) : "",
  ));
  const result = [
    unlike ? element("p", { class: "warning" }, PAGE.warnings[unlike]) : "",
    element("div", { class: "arms" }, ...cards),
    ...sentences.map((sentence) => element("p", { class: "difference" }, sentence)),
  ];
  return { result, picture: PAGE.axes ? curves(arms) : shown ? ranges(comparisons, shown) : "" };
}
