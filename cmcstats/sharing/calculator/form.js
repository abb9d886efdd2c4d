// Read the fields as they change. Any fault clears the result, so that no old number stays.

const fields = PAGE.ranges.map((range, i) => ({
  range,
  control: document.getElementById(`field-${i}`),
  message: document.getElementById(`field-${i}-message`),
}));

// A field's `value`, unless it is empty or wrong. `state` and `text` are for its message.
function readField({ range, control }) {
  const typed = control.value.trim().replace("\u2212", "-");
  if (!typed) return { state: "empty", text: range ? "Enter a number." : "Choose one." };
  if (typed === "?" && MODEL.imputes && encoder.indicators.includes(control.name)) return { value: null };
  if (!range) return { value: control.value };
  if (!DECIMAL.test(typed)) {
    const text = typed.includes(",") ? "Use a point for decimals, and no comma." : "Enter a number, with no units.";
    return { state: "wrong", text };
  }
  const value = Number(typed);
  const { low, high, is_scale } = range;
  const excess = Math.max(low - value, value - high);
  if (value < 0 && low >= 0) return { state: "wrong", text: "This cannot be negative." };
  if (is_scale && !Number.isInteger(value)) return { state: "wrong", text: "Enter a whole number." };
  if (excess > PAGE.farOut * (high - low)) {
    return { state: "wrong", text: "Far outside what was studied. Check the value and its units." };
  }
  if (excess <= 0) return { value };
  const ends = encoder.ranges.get(control.name);
  const held = ends ? ` The result is for ${clip(value, ...ends)}.` : "";
  return { value, state: "unusual", text: `Unusual: nobody in the study had such a value.${held}` };
}

function mark({ control, message }, { state = "", text = "" }) {
  message.className = `message ${state}`;
  message.textContent = text;
  control.setAttribute("aria-invalid", state === "wrong");
}

function show(result, picture = "") {
  document.getElementById("result").replaceChildren(...result);
  document.getElementById("picture").replaceChildren(picture);
}

function showWaiting(faulty) {
  const names = faulty.slice(0, 3).map(({ control }) => control.labels[0].textContent);
  const more = faulty.length > names.length ? `, and ${faulty.length - names.length} more` : "";
  show([element("p", { class: "waiting" }, `No result yet. Fill in or correct: ${names.join(", ")}${more}.`)]);
}

function update() {
  show([]);
  const read = fields.map(readField);
  fields.forEach((field, i) => mark(field, read[i]));
  const faulty = fields.filter((_, i) => read[i].value === undefined);
  if (read.some(({ state }) => state === "wrong")) return showWaiting(faulty);
  // A field may stay empty where the others make it irrelevant.
  faulty.forEach((field) => mark(field, {}));
  try {
    const entries = fields.map(({ control }, i) => [control.name, read[i].value]);
    const answer = forecast(new Map(entries.filter(([, value]) => value !== undefined)));
    const unlike = read.some(({ state }) => state === "unusual") ? "beyond" : answer.unlike;
    const { result, picture } = told({ ...answer, unlike });
    show(result, picture);
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    const atFault = fields.filter(({ control }) => error.columns.includes(control.name));
    atFault.forEach((field) => mark(field, faulty.includes(field) ? readField(field) : { state: "wrong", text: error.plain }));
    showWaiting(atFault);
  }
}

// A browser may put back what was typed, without telling the fields.
for (const event of ["input", "change", "pageshow"]) addEventListener(event, update, true);
addEventListener("submit", (event) => event.preventDefault());
update();
